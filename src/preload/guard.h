/* Chooses which of malloc's blocks are guarded, for the option `guard`. The guarded blocks
 * themselves are implemented in profile/guard.h.
 *
 * Each thread counts its small allocations down to the next guarded one, and that must cost nothing
 * while the option is off. The fast path has to test for a small size anyway, so it compares the
 * size with the variable `uncounted_below` instead of a constant. While the option is off, every
 * small size is below it. While the option is on, it is 0, so every small request goes on to the
 * countdown. */
#ifndef MTP_PRELOAD_GUARD_H
#define MTP_PRELOAD_GUARD_H

#include "pool/sampling.h"

/* Returns whether the fast path may serve this request. While the option is on, this also counts a
 * small request towards the next guarded block. */
MTP_ALWAYS_INLINE bool mtp_is_small_and_unguarded(const mtpool *pool, size_t size)
{
    return likely(size < load_to_test(&pool->uncounted_below)) ||
           (size <= MTP_MAX_SMALL && likely(--mtpool_private_sampler.blocks_to_guard >= 0));
}

/* Returns whether the thread's countdown has run out and a block of this size can be guarded. */
static inline bool mtp_guard_is_due(size_t size)
{
    return mtpool_private_sampler.blocks_to_guard < 0 && size <= MTP_MAX_SMALL;
}

/* Allocates a guarded block when mtp_guard_is_due() is true, and starts the next countdown. Returns
 * NULL if the caller should allocate an ordinary block instead. */
void *mtp_guard_try_alloc(mtpool *pool, size_t size, size_t alignment, const void *caller);

/* Returns whether the pointer is in the region of guarded blocks, whether live or freed. */
static inline bool mtp_is_guarded(const mtpool *pool, const void *pointer)
{
    /* Pairs with the store in mtp_observers_adopt(). */
    size_t size = load_acquire(&pool->guarded_size);
    return unlikely(size) && (uintptr_t)pointer - load_relaxed(&pool->guarded_start) < size;
}

/* A guarded block is normally not rounded up to its size class, but a program that has called
 * nallocx() may use as many bytes as nallocx() returned. After this call, guarded blocks are
 * rounded up to that size like ordinary ones. */
void mtp_guard_keep_promised_sizes(void);

#endif
