/* Revocable holds. Under an ordinary lock, a holder that is preempted hides the arena's free
 * memory, and the others must wait or grow the pool. Here they take the arena from it instead.
 *
 *   holder                                  thief, once the word has stood still for a while
 *   acquire: set HELD                       add one to `steals`
 *   arm the restartable sequence            restart every thread that is in the section
 *   leave, unless the word is still ours    from here on, it is the holder
 *   undo the log, if it was not committed
 *   operate, logging each store
 *   commit: swap the word for the next
 *
 * The victim can never store to the arena again. If it was in the section it has been restarted,
 * and any way back in passes the test of the word. If it had left, its commit fails. Either way the
 * thief undoes its stores, and it tries again. tests/models/hold.pml is a model of this.
 *
 * Each steal doubles the next thief's patience, so two threads cannot rob each other for ever. That
 * makes an arena obstruction-free, with a contention manager.
 *
 *   63        24 23      9 8        2        1           0
 *   |  commits  |  steals  |  joined  | IRREVOCABLE |  HELD  |
 *
 * An operation on two arenas logs to the lower, and the commit of that one decides it. The word of
 * the higher names the lower in `joined`, so that its thief first has the matter settled there. */
#include "heap/hold.h"

#include "base/os.h"
#include "base/tuning.h"
#include "heap/restart.h"

#include <time.h>

enum {
    HELD = 1,
    IRREVOCABLE = 2,
    JOINED_SHIFT = 2,
    STEALS_SHIFT = 9,
    COMMIT = 1 << MTP_HOLD_COMMITS_SHIFT
};

_Static_assert(MTP_MAX_ARENAS < 1 << (STEALS_SHIFT - JOINED_SHIFT), "`joined` names any arena");

MTP_THREAD_LOCAL uint8_t mtp_home_arena;

static unsigned steals_in(uint64_t word)
{
    return (unsigned)(word % COMMIT >> STEALS_SHIFT);
}

static uint64_t joined_bits(uint64_t word)
{
    return word & ((1 << STEALS_SHIFT) - (1 << JOINED_SHIFT));
}

/* What this thread adds to an open word. */
static inline uint64_t own_flags(void)
{
    if (unlikely(!mtp_restarts.arming.place))
        mtp_restarts_register();
    return mtp_restarts.arming.value ? HELD : HELD | IRREVOCABLE;
}

/* ---- Acquiring ---- */

/* A thread that keeps colliding makes its group's arena its home, and the kernel's balancing of
 * threads then balances the arenas. A collision now and then, as with a monitor, is forgotten. */
static void note_collision(const struct mtp_arena *arena, uint64_t word)
{
    static MTP_THREAD_LOCAL uint8_t collisions;
    static MTP_THREAD_LOCAL uint32_t commits_at_last;
    uint32_t commits = (uint32_t)(word / COMMIT);
    if (arena->number != mtp_home_number(&arena->settings))
        return;
    collisions = commits - commits_at_last < MTP_COMMITS_TO_FORGET ? (uint8_t)(collisions + 1) : 1;
    commits_at_last = commits;
    if (collisions == MTP_COLLISIONS_TO_MOVE) {
        collisions = 0;
        mtp_home_arena = (uint8_t)mtp_current_group();
    }
}

static uint64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * MTP_SECOND + (uint64_t)now.tv_nsec;
}

