/* Choosing the allocations that a profile samples. preload/guard.h keeps its countdown here too.
 *
 * Sampling is a Poisson process. Imagine all the bytes that a thread allocates laid end to end,
 * with points scattered over them at random, `sample` bytes apart on average. A block is sampled if
 * a point falls in it. That has the probability 1 - exp(-size / sample) whatever came before, so no
 * pattern of requests can bias a profile.
 *
 * A thread measures the distance to its next point in mean intervals, not in bytes. One countdown
 * then serves every pool, and stays correct when `sample` changes. */
#ifndef MTP_POOL_SAMPLING_H
#define MTP_POOL_SAMPLING_H

#include "pool/pool.h"

enum {
    MTP_INTERVAL_BITS = 48 /* a count of intervals is fixed-point, with this many fraction bits */
};

struct mtp_sampler {
    uint64_t left;      /* intervals to the next point; 0 before the first is drawn */
    uint64_t random;    /* the generator's state; 0 before it is seeded */
    const void *caller; /* malloc()'s return address, while its slow path runs */
    /* The number of ordinary blocks before the next guarded one. It is negative once that is
     * due. */
    int64_t blocks_to_guard;
    bool has_guard_countdown;
};

/* Exported for the drop-in malloc. */
extern MTP_THREAD_LOCAL struct mtp_sampler mtpool_private_sampler;

/* Returns the length of one byte in intervals, for a mean interval of `interval` bytes. */
static inline uint64_t mtp_sampling_rate(uint64_t interval)
{
    return (UINT64_C(1) << MTP_INTERVAL_BITS) / interval;
}

/* Returns true if a block of this size ends before the next point, and then sets `left` to the
 * remaining distance. It does not change the thread's countdown. */
MTP_ALWAYS_INLINE bool mtp_sampler_passes(uint64_t rate, size_t size, uint64_t *left)
{
    uint64_t length;
    if (unlikely(__builtin_mul_overflow(size, rate, &length)))
        return false;
    *left = mtpool_private_sampler.left - length;
    return length < mtpool_private_sampler.left;
}

/* Advances the countdown over a block, and returns whether to sample the block. */
bool mtp_sampler_picks(uint64_t rate, size_t size);

/* Returns 64 bits from the thread's pseudorandom generator. */
uint64_t mtp_sampler_random(void);

/* Draws the number of ordinary blocks before the next guarded one, so that one block in `period` is
 * guarded on average. It is exported for the drop-in malloc. */
int64_t mtpool_private_draw_guard_gap(uint64_t period);

/* Reseeds the child of a fork. Otherwise all children of a server would sample the same blocks. */
void mtp_sampler_after_fork(void);

#endif
