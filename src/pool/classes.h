/* From the size that is asked for to the size that is served, under a pool's options. */
#ifndef MTP_POOL_CLASSES_H
#define MTP_POOL_CLASSES_H

#include "base/tuning.h"
#include "pool/pool.h"

/* A size with its padding and red zone, rounded to the pool's alignment. */
static inline size_t mtp_padded_size(const mtpool *pool, size_t size, size_t padding)
{
    size += pool->store.red_zone;
    if (unlikely(padding))
        size = (size + padding - 1) / padding * padding + padding;
    return align_up(size + !size, pool->alignment);
}

static inline bool mtp_is_tiny(const mtpool *pool, size_t size)
{
    return pool->has_tiny_class && size <= MTP_TINY;
}

/* What the drop-in malloc's nallocx() promises, and so the least that its blocks have. For a small
 * block that is the size of its class, even if it does not come from a slab. */
static inline size_t mtp_promised_size(const mtpool *pool, size_t size, size_t alignment)
{
    size_t padding = mtp_option(pool, MTP_PADDING);
    size_t exact = mtp_padded_size(pool, size, padding);
    if (exact > MTP_MAX_SMALL)
        return exact;
    size_t rounded = alignment > pool->alignment || !size
                         ? align_up(exact, max_size(alignment, 1))
                         : mtp_padded_size(pool, mtp_step_size(mtp_step_of(size)), padding);
    return rounded <= MTP_MAX_SMALL ? mtp_class_size(mtp_class_of(rounded)) : exact;
}

/* Equal blocks of a round size would all start at the same place in a page, and a program that
 * walks them in step would use one set of the processor's cache. A line more for each staggers
 * them. */
static inline size_t mtp_staggered_size(const mtpool *pool, size_t large_size)
{
    bool staggers =
        pool->serves_libc && large_size % MTP_ROUND_SIZE == 0 && pool->alignment <= MTP_STAGGER;
    return large_size + (staggers ? MTP_STAGGER : 0);
}

/* The size of a block that is cut to measure, rather than taken from a slab. */
static inline size_t mtp_exact_size(const mtpool *pool, size_t size, size_t padding,
                                    size_t alignment)
{
    size_t exact = mtp_padded_size(pool, size, padding);
    if (exact > MTP_MAX_SMALL)
        return alignment <= pool->alignment ? mtp_staggered_size(pool, exact) : exact;
    return pool->serves_libc ? max_size(exact, mtp_promised_size(pool, size, alignment)) : exact;
}

/* The fast paths know a size only to its step, so the class holds the whole step, padded. */
unsigned mtp_class_of_step(const mtpool *pool, size_t step);

/* Fills the pool's tables of classes from its options. */
void mtp_tabulate_classes(mtpool *pool);

#endif
