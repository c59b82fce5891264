/* Choosing how much to ask the back end for: the size of a plain chunk, which is all memory, or of
 * a range, which is addresses that are committed later. */
#ifndef MTP_SUPPLY_CHUNK_SIZE_H
#define MTP_SUPPLY_CHUNK_SIZE_H

#include "pool/pool.h"

/* Returns the smallest multiple of `unit` that holds `shape` in any chunk aligned to `unit`. */
static inline size_t mtp_least_chunk_size(const struct mtp_shape *shape, size_t unit)
{
    return align_up(shape->size + subtract_or_zero(shape->alignment, unit), unit);
}

/* Returns the size of the smallest plain chunk that holds `shape`. */
size_t mtp_exact_chunk_size(const mtpool *pool, const struct mtp_shape *shape);

/* Returns the size of a plain chunk for as many blocks of `shape` as fit in `most` bytes, and for
 * at least one. */
size_t mtp_chunk_size_within(const mtpool *pool, const struct mtp_shape *shape, size_t most);

/* What `growth=auto` remembers about a heap between chunks. It starts as all zeroes. */
struct mtp_growth_history {
    size_t bytes_ever_freed;    /* the heap's count when the last chunk was sized */
    size_t freed_recently;      /* a sum of freed bytes that decays with each chunk */
    size_t repeated_size;       /* the size of the request that caused the last chunk */
    size_t held_before_repeats; /* the bytes held when that size first caused a chunk */
};

/* Returns the size in proportion to which a heap grows. For the main heap that is the whole pool,
 * and for the heap of small blocks only its own spans. */
size_t mtp_growth_basis(mtpool *pool, struct mtp_heap *heap);

/* Returns the size of the next plain chunk under the pool's options, and updates `history`. */
size_t mtp_chunk_size(mtpool *pool, struct mtp_heap *heap, const struct mtp_shape *shape,
                      struct mtp_growth_history *history);

/* Returns the size of the next range, which is a multiple of `least`. */
size_t mtp_range_size_for(mtpool *pool, size_t least);

#endif
