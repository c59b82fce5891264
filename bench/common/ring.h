/* Carries batches of blocks from one producer to one consumer. It uses no atomic
 * read-modify-write, so any that a benchmark counts are the allocator's. */
#ifndef BENCH_RING_H
#define BENCH_RING_H

#include <sched.h>
#include <stdatomic.h>
#include <stddef.h>

enum {
    RING_BATCH = 64,
    RING_BATCHES = 64,
    RING_PADDING = 128 /* two cache lines, which the prefetcher moves together */
};

struct ring {
    atomic_size_t filled;
    char after_filled[RING_PADDING];
    atomic_size_t emptied;
    char after_emptied[RING_PADDING];
    void *batches[RING_BATCHES][RING_BATCH];
    char after_batches[RING_PADDING];
};

static inline void **ring_batch_to_fill(struct ring *ring)
{
    size_t next = atomic_load_explicit(&ring->filled, memory_order_relaxed);
    while (next - atomic_load_explicit(&ring->emptied, memory_order_acquire) == RING_BATCHES)
        sched_yield();
    return ring->batches[next % RING_BATCHES];
}

static inline void **ring_batch_to_empty(struct ring *ring)
{
    size_t next = atomic_load_explicit(&ring->emptied, memory_order_relaxed);
    while (next == atomic_load_explicit(&ring->filled, memory_order_acquire))
        sched_yield();
    return ring->batches[next % RING_BATCHES];
}

/* Hands the batch to the other side, pairing with its acquire above. */
static inline void ring_advance(atomic_size_t *own_count)
{
    size_t count = atomic_load_explicit(own_count, memory_order_relaxed);
    atomic_store_explicit(own_count, count + 1, memory_order_release);
}

#endif
