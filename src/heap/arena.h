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
    struct mtp_segment *next;
    struct mtp_segment **listed_at;
    struct mtp_link link;   /* while out of the heap */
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
    struct mtp_segment *segments;
    struct mtp_link *claims;
    _Atomic size_t taken_bytes; /* anyone may read these two */
    _Atomic size_t bytes_ever_freed;
    _Atomic(struct mtp_span *) returnable; /* two lists: see holes.h */
    _Atomic(struct mtp_span *) spent;
    struct mtp_index holes;
    struct mtp_index vacant;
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

/* The next arena that exists, from `*number` on. */
struct mtp_arena *mtp_arena_next(struct mtp_heap *heap, size_t *number);

/* These take the lock and no more. Those of give.h also bring the arena up to date. */

static inline bool mtp_arena_try_lock(struct mtp_arena *arena)
{
    uint32_t open = MTP_ARENA_OPEN;
    /* Pairs with the store in mtp_arena_unlock(). */
    return atomic_compare_exchange_strong_explicit(&arena->state, &open, MTP_ARENA_HELD,
                                                   memory_order_acquire, memory_order_relaxed);
}

static inline void mtp_arena_unlock(struct mtp_arena *arena)
{
    mtp_race_point();
    store_release(&arena->state, MTP_ARENA_OPEN);
}

/* It waits for about two milliseconds whatever the deadline, and never for an abandoned arena. */
bool mtp_arena_lock(struct mtp_arena *arena, mtp_deadline deadline);
/* Locks the home arena, or another. */
struct mtp_arena *mtp_arena_lock_after_collision(struct mtp_heap *heap);

#endif
