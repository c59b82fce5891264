/* An arena lets threads share a *space*, a single-threaded set of free extents (space.h), without
 * a lock, so that a thread which is preempted in the middle of an operation does not block the
 * others. Every operation has this form:
 *
 *     struct mtp_hold hold;
 *     do {
 *         hold = mtp_hold(arena, MTP_ALWAYS_STEAL);
 *         result = operate(hold.space);
 *     } while (!mtp_end_hold(arena, hold));
 *
 * The arena's state is one atomic word, which names the current *copy* of the space. Without
 * contention it works like a spin lock. But if the holder stalls, a waiting thread steals the
 * arena: it builds a new copy, and leaves the old one to the holder.
 *
 *   holder                                thief, once the word has been unchanged for a while
 *   1. set HELD in the word               1. copy the extent data, and apply the holder's undo log
 *   2. operate on the current copy        2. start again if the word has changed
 *   3. compare-and-swap the word to       3. build the lookup tables, and operate on the new copy
 *      the next version                   4. compare-and-swap the word to the next version,
 *                                            naming the new copy
 *
 * An operation takes effect when its final compare-and-swap succeeds. A thread whose swap fails
 * retires the copy that it was writing, and starts again. This is correct because:
 *
 *  1. A copy has one writer at a time. A holder whose arena is stolen keeps its copy until its own
 *     swap fails, and only then can that copy be reused. So the holder may resume at any time. The
 *     word no longer names its copy, and a thief that is still reading it will fail (2 and 3).
 *  2. Each successful swap increments the version, so only one swap from a given word succeeds.
 *     Callers must do nothing outside the copy that would be wrong to repeat, and must not act
 *     on an operation's result until mtp_end_hold() has returned true.
 *  3. The holder logs an extent's data before changing it, and the thief reads the log after
 *     the data, so the thief undoes every change that it has seen. Any later writer of that
 *     copy starts after the word has changed, and the thief rereads the word last, as the reader
 *     of a sequence lock does. All these stores release, and all these loads acquire.
 *  4. Copies stay mapped. The only changing pointer that a thief follows in another thread's
 *     copy is the slot of an undo record, which is either NULL or a slot of that copy.
 *
 * An attempt fails only because another has succeeded, so the arena is lock-free, provided that a
 * thief can get memory for its copy, and fewer than MTP_MOST_COPIES are in use. Otherwise it has to
 * wait for the holder. tests/models/arena.pml is a model of the protocol. */
#ifndef MTP_ARENA_ARENA_H
#define MTP_ARENA_ARENA_H

#include "arena/space.h"
#include "base/tuning.h"

/* The arena's word. Each MTP_WORD_ constant is the lowest bit of its field.
 *
 *   63        17 16       10 9       1      0
 *   |  version  |  spares  |  copy  | HELD | */
enum {
    MTP_HELD = 1,
    MTP_WORD_COPY = 1 << 1,
    MTP_WORD_SPARE = 1 << 10,
    MTP_WORD_VERSION = 1 << 17,
    MTP_MOST_COPIES = MTP_WORD_SPARE / MTP_WORD_COPY,
    MTP_MOST_SPARES = MTP_WORD_VERSION / MTP_WORD_SPARE - 1,
    MTP_CAPACITY_BITS = 40 /* the tables for 2^40 slots could never be mapped */
};

/* One copy of an arena's space: see copies.c. */
struct mtp_copy {
    struct mtp_link link; /* in the arena's `unused_copies` */
    struct mtp_arena *arena;
    uint64_t number; /* its index in the arena's `copies`, while it is in use */
    /* A stack of spare span descriptors, so that taking or giving a span needs no further atomic
     * update. It needs no undo log: the height is in the word, and no operation both pushes and
     * pops, so the entries below that height never change. */
    void *spares[MTP_MOST_SPARES];
    struct mtp_space space MTP_OWN_LINE; /* last, because its tables follow it */
};

