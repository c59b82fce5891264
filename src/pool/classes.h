/* Turning the size that a program asks for into the size that it gets, under the pool's options. */
#ifndef MTP_POOL_CLASSES_H
#define MTP_POOL_CLASSES_H

#include "base/tuning.h"
#include "pool/pool.h"

/* Adds the red zone and the padding to a size, and rounds it up to the pool's alignment. The result
 * is never 0. */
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

/* Returns the size that the drop-in malloc's nallocx() promises, which every such block must
 * therefore have. For a small block that is the size of its class, even if it is not in a slab. */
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

/* Equal blocks of a round size would all start at the same offset in a page. A program that walks
 * through them together would then use only one set of the processor's cache. So the drop-in malloc
 * adds a cache line to each. */
static inline size_t mtp_staggered_size(const mtpool *pool, size_t large_size)
{
    bool staggers =
        pool->serves_libc && large_size % MTP_ROUND_SIZE == 0 && pool->alignment <= MTP_STAGGER;
    return large_size + (staggers ? MTP_STAGGER : 0);
}

/* Returns the size of a block that is cut from the heap, and not rounded up for a cache. */
static inline size_t mtp_exact_size(const mtpool *pool, size_t size, size_t padding,
                                    size_t alignment)
{
    size_t exact = mtp_padded_size(pool, size, padding);
    if (exact > MTP_MAX_SMALL)
        return alignment <= pool->alignment ? mtp_staggered_size(pool, exact) : exact;
    return pool->serves_libc ? max_size(exact, mtp_promised_size(pool, size, alignment)) : exact;
}

/* Returns the class for a step (base/size_class.h), or MTP_NO_CLASS. The fast paths know only the
 * step of a size, so the class must hold the step's largest size with its padding. */
unsigned mtp_class_of_step(const mtpool *pool, size_t step);

/* Fills the pool's class tables and size thresholds. Call it whenever the options have changed. */
void mtp_tabulate_classes(mtpool *pool);

#endif
