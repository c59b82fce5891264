/* The option `guard`: which of malloc's blocks are guarded. profile/guard.h has the blocks.
 *
 * Each thread counts its small allocations down to the next guarded one. The fast path has to test
 * for a small size anyway, so it compares the size with a variable, which is 0 while the option is
 * on. Only then does it get to the countdown. */
#ifndef MTP_PRELOAD_GUARD_H
#define MTP_PRELOAD_GUARD_H

#include "pool/sampling.h"

/* Whether the fast path may serve this request. If it is small, it has been counted. */
MTP_ALWAYS_INLINE bool mtp_is_small_and_unguarded(const mtpool *pool, size_t size)
{
    return likely(size < load_to_test(&pool->uncounted_below)) ||
           (size <= MTP_MAX_SMALL && likely(--mtpool_private_sampler.blocks_to_guard >= 0));
}

static inline bool mtp_guard_is_due(size_t size)
{
    return mtpool_private_sampler.blocks_to_guard < 0 && size <= MTP_MAX_SMALL;
}

/* Once that is true. It starts the next countdown. NULL means that the block is an ordinary one. */
void *mtp_guard_try_alloc(mtpool *pool, size_t size, size_t alignment, const void *caller);

/* For any pointer. It is also true of blocks that have been freed. */
static inline bool mtp_is_guarded(const mtpool *pool, const void *pointer)
{
    /* Pairs with the store in mtp_observers_adopt(). */
    size_t size = load_acquire(&pool->guarded_size);
    return unlikely(size) && (uintptr_t)pointer - load_relaxed(&pool->guarded_start) < size;
}

/* A program that has called nallocx() may use as many bytes as that promises. From then on guarded
 * blocks are rounded up like others. */
void mtp_guard_keep_promised_sizes(void);

#endif
