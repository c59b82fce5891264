/* An arena shares a space among threads, and is lock-free: a thread that stalls there holds up no
 * other. It is one word, which names the current *copy* of the space.
 *
 *   holder                                  thief, once the word has stood still for a while
 *   set HELD in the word                    copy the facts, undoing what the holder has logged
 *   operate on the current copy             give up unless the word is still the same
 *   commit: swap the word for the next      index the facts, and operate on that new copy
 *                                           commit: swap the word for one that names it
 *
 * Whoever loses the swap retires the copy that it was writing, and starts again. This is right
 * because:
 *
 *  1. A copy has one writer. A holder that has been robbed keeps its copy until its commit
 *     fails, so it may go on at any time, and its stores reach nobody.
 *  2. Each commit counts the word up, so only one from a given word succeeds. An operation does
 *     nothing outside its copy that would be wrong if it ran again, and nobody acts on its result
 *     before the commit.
 *  3. The holder logs a fact before it changes it, and the thief reads the log after the facts.
 *     So it undoes every change that it has seen. Any later writer of that copy comes after a
 *     change of the word, which the thief reads last, as with a sequence lock. All these stores
 *     release, and all these loads acquire.
 *  4. Copies stay mapped, and a thief follows no pointer that changes in another's.
 *
 * An attempt fails only because another has committed. tests/models/arena.pml is a model.
 *
 *     struct mtp_hold hold;
 *     do {
 *         hold = mtp_hold(arena, MTP_ALWAYS_STEAL);
 *         result = operate(hold.space);
 *     } while (!mtp_end_hold(arena, hold)); */
#ifndef MTP_ARENA_ARENA_H
#define MTP_ARENA_ARENA_H

#include "arena/space.h"
#include "base/tuning.h"

/*   63        17 16       10 9       1      0
 *   |  commits  |  spares  |  copy  | HELD |  */
enum {
    MTP_HELD = 1,
    MTP_WORD_COPY = 1 << 1,
    MTP_WORD_SPARE = 1 << 10,
    MTP_WORD_VERSION = 1 << 17,
    MTP_MOST_COPIES = MTP_WORD_SPARE / MTP_WORD_COPY,
    MTP_MOST_SPARES = MTP_WORD_VERSION / MTP_WORD_SPARE - 1,
    MTP_CAPACITY_BITS = 40 /* there is no room for the tables of more slots than that */
};

struct mtp_copy {
    struct mtp_link link; /* among the unused ones */
    struct mtp_arena *arena;
    uint64_t number; /* by which the word can name it */
    /* A stack of the heap's spare records. The word has its height, and no operation both pushes
     * and pops, so it needs no log. */
    void *spares[MTP_MOST_SPARES];
    struct mtp_space space MTP_OWN_LINE; /* its tables follow */
};

struct mtp_arena {
    _Atomic uint64_t word;
    _Atomic(struct mtp_copy *) copies[MTP_MOST_COPIES]; /* the last to have had each number */

    struct mtp_arena_settings settings MTP_OWN_LINE;
    uint8_t number; /* in its heap */
    uint8_t number_in_pool;
    _Atomic uint8_t group; /* of processors, whose home it is or last was */

    _Atomic uint64_t stalled_word MTP_OWN_LINE; /* the last that a thread gave up on */
    _Atomic unsigned thieves;
    _Atomic unsigned sleepers; /* who wait for the holder of a large arena */
    /* copies.c's. */
    _Atomic bool is_in_use[MTP_MOST_COPIES];
    _Atomic(struct mtp_copy *) resident_copy;          /* unused, but with its pages */
    struct mtp_stack unused_copies[MTP_CAPACITY_BITS]; /* by the logarithm of their capacity */
    struct mtp_mpsc_stack delayed_frees;               /* heap/give.c's */
    /* heap/lending.c's. */
    _Atomic size_t loans;  /* spans that its threads have taken from other arenas */
    _Atomic bool has_lent; /* it lost a stretch of addresses, and has not grown since */
};

/* `arena` is zeroed, but for its settings and numbers. False for lack of metadata. */
bool mtp_arena_init(struct mtp_arena *arena);

/* A steal takes time for each extent. */
enum mtp_steal_policy {
    MTP_STEAL_IF_CHEAP, /* the hold has no space if the holder has stalled in a large arena */
    MTP_ALWAYS_STEAL
};

/* By the calling thread; it wraps around. */
extern MTP_THREAD_LOCAL unsigned mtp_holds_given_up;

struct mtp_hold {
    struct mtp_space *space;
    uint64_t word;
    uint64_t next_word;
};

static inline struct mtp_copy *mtp_copy_of(struct mtp_space *space)
{
    return container_of(space, struct mtp_copy, space);
}