struct mtp_arena {
    _Atomic uint64_t word;
    _Atomic(struct mtp_copy *) copies[MTP_MOST_COPIES]; /* the latest copy to have each number */

    struct mtp_arena_settings settings MTP_OWN_LINE;
    uint8_t number;         /* in its heap */
    uint8_t number_in_pool; /* unique among the arenas of all the pool's heaps */
    _Atomic uint8_t group;  /* the group of processors whose home it is, or last was */

    _Atomic uint64_t stalled_word MTP_OWN_LINE; /* the last word that a thread gave up on */
    _Atomic unsigned visitors; /* threads that are listing its extents, as for a report */
    _Atomic unsigned thieves;  /* threads that are building a copy */
    _Atomic unsigned sleepers; /* threads that are waiting for the holder of a large arena */
    /* Used by copies.c. */
    _Atomic bool is_in_use[MTP_MOST_COPIES];           /* for each number */
    _Atomic(struct mtp_copy *) resident_copy;          /* unused, but its pages are kept */
    struct mtp_stack unused_copies[MTP_CAPACITY_BITS]; /* by the logarithm of their capacity */
    struct mtp_mpsc_stack delayed_frees;               /* see heap/give.c */
    /* Used by heap/lending.c. */
    _Atomic size_t loans;  /* spans that its threads have recently taken from other arenas */
    _Atomic bool has_lent; /* it has handed a range over, and has not grown since */
};

/* Gives an arena its first, empty copy. `arena` must be zeroed, except for its settings and
 * numbers. Returns false for lack of metadata. */
bool mtp_arena_init(struct mtp_arena *arena);

/* What to do if the holder has stalled. A steal takes time in proportion to the arena's slots. */
enum mtp_steal_policy {
    MTP_STEAL_IF_CHEAP, /* give up if the arena is large, or there is no metadata for a copy */
    MTP_ALWAYS_STEAL    /* never give up */
};

/* How often the calling thread has given up on a hold. The count wraps around. */
extern MTP_THREAD_LOCAL unsigned mtp_holds_given_up;

/* One thread's turn in an arena. */
struct mtp_hold {
    struct mtp_space *space; /* the copy to operate on; NULL if the thread gave up */
    uint64_t word;           /* the arena's word during the hold */
    uint64_t next_word;      /* what mtp_end_hold() changes the word to */
};

static inline struct mtp_copy *mtp_copy_of(struct mtp_space *space)
{
    return container_of(space, struct mtp_copy, space);
}

/* Returns the copy that `word` names. If the word is stale, this may be any copy of the arena. */
static inline struct mtp_space *mtp_arena_space(struct mtp_arena *arena, uint64_t word)
{
    return &load_acquire(&arena->copies[word % MTP_WORD_SPARE / MTP_WORD_COPY])->space;
}

/* The slow path of mtp_hold(). `space` is NULL if the caller failed to set HELD. Otherwise the
 * caller holds the arena with this word, but `space` is full. */
struct mtp_hold mtp_hold_slowly(struct mtp_arena *arena, struct mtp_space *space, uint64_t word,
                                enum mtp_steal_policy steal_policy);

/* Returns an empty copy, or NULL if there is no metadata or no free number. */
struct mtp_space *mtp_arena_take_copy(struct mtp_arena *arena, size_t capacity);
/* Ends the use of a copy that is not the current one. Only the copy's writer may call it. */
void mtp_arena_retire(struct mtp_space *space);
/* Like mtp_arena_retire(), but always discards the pages. It is for a copy whose capacity the arena
 * no longer uses. */
void mtp_arena_discard_copy(struct mtp_space *space);

/* Begins an operation. With MTP_STEAL_IF_CHEAP the hold's space may be NULL, and such a hold must
 * not be ended. The space has a free slot unless it was full and could not be enlarged. */
