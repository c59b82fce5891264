/* The index finds the smallest hole of at least a given size, and the lowest among equals. It is
 * plain single-threaded code.
 *
 * Sizes fall into 64 bins to each doubling, and two levels of bitmap lead to the next bin that is
 * not empty. Most bins hold one hole or none, which the inline paths handle. A bin with more is a
 * treap ordered by size and address, so the fit is exact at a logarithmic worst cost. */
#ifndef MTP_HEAP_INDEX_H
#define MTP_HEAP_INDEX_H

#include "heap/span.h"

enum {
    MTP_ROW_BITS = 6,
    MTP_ROW_BINS = 1 << MTP_ROW_BITS,
    MTP_FIRST_ROW_BITS = 14, /* the first row is linear, up to 16 KiB */
    MTP_ROWS = 24,           /* the last bin has everything from 128 GiB */
    MTP_BINS = MTP_ROWS * MTP_ROW_BINS
};

/* All zeroes is an empty one. */
struct mtp_index {
    size_t count;
    size_t bytes; /* the sizes of the spans, which stay the same while they are here */
    uint64_t rows_used;
    uint64_t bins_used[MTP_ROWS];
    struct mtp_span *roots[MTP_BINS];
};

static inline size_t mtp_index_bin(size_t size)
{
    size_t bits = highest_bit(size | 1 << MTP_FIRST_ROW_BITS);
    size_t bin = (bits - MTP_FIRST_ROW_BITS) * MTP_ROW_BINS + (size >> (bits - MTP_ROW_BITS));
    return min_size(bin, MTP_BINS - 1);
}

void mtp_treap_insert(struct mtp_span **root, struct mtp_span *hole);
void mtp_treap_remove(struct mtp_span **root, struct mtp_span *hole);

/* A free span is filed under the largest block that it offers, which may be more than its size. */
static inline size_t mtp_index_key(const struct mtp_span *hole)
{
    return load_stable(&hole->block_size);
}

static inline void mtp_index_insert_as(struct mtp_index *index, struct mtp_span *hole, size_t key)
{
    size_t bin = mtp_index_bin(key);
    store_release(&hole->block_size, key); /* as in mtp_span_describe() */
    index->count++;
    index->bytes += hole->size;
    hole->bin = (uint32_t)bin;
    hole->children[0] = hole->children[1] = hole->parent = NULL;
    if (unlikely(index->roots[bin])) {
        mtp_treap_insert(&index->roots[bin], hole);
        return;
    }
    index->roots[bin] = hole;
    index->bins_used[bin / MTP_ROW_BINS] |= UINT64_C(1) << bin % MTP_ROW_BINS;
    index->rows_used |= UINT64_C(1) << bin / MTP_ROW_BINS;
}

static inline void mtp_index_insert(struct mtp_index *index, struct mtp_span *hole)
{
    mtp_index_insert_as(index, hole, hole->size);
}

static inline void mtp_index_remove(struct mtp_index *index, struct mtp_span *hole)
{
    size_t bin = hole->bin;
    MTP_ASSERT(index->count && index->roots[bin]);
    index->count--;
    index->bytes -= hole->size;
    if (unlikely((uintptr_t)hole->parent | (uintptr_t)hole->children[0] |
                 (uintptr_t)hole->children[1])) {
        mtp_treap_remove(&index->roots[bin], hole);
        return;
    }
    size_t row = bin / MTP_ROW_BINS;
    index->roots[bin] = NULL;
    index->bins_used[row] ^= UINT64_C(1) << bin % MTP_ROW_BINS;
    index->rows_used ^= (uint64_t)!index->bins_used[row] << row;
}

/* The first hole in the bins after this one. */
static inline struct mtp_span *mtp_index_first_after(const struct mtp_index *index, size_t bin)
{
    size_t row = bin / MTP_ROW_BINS;
    uint64_t here = index->bins_used[row] & (UINT64_MAX - 1) << bin % MTP_ROW_BINS;
    /* Whether this row has one is a coin toss, so choose the row by arithmetic. */
    uint64_t rows = index->rows_used & UINT64_MAX << (row + !here);
    if (unlikely(!rows))
        return NULL;
    row = lowest_bit(rows);
    uint64_t bins = here | (index->bins_used[row] & -(uint64_t)!here);
    struct mtp_span *hole = index->roots[row * MTP_ROW_BINS + lowest_bit(bins)];
    while (unlikely(hole->children[0]))
        hole = hole->children[0];
    return hole;
}

static inline struct mtp_span *mtp_index_best_fit(const struct mtp_index *index, size_t size)
{
    size_t bin = mtp_index_bin(size);
    struct mtp_span *best = NULL;
    for (struct mtp_span *hole = index->roots[bin]; hole;
         hole = hole->children[mtp_index_key(hole) < size])
        best = mtp_index_key(hole) < size ? best : hole;
    return best ? best : mtp_index_first_after(index, bin);
}

static inline bool mtp_index_comes_after(const struct mtp_span *a, const struct mtp_span *b)
{
    size_t a_key = mtp_index_key(a);
    size_t b_key = mtp_index_key(b);
    return (a_key > b_key) | ((a_key == b_key) & (a->base > b->base));
}

/* The next hole by size and address. */
struct mtp_span *mtp_index_next(const struct mtp_index *index, const struct mtp_span *hole);

/* NULL if it is empty. */
struct mtp_span *mtp_index_largest(const struct mtp_index *index);

#endif
