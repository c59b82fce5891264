/* The slow paths of an arena: waiting for the holder, stealing, resizing and recovering from a
 * fork. arena.h describes the protocol. */
#include "arena/arena.h"

#include "arena/home.h"
#include "base/os.h"
#include "base/tuning.h"

#include <time.h>

MTP_THREAD_LOCAL unsigned mtp_holds_given_up;

bool mtp_arena_init(struct mtp_arena *arena)
{
    store_relaxed(&arena->stalled_word, UINT64_MAX);
    return mtp_arena_take_copy(arena, MTP_FEWEST_SLOTS) != NULL;
}

/* ---- Stealing ---- */

/* Begins an operation that, if it succeeds, makes `space` the current copy. */
static struct mtp_hold begin_hold(struct mtp_space *space, uint64_t word)
{
    mtp_space_begin_operation(space, word);
    return (struct mtp_hold){space, word,
                             align_down(word, MTP_WORD_SPARE) + MTP_WORD_VERSION +
                                 mtp_copy_of(space)->number * MTP_WORD_COPY};
}

/* Completes a copy whose slots have just been filled, by copying the spares and building the lookup
 * tables. If the word has changed, it retires the copy and returns false. */
static bool finish_copy(struct mtp_arena *arena, struct mtp_space *space, uint64_t word)
{
    void *const *spares = mtp_copy_of(mtp_arena_space(arena, word))->spares;
    for (size_t i = 0; i < mtp_spares_in(word); i++)
        MTP_PUBLISH(mtp_copy_of(space)->spares[i], MTP_OBSERVE(spares[i]));
    mtp_race_point();
    for (size_t slot = 0;; slot++) {
        /* The check at slot 0 validates all that was copied, before any of it is used. The later
         * checks only abandon early a copy that can no longer win. */
        if (slot % MTP_SLOTS_COPIED_PER_CHECK == 0 && load_acquire(&arena->word) != word) {
            mtp_arena_retire(space);
            return false;
        }
        if (slot == space->slots_used)
            return true;
        mtp_space_adopt_slot(space, slot);
    }
}

/* Returns a private copy of the arena as it was before the hold with this `word` began. The copy
 * has room for at least one more extent, and extents keep their slot numbers. Returns NULL for
 * lack of metadata, or if the word has changed. */
static struct mtp_space *rebuild(struct mtp_arena *arena, uint64_t word)
{
    const struct mtp_space *old = mtp_arena_space(arena, word);
    bool may_be_full = MTP_OBSERVE(old->slots_used) == old->capacity;
    struct mtp_space *space = mtp_arena_take_copy(arena, old->capacity << may_be_full);
    if (!space)
        return NULL;
    mtp_space_copy_extents(space, old, word);
    return finish_copy(arena, space, word) ? space : NULL;
}

/* Ends the caller's hold on `old`, and makes `space`, a copy of another capacity, the current
 * one. In effect the caller steals the arena from itself, with an empty operation. If another
 * thread has stolen the arena first, `space` is retired. Either way `old` is no longer current,
 * so it is discarded. */
static void switch_to_copy(struct mtp_arena *arena, struct mtp_space *old, struct mtp_space *space,
                           uint64_t word)
{
    mtp_end_hold(arena, begin_hold(space, word));
    mtp_arena_discard_copy(old);
}

static uint64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * MTP_SECOND + (uint64_t)now.tv_nsec;
}

/* Returns true if the arena's word stays equal to `word` for `timeout` nanoseconds. With
 * `may_sleep` it yields and sleeps, which lets a preempted holder run. Otherwise it only spins. */
static bool stays_unchanged(struct mtp_arena *arena, uint64_t word, uint64_t timeout,
                            bool may_sleep)
{
    uint64_t deadline = 0;
    for (unsigned round = 0; load_relaxed(&arena->word) == word;) {
        mtp_os_back_off(&round);
        uint64_t now = nanoseconds();
        if (deadline && now >= deadline)
            return true;
        deadline = deadline ? deadline : now + timeout;
        round = may_sleep ? round : 0;
    }
    return false;
}

enum verdict {
    RETRY,
    STEAL,
    GIVE_UP
};

/* Waits until the word changes or the holder counts as stalled, and decides what to do next.
 *
 * No operation takes longer than a steal. So the timeout is the estimated time of one steal, plus
 * as much again for each thief that is already at work. Stealing a large arena takes longer than a
 * time slice, so there the thread also sleeps long enough for a preempted holder to run. */
static enum verdict wait_for_holder(struct mtp_arena *arena, uint64_t word,
                                    enum mtp_steal_policy steal_policy)
{
    size_t slots = MTP_OBSERVE(mtp_arena_space(arena, word)->slots_used);
    bool is_large = slots > MTP_MOST_SLOTS_TO_STEAL_AT_ONCE;
    if (is_large && steal_policy == MTP_STEAL_IF_CHEAP) {
        if (load_relaxed(&arena->stalled_word) != word &&
            !stays_unchanged(arena, word, MTP_STEAL_TIMEOUT, false))
            return RETRY;
        store_relaxed(&arena->stalled_word, word);
        return GIVE_UP;
    }
    uint64_t thieves = load_relaxed(&arena->thieves);
    uint64_t timeout = MTP_STEAL_TIMEOUT + (1 + thieves) * slots * MTP_STEAL_TIMEOUT_PER_SLOT;
    if (!is_large)
        return stays_unchanged(arena, word, timeout, thieves > 1) ? STEAL : RETRY;
    add_relaxed(&arena->sleepers, 1);
    bool has_stalled = stays_unchanged(arena, word, timeout + MTP_LARGE_ARENA_STEAL_TIMEOUT, true);
    sub_relaxed(&arena->sleepers, 1);
    return has_stalled ? STEAL : RETRY;
}