MTP_ALWAYS_INLINE struct mtp_hold mtp_hold(struct mtp_arena *arena,
                                           enum mtp_steal_policy steal_policy)
{
    uint64_t open = load_acquire(&arena->word) & ~(uint64_t)MTP_HELD;
    uint64_t word = open | MTP_HELD;
    /* Load the copy first, so that the load need not wait for the swap. If the swap succeeds, the
     * word has not changed, and so neither has the copy. */
    struct mtp_space *space = mtp_arena_space(arena, word);
    if (unlikely(!compare_swap(&arena->word, &open, word)))
        return mtp_hold_slowly(arena, NULL, word, steal_policy);
    if (unlikely(!mtp_space_has_room(space)))
        return mtp_hold_slowly(arena, space, word, steal_policy);
    mtp_space_begin_operation(space, word);
    mtp_race_point();
    return (struct mtp_hold){space, word, word - MTP_HELD + MTP_WORD_VERSION};
}

/* Ends an operation. Returns false if another thread has stolen the arena, in which case the
 * operation has had no effect. Either way, the caller must not use the hold's space again. */
MTP_ALWAYS_INLINE bool mtp_end_hold(struct mtp_arena *arena, struct mtp_hold hold)
{
    MTP_ASSERT(hold.space && (hold.word & MTP_HELD) && !(hold.next_word & MTP_HELD));
    uint64_t word = hold.word;
    if (likely(compare_swap(&arena->word, &word, hold.next_word)))
        return true;
    mtp_arena_retire(hold.space);
    return false;
}

/* ---- Spare descriptors ---- */

static inline size_t mtp_spares_in(uint64_t word)
{
    return word % MTP_WORD_VERSION / MTP_WORD_SPARE;
}

/* Pops a spare, or returns NULL. The caller may write to it only after the hold has ended
 * successfully. */
MTP_ALWAYS_INLINE void *mtp_hold_pop_spare(struct mtp_hold *hold)
{
    size_t count = mtp_spares_in(hold->next_word);
    if (unlikely(!count))
        return NULL;
    hold->next_word -= MTP_WORD_SPARE;
    return mtp_copy_of(hold->space)->spares[count - 1];
}

/* Pushes a spare, or returns false if the stack is full. The operation must not have popped one. */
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

/* Returns the copy that was current a moment ago. Only its constant and published fields may be
 * read, and they are only hints. */
static inline const struct mtp_space *mtp_arena_peek(struct mtp_arena *arena)
{
    return mtp_arena_space(arena, load_acquire(&arena->word));
}

/* Returns the approximate total size of the arena's extents, except decommitted ones. */
size_t mtp_arena_free_bytes(struct mtp_arena *arena);

static inline size_t mtp_arena_slots_used(struct mtp_arena *arena)
{
    return MTP_OBSERVE(mtp_arena_peek(arena)->slots_used);
}

/* Whether the arena has so many slots that stealing it is a last resort. */
static inline bool mtp_arena_is_large(struct mtp_arena *arena)
{
    return mtp_arena_slots_used(arena) > MTP_MOST_SLOTS_TO_STEAL_AT_ONCE;
}

/* Whether the arena is large, and a thread has given up waiting for its current holder. */
static inline bool mtp_arena_is_stalled(struct mtp_arena *arena)
{
    return load_relaxed(&arena->word) == load_relaxed(&arena->stalled_word);
}

/* Returns true only if, at some moment during the call, the arena had no hole of at least `size`
 * bytes. It writes nothing, and so does not disturb the arena's threads. */
bool mtp_arena_surely_lacks_hole(struct mtp_arena *arena, size_t size);

/* Switches to a smaller copy if most slots are unused. Returns true if the extents may have moved
 * to different slots. */
bool mtp_arena_shrink(struct mtp_arena *arena);

/* Repairs an arena in the child of a fork. Call it before any other use of the arena. */
void mtp_arena_after_fork(struct mtp_arena *arena);

#endif