static inline struct mtp_space *mtp_arena_space(struct mtp_arena *arena, uint64_t word)
{
    return &load_acquire(&arena->copies[word % MTP_WORD_SPARE / MTP_WORD_COPY])->space;
}

/* `space` is that of a hold on this word which has no room, or NULL. */
struct mtp_hold mtp_hold_slowly(struct mtp_arena *arena, struct mtp_space *space, uint64_t word,
                                enum mtp_steal_policy steal_policy);

/* An empty copy, or NULL for lack of metadata or of a number. */
struct mtp_space *mtp_arena_take_copy(struct mtp_arena *arena, size_t capacity);
/* These end the use of a copy that is not the current one. The second is for a capacity that the
 * arena has left behind. */
void mtp_arena_retire(struct mtp_space *space);
void mtp_arena_discard_copy(struct mtp_space *space);

/* The space has room for another extent, unless there is no metadata for that. */
MTP_ALWAYS_INLINE struct mtp_hold mtp_hold(struct mtp_arena *arena,
                                           enum mtp_steal_policy steal_policy)
{
    uint64_t open = load_acquire(&arena->word) & ~(uint64_t)MTP_HELD;
    uint64_t word = open | MTP_HELD;
    struct mtp_space *space = mtp_arena_space(arena, word); /* later, it would wait for the swap */
    if (unlikely(!compare_swap(&arena->word, &open, word)))
        return mtp_hold_slowly(arena, NULL, word, steal_policy);
    if (unlikely(!mtp_space_has_room(space)))
        return mtp_hold_slowly(arena, space, word, steal_policy);
    mtp_space_begin_operation(space, word);
    mtp_race_point();
    return (struct mtp_hold){space, word, word - MTP_HELD + MTP_WORD_VERSION};
}

/* False if another thread has committed instead, and nothing that the operation did counts. */
MTP_ALWAYS_INLINE bool mtp_end_hold(struct mtp_arena *arena, struct mtp_hold hold)
{
    uint64_t word = hold.word;
    if (likely(compare_swap(&arena->word, &word, hold.next_word)))
        return true;
    mtp_arena_retire(hold.space);
    return false;
}

/* ---- Spare records ---- */

static inline size_t mtp_spares_in(uint64_t word)
{
    return word % MTP_WORD_VERSION / MTP_WORD_SPARE;
}

/* NULL if there is none. */
MTP_ALWAYS_INLINE void *mtp_hold_pop_spare(struct mtp_hold *hold)
{
    size_t count = mtp_spares_in(hold->next_word);
    if (unlikely(!count))
        return NULL;
    hold->next_word -= MTP_WORD_SPARE;
    return mtp_copy_of(hold->space)->spares[count - 1];
}

/* False if there are enough. */
MTP_ALWAYS_INLINE bool mtp_hold_push_spare(struct mtp_hold *hold, void *spare)
{
    size_t count = mtp_spares_in(hold->next_word);
    MTP_ASSERT(count >= mtp_spares_in(hold->word));
    if (unlikely(count == MTP_MOST_SPARES))
        return false;
    hold->next_word += MTP_WORD_SPARE;
    MTP_PUBLISH(mtp_copy_of(hold->space)->spares[count], spare);
    return true;
}

/* ---- Without a hold ---- */

/* Its published statistics are hints, as of a moment ago. */
static inline const struct mtp_space *mtp_arena_peek(struct mtp_arena *arena)
{
    return mtp_arena_space(arena, load_acquire(&arena->word));
}

/* Of all its extents but the decommitted extents. */
size_t mtp_arena_free_bytes(struct mtp_arena *arena);

static inline size_t mtp_arena_slots_used(struct mtp_arena *arena)
{
    return MTP_OBSERVE(mtp_arena_peek(arena)->slots_used);
}

/* Whether it is costly to steal. */
static inline bool mtp_arena_is_large(struct mtp_arena *arena)
{
    return mtp_arena_slots_used(arena) > MTP_MOST_SLOTS_TO_STEAL_AT_ONCE;
}

/* Whether it is large, and a thread has given up on its present holder. */
static inline bool mtp_arena_is_stalled(struct mtp_arena *arena)
{
    return load_relaxed(&arena->word) == load_relaxed(&arena->stalled_word);
}

/* True only if, at some moment during the call, no hole there had this size. */
bool mtp_arena_surely_lacks_hole(struct mtp_arena *arena, size_t size);

/* Moves to a smaller copy, if most of the current one is unused. True if that may have renumbered
 * the slots. */
bool mtp_arena_shrink(struct mtp_arena *arena);

/* In the child of a fork, before any other call. */
void mtp_arena_after_fork(struct mtp_arena *arena);

#endif