/* Takes or steals the arena. Returns the copy to operate on and sets `word` to the hold's word, or
 * returns NULL if the policy says to give up. */
static struct mtp_space *acquire(struct mtp_arena *arena, uint64_t *word,
                                 enum mtp_steal_policy steal_policy)
{
    for (unsigned round = 0;;) {
        uint64_t seen = load_acquire(&arena->word);
        *word = seen | MTP_HELD;
        if (!(seen & MTP_HELD)) {
            if (compare_swap(&arena->word, &seen, *word))
                return mtp_arena_space(arena, *word);
            continue;
        }
        enum verdict verdict = wait_for_holder(arena, seen, steal_policy);
        if (verdict == GIVE_UP)
            return NULL;
        if (verdict == RETRY)
            continue;
        add_relaxed(&arena->thieves, 1);
        struct mtp_space *space = rebuild(arena, seen);
        sub_relaxed(&arena->thieves, 1);
        if (space)
            return space;
        if (load_relaxed(&arena->word) == seen) { /* there is no metadata for a copy */
            if (steal_policy == MTP_STEAL_IF_CHEAP)
                return NULL;
            mtp_os_back_off(&round);
        }
    }
}

struct mtp_hold mtp_hold_slowly(struct mtp_arena *arena, struct mtp_space *space, uint64_t word,
                                enum mtp_steal_policy steal_policy)
{
    if (!space)
        mtp_home_note_collision(arena, word / MTP_WORD_VERSION);
    for (;; space = NULL) {
        if (!space && !(space = acquire(arena, &word, steal_policy))) {
            mtp_holds_given_up++;
            return (struct mtp_hold){0};
        }
        /* A full space is replaced by one twice as large, and the arena is then acquired again. If
         * that is not possible, the caller gets the full space. */
        struct mtp_space *larger = mtp_space_has_room(space) ? NULL : rebuild(arena, word);
        if (!larger)
            return begin_hold(space, word);
        switch_to_copy(arena, space, larger, word);
    }
}

/* ---- Shrinking, peeking and forking ---- */

/* Returns a capacity of two to four times the number of extents, but at least the minimum. */
static size_t capacity_for(const struct mtp_space *space)
{
    size_t extents = 0;
    for (unsigned kind = 0; kind < MTP_EXTENT_KINDS; kind++)
        extents += space->extents[kind];
    return max_size((size_t)4 << highest_bit(extents | 1), MTP_FEWEST_SLOTS);
}

bool mtp_arena_shrink(struct mtp_arena *arena)
{
    if (mtp_arena_peek(arena)->capacity == MTP_FEWEST_SLOTS)
        return false;
    struct mtp_hold hold = mtp_hold(arena, MTP_STEAL_IF_CHEAP);
    if (!hold.space)
        return false;
    size_t capacity = capacity_for(hold.space);
    struct mtp_space *smaller =
        capacity <= hold.space->capacity / 4 ? mtp_arena_take_copy(arena, capacity) : NULL;
    if (smaller)
        mtp_space_pack_extents(smaller, hold.space);
    if (smaller && finish_copy(arena, smaller, hold.word))
        switch_to_copy(arena, hold.space, smaller, hold.word);
    else
        mtp_end_hold(arena, hold);
    return smaller != NULL;
}

size_t mtp_arena_free_bytes(struct mtp_arena *arena)
{
    const struct mtp_space *space = mtp_arena_peek(arena);
    size_t bytes = 0;
    for (unsigned kind = MTP_HOLE; kind < MTP_DECOMMITTED_EXTENT; kind++)
        bytes += MTP_OBSERVE(space->bytes[kind]);
    return bytes;
}

/* This reads the index like the reader of a sequence lock: if the word was not held and has not
 * changed, no operation ran meanwhile. The holder writes the bitmaps with plain stores, so the
 * reads are hidden from ThreadSanitizer. */
bool mtp_arena_surely_lacks_hole(struct mtp_arena *arena, size_t size)
{
    uint64_t word = load_acquire(&arena->word);
    tsan_hide_begin();
    bool lacks = !mtp_index_may_reach(&mtp_arena_space(arena, word)->holes, size);
    tsan_hide_end();
    ck_pr_fence_load(); /* pairs with the fence in mtp_space_begin_operation() */
    return lacks && !(word & MTP_HELD) && load_relaxed(&arena->word) == word;
}

/* The child has no other threads, so an unfinished operation can be undone in place, which needs no
 * new copy. The old indexes of pending extents may be half updated, so they are leaked, as are the
 * copies that thieves were using. */
void mtp_arena_after_fork(struct mtp_arena *arena)
{
    uint64_t word = load_relaxed(&arena->word);
    struct mtp_space *space = mtp_arena_space(arena, word);
    store_relaxed(&arena->visitors, 0);
    store_relaxed(&arena->thieves, 0);
    store_relaxed(&arena->sleepers, 0);
    for (size_t number = 0; number < MTP_MOST_COPIES; number++)
        store_relaxed(&arena->is_in_use[number], number == mtp_copy_of(space)->number);
    if (!(word & MTP_HELD))
        return;
    mtp_space_copy_extents(space, space, word);
    size_t used = space->slots_used;
    mtp_space_clear(space);
    space->slots_used = used;
    finish_copy(arena, space, word);
    mtp_end_hold(arena, begin_hold(space, word));
}
