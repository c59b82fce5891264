/* How much to ask the back end for. */
#ifndef MTP_SUPPLY_CHUNK_SIZE_H
#define MTP_SUPPLY_CHUNK_SIZE_H

#include "pool/pool.h"

/* What a chunk needs to hold a shape wherever it starts, in units that the back end takes. */
static inline size_t mtp_least_chunk_size(const struct mtp_shape *shape, size_t unit)
{
    return align_up(shape->size + subtract_or_zero(shape->alignment, unit), unit);
}

/* The same for a plain chunk. */
size_t mtp_exact_chunk_size(const mtpool *pool, const struct mtp_shape *shape);

/* The most whole requests that fit in `most` bytes, and at least one. */
size_t mtp_chunk_size_within(const mtpool *pool, const struct mtp_shape *shape, size_t most);

/* What the default policy remembers. All zeroes is a new pool's. */
struct mtp_growth_history {
    size_t bytes_ever_freed;
    size_t freed_lately;
    size_t repeated_size;
    size_t held_before_repeats;
};

/* What a heap grows in proportion to. The heap of small blocks goes by its own size. */
size_t mtp_bytes_to_grow_from(mtpool *pool, struct mtp_heap *heap);

/* A plain chunk by the pool's options. */
size_t mtp_chunk_size(mtpool *pool, struct mtp_heap *heap, const struct mtp_shape *shape,
                      struct mtp_growth_history *history);

size_t mtp_range_size_for(mtpool *pool, size_t least);

#endif