/* True if the word stays the same for as long as an operation could take. */
static bool stands_still(struct mtp_arena *arena, uint64_t word)
{
    uint64_t patience = MTP_PATIENCE_WITH_A_HOLDER
                        << min_size(steals_in(word), MTP_MOST_DOUBLINGS_OF_PATIENCE);
    for (uint64_t deadline = 0;;) {
        for (unsigned round = 0; round < MTP_ROUNDS_OF_SPINNING / 2;) {
            mtp_os_back_off(&round);
            if (load_relaxed(&arena->hold) != word)
                return false;
        }
        uint64_t now = nanoseconds();
        if (deadline && now >= deadline)
            return true;
        deadline = deadline ? deadline : now + patience;
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): each level is for a lower arena */
static MTP_NOINLINE uint64_t acquire_slowly(struct mtp_arena *arena, uint64_t flags)
{
    note_collision(arena, load_relaxed(&arena->hold));
    for (unsigned round = 0;;) {
        uint64_t seen = load_relaxed(&arena->hold);
        if (!(seen & HELD)) {
            if (compare_swap(&arena->hold, &seen, seen | flags))
                return seen | flags;
        } else if (seen & IRREVOCABLE) {
            mtp_os_back_off(&round);
        } else if (stands_still(arena, seen)) {
            uint64_t stolen = (seen + (1 << STEALS_SHIFT)) | flags;
            if (steals_in(stolen) >= MTP_MOST_RESTARTS)
                stolen |= IRREVOCABLE;
            if (!mtp_can_restart_others()) {
                mtp_os_back_off(&round);
            } else if (compare_swap(&arena->hold, &seen, stolen)) {
                mtp_restart_others();
                if (joined_bits(stolen))
                    mtp_hold_and_run(
                        load_acquire(&arena->siblings[(joined_bits(stolen) >> JOINED_SHIFT) - 1]),
                        mtp_arena_do_nothing, NULL);
                return stolen;
            }
        }
    }
}

/* NOLINTNEXTLINE(misc-no-recursion) */
MTP_ALWAYS_INLINE uint64_t acquire(struct mtp_arena *arena, uint64_t flags)
{
    uint64_t open = load_relaxed(&arena->hold) & ~(uint64_t)(COMMIT - 1);
    uint64_t word = open | flags;
    /* Pairs with the swap in commit(). */
    if (unlikely(!compare_swap(&arena->hold, &open, word)))
        word = acquire_slowly(arena, flags);
    /* The holder of a span has moved its generation on. That comes before an operation reuses the
     * published fields; pairs with the loads in mtp_span_view(). */
    ck_pr_fence_release();
    return word;
}

MTP_ALWAYS_INLINE bool commit(struct mtp_arena *arena, uint64_t word)
{
    mtp_race_point();
    return compare_swap(&arena->hold, &word, (word | (COMMIT - 1)) + 1);
}

/* ---- Running ---- */

/* A debugger that steps through an operation restarts it at every instruction. */
static MTP_NOINLINE uint64_t after_restart(struct mtp_arena *arena, uint64_t word,
                                           unsigned restarts)
{
    uint64_t seen = word;
    bool gives_up =
        restarts >= MTP_MOST_RESTARTS && compare_swap(&arena->hold, &seen, word | IRREVOCABLE);
    return gives_up ? word | IRREVOCABLE : word;
}

/* A thief's commit clears `steals`, so a thread that has been robbed brings its own count. */
static uint64_t flags_after(unsigned robberies)
{
    return own_flags() | min_size(robberies, MTP_MOST_DOUBLINGS_OF_PATIENCE) << STEALS_SHIFT |
           (robberies >= MTP_MOST_RESTARTS ? IRREVOCABLE : 0);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
enum mtp_result mtp_hold_and_run(struct mtp_arena *arena, mtp_operation *operation, void *arguments)
{
    mtp_landing landing;
    /* A signal's handler may have cut into another operation. */
    mtp_landing *volatile interrupted = mtp_restarts.landing;
    volatile unsigned restarts = 0;
    volatile unsigned robberies = 0;
    volatile uint64_t held = acquire(arena, own_flags());

    mtp_restarts.landing = &landing;
    if (unlikely(mtp_set_landing(landing)))
        held = after_restart(arena, held, ++restarts);
    for (;; held = acquire_slowly(arena, flags_after(++robberies))) {
        uint64_t word = held;
        struct mtp_arming arming = {mtp_restarts.arming.place,
                                    word & IRREVOCABLE ? 0 : mtp_restarts.arming.value};
        mtp_race_point();
        enum mtp_result result =
            mtp_arena_enter((struct mtp_hold){arena, word}, arming, operation, arguments);
        *mtp_restarts.arming.place = 0;
        if (likely(result != MTP_ROBBED && commit(arena, held))) {
            mtp_restarts.landing = interrupted;
            return result;
        }
    }
}

enum mtp_result mtp_hold_both_and_run(struct mtp_arena *a, struct mtp_arena *b,
                                      mtp_operation *operation, void *arguments)
{
    struct mtp_arena *lower = a->number < b->number ? a : b;
    struct mtp_joint joint = {{lower == a ? b : a, 0}, operation, arguments};
    struct mtp_arena *higher = joint.second.arena;
    for (unsigned robberies = 0;; robberies++) {
        uint64_t word = acquire(higher, flags_after(robberies));
        joint.second.word =
            word - joined_bits(word) + ((uint64_t)(lower->number + 1) << JOINED_SHIFT);
        if (!compare_swap(&higher->hold, &word, joint.second.word))
            continue;
        enum mtp_result result = mtp_hold_and_run(lower, mtp_arena_join, &joint);
        if (result != MTP_SECOND_IS_LOST) {
            commit(higher, joint.second.word); /* if that fails, its thief finds nothing to undo */
            return result;
        }
    }
}

/* The word is a sequence lock: an open one that has not changed shows that no operation ran. */
bool mtp_surely_lacks_hole(struct mtp_arena *arena, size_t size)
{
    uint64_t word = load_acquire(&arena->hold); /* pairs with the swap in commit() */
    bool lacks = !mtp_index_may_reach(&arena->holes, size);
    ck_pr_fence_load(); /* pairs with the fence in acquire() */
    return lacks && !(word & HELD) && load_relaxed(&arena->hold) == word;
}

void mtp_hold_irrevocably(struct mtp_arena *arena)
{
    uint64_t nowhere;
    struct mtp_hold hold = {arena, acquire(arena, HELD | IRREVOCABLE)};
    mtp_arena_enter(hold, (struct mtp_arming){&nowhere, 0}, mtp_arena_do_nothing, NULL);
}

void mtp_end_irrevocable_hold(struct mtp_arena *arena)
{
    commit(arena, load_relaxed(&arena->hold));
}

void mtp_hold_forget(struct mtp_arena *arena)
{
    store_relaxed(&arena->hold, load_relaxed(&arena->hold) & ~(uint64_t)(COMMIT - 1));
}
