/* Which allocations a profile samples. preload/guard.h counts down in the same record.
 *
 * Lay all the bytes that a thread allocates end to end, and scatter points over them at random, one
 * to each `sample` bytes on average. A block is sampled if a point falls in it, which has the
 * chance 1 - exp(-size / sample) whatever came before. So no pattern of requests can bias a
 * profile.
 *
 * A thread counts down to its next point in mean intervals, not in bytes. One countdown then serves
 * every pool, and stays right when `sample` changes. */
#ifndef MTP_POOL_SAMPLING_H
#define MTP_POOL_SAMPLING_H

#include "pool/pool.h"

enum {
    MTP_INTERVAL_BITS = 48 /* of fraction, in a count of intervals */
};

struct mtp_sampler {
    uint64_t left; /* to the next point; 0 before the first is drawn */
    uint64_t random;
    const void *caller; /* of malloc, while the drop-in's slow path runs */
    int64_t
        blocks_to_guard; /* ordinary blocks before the next guarded one; negative once it is due */
    bool has_guard_countdown;
};

/* Exported for the drop-in malloc. */
extern MTP_THREAD_LOCAL struct mtp_sampler mtpool_private_sampler;

/* The intervals in a byte. */
static inline uint64_t mtp_sampling_rate(uint64_t interval)
{
    return (UINT64_C(1) << MTP_INTERVAL_BITS) / interval;
}

/* Whether a block ends before the next point, and how far before. Changes nothing. */
MTP_ALWAYS_INLINE bool mtp_sampler_passes(uint64_t rate, size_t size, uint64_t *left)
{
    uint64_t length;
    if (unlikely(__builtin_mul_overflow(size, rate, &length)))
        return false;
    *left = mtpool_private_sampler.left - length;
    return length < mtpool_private_sampler.left;
}

/* Counts a block, and says whether to sample it. */
bool mtp_sampler_picks(uint64_t rate, size_t size);

uint64_t mtp_sampler_random(void);

/* The ordinary blocks before the next guarded one, if one in `period` is. Exported for the drop-in
 * malloc. */
int64_t mtpool_private_draw_guard_gap(uint64_t period);

/* Without this, all the children of a server would sample the same allocations. */
void mtp_sampler_after_fork(void);

#endif
