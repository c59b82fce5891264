/* An arena is an index with its spans, held by one thread at a time. Nobody has to wait for it:
 * a free goes to its inbox, and an allocation gives up after a short wait and uses another.
 *
 * Every thread starts at arena 0, so uncontended use is true best fit. A thread that keeps
 * colliding makes its processor's arena its home, and the kernel's balancing of threads then
 * balances the arenas. */
#ifndef MTP_HEAP_ARENA_H
#define MTP_HEAP_ARENA_H

#include "heap/heap.h"
#include "heap/index.h"

enum mtp_arena_state {
    MTP_ARENA_OPEN,
    MTP_ARENA_HELD,
    MTP_ARENA_STALLED,  /* held for so long that one waiter gave up; the others need not try */
    MTP_ARENA_FORKING,  /* held unchanged while the process forks */
    MTP_ARENA_ABANDONED /* its holder vanished in a fork */
};

/* The part of a chunk that lies in one arena: all of it, until arenas lend to each other. */
struct mtp_segment {
    struct mtp_link link;
    struct mtp_span *first; /* never changes: splits and merges keep the lower descriptor */
    struct mtp_chunk *chunk;
    struct mtp_range range;
};

/* Claimed spans: those of one claimant, or the parked ones of all. */
struct mtp_claims {
    struct mtp_link link;
    struct mtp_claimant *claimant; /* NULL for parked spans */
    uint32_t oldest_epoch;         /* no span here is older */
    struct mtp_index index;
};

struct mtp_arena {
    _Atomic uint32_t state;
    struct mtp_inbox inbox;
    _Atomic uint64_t stalled_since;
    _Atomic unsigned loans; /* spans that its threads have taken from other arenas */
    _Atomic bool has_lent;  /* it lost a segment, and has not grown since */

    /* The holder's. */
    struct mtp_heap *heap MTP_OWN_LINE;
    uint32_t epochs_seen;
    uint8_t number;
    unsigned spare_count;
    struct mtp_link *spare_spans;
    struct mtp_link *segments;
    struct mtp_link *claims;
    _Atomic size_t taken_bytes; /* anyone may read it */
    struct mtp_index holes;
    struct mtp_claims parked;
};

extern MTP_THREAD_LOCAL uint8_t mtp_home_arena;

static inline struct mtp_arena *mtp_arena_at(struct mtp_heap *heap, size_t number)
{
    return load_acquire(&heap->arenas[number]); /* pairs with the swap in open_arena() */
}

static inline struct mtp_arena *mtp_arena_home(struct mtp_heap *heap)
{
    struct mtp_arena *arena = mtp_arena_at(heap, mtp_home_arena);
    return likely(arena) ? arena : mtp_arena_at(heap, 0);
}

/* Stable while that arena is held. */
static inline struct mtp_arena *mtp_arena_of(struct mtp_heap *heap, const struct mtp_span *span)
{
    return mtp_arena_at(heap, load_acquire(&span->arena));
}

/* Pages are committed in units that keep every span aligned. */
static inline size_t mtp_arena_granule(const struct mtp_arena *arena, const struct mtp_chunk *chunk)
{
    return max_size(mtp_chunk_granule(chunk), arena->heap->alignment);
}

/* The next arena that exists, from `*number` on. */
struct mtp_arena *mtp_arena_next(struct mtp_heap *heap, size_t *number);

/* Empties the inbox and passes on ripe spans. */
void mtp_arena_catch_up(struct mtp_arena *arena);

static inline bool mtp_arena_try_lock(struct mtp_arena *arena)
{
    uint32_t open = MTP_ARENA_OPEN;
    /* Pairs with the store in mtp_arena_unlock(). */
    if (!atomic_compare_exchange_strong_explicit(&arena->state, &open, MTP_ARENA_HELD,
                                                 memory_order_acquire, memory_order_relaxed))
        return false;
    mtp_race_point();
    if (unlikely(!mtp_inbox_is_empty(&arena->inbox) ||
                 arena->epochs_seen != load_relaxed(&arena->heap->epochs_finished)))
        mtp_arena_catch_up(arena);
    return true;
}

static inline void mtp_arena_unlock(struct mtp_arena *arena)
{
    mtp_race_point();
    store_release(&arena->state, MTP_ARENA_OPEN);
}

/* Without `wait`, false after about two milliseconds. With it, false only if abandoned. */
bool mtp_arena_lock(struct mtp_arena *arena, bool wait);
/* Holds the arena of a taken span, or gives NULL as mtp_arena_lock() fails. */
struct mtp_arena *mtp_arena_lock_of(struct mtp_heap *heap, struct mtp_span *span, bool wait);

struct mtp_arena *mtp_arena_lock_after_collision(struct mtp_heap *heap);

/* Holds the home arena, or another. */
static inline struct mtp_arena *mtp_arena_lock_any(struct mtp_heap *heap)
{
    struct mtp_arena *arena = mtp_arena_home(heap);
    return likely(mtp_arena_try_lock(arena)) ? arena : mtp_arena_lock_after_collision(heap);
}

#endif
