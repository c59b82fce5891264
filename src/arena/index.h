/* The index finds the smallest span of at least a given size, and the lowest among equals.
 *
 * Sizes fall into 64 bins to each doubling, and two levels of bitmap lead to the next bin that is
 * not empty. Most bins hold one span or none, which the inline paths handle. A bin with more is a
 * treap. Each of its nodes is a cache miss in a large heap, so a bin that gets crowded is divided
 * 64 ways again, which leaves a few spans in each treap among tens of thousands.
 *
 *   rows_used -> bins_used[row] -> bins[bin] -> span, or treap of spans
 *                                            -> subdivision: used -> roots[part] -> the same
 *
 * Best fit leaves slivers, thousands of each size, which no division separates. It hardly matters
 * which of those is taken, so their parts are plain lists. */
#ifndef MTP_ARENA_INDEX_H
#define MTP_ARENA_INDEX_H

#include "arena/treap.h"

enum {
    MTP_ROW_BITS = 6,
    MTP_ROW_BINS = 1 << MTP_ROW_BITS,
    MTP_FIRST_ROW_BITS = 14, /* the first row is linear, up to 16 KiB */
    MTP_ROWS = 24,           /* the last bin has everything from 128 GiB */
    MTP_BINS = MTP_ROWS * MTP_ROW_BINS,
    MTP_SUBDIVIDED = 1 /* added to a subdivision's address in its bin */
};

struct mtp_subdivision {
    uint64_t used;
    uint64_t has_lists; /* through `children`: the next, and the previous */
    struct mtp_span *roots[MTP_ROW_BINS];
};

/* All zeroes is an empty one. */
struct mtp_index {
    uint64_t rows_used;
    uint64_t bins_used[MTP_ROWS];
    struct mtp_span *bins[MTP_BINS];
    uint64_t bins_subdivided[MTP_ROWS];
};

MTP_ALWAYS_INLINE size_t mtp_index_bin(size_t key)
{
    size_t bits = highest_bit(key | 1 << MTP_FIRST_ROW_BITS);
    size_t bin = (bits - MTP_FIRST_ROW_BITS) * MTP_ROW_BINS + (key >> (bits - MTP_ROW_BITS));
    return min_size(bin, MTP_BINS - 1);
}

MTP_ALWAYS_INLINE bool mtp_bin_is_subdivided(const struct mtp_span *content)
{
    return (uintptr_t)content & MTP_SUBDIVIDED;
}

MTP_ALWAYS_INLINE struct mtp_subdivision *mtp_subdivision_in(const struct mtp_span *content)
{
    return (struct mtp_subdivision *)((uintptr_t)content - MTP_SUBDIVIDED);
}

MTP_ALWAYS_INLINE bool mtp_index_has_in_list(const struct mtp_index *index, size_t key)
{
    const struct mtp_span *content = index->bins[mtp_index_bin(key)];
    return mtp_bin_is_subdivided(content) && mtp_subdivision_in(content)->has_lists;
}

MTP_ALWAYS_INLINE void mtp_index_mark(struct mtp_log *log, struct mtp_index *index, size_t bin)
{
    size_t row = bin / MTP_ROW_BINS;
    PUT(log, index->bins_used[row], index->bins_used[row] | UINT64_C(1) << bin % MTP_ROW_BINS);
    PUT(log, index->rows_used, index->rows_used | UINT64_C(1) << row);
}

MTP_ALWAYS_INLINE void mtp_index_unmark(struct mtp_log *log, struct mtp_index *index, size_t bin)
{
    size_t row = bin / MTP_ROW_BINS;
    uint64_t used = index->bins_used[row] ^ UINT64_C(1) << bin % MTP_ROW_BINS;
    PUT(log, index->bins_used[row], used);
    PUT(log, index->rows_used, index->rows_used ^ (uint64_t)!used << row);
}

/* ---- For the inline paths below ---- */

MTP_REVOCABLE bool mtp_bin_insert(struct mtp_log *log, struct mtp_index *index, size_t bin,
                                  struct mtp_span *span);
MTP_REVOCABLE void mtp_bin_remove(struct mtp_log *log, struct mtp_index *index, size_t bin,
                                  struct mtp_span *span);
MTP_REVOCABLE struct mtp_span *mtp_bin_from(struct mtp_span *content, size_t key, uintptr_t base);

/* ---- Changing ---- */

/* True if its bin is now worth subdividing. */
MTP_ALWAYS_INLINE bool mtp_index_insert(struct mtp_log *log, struct mtp_index *index,
                                        struct mtp_span *span, size_t key)
{
    size_t bin = mtp_index_bin(key);
    PUT(log, span->key, key);
    if (unlikely(index->bins[bin]))
        return mtp_bin_insert(log, index, bin, span);
    PUT(log, index->bins[bin], span);
    mtp_index_mark(log, index, bin);
    return false;
}

MTP_ALWAYS_INLINE void mtp_index_remove(struct mtp_log *log, struct mtp_index *index,
                                        struct mtp_span *span)
{
    size_t bin = mtp_index_bin(span->key);
    if (unlikely(((uintptr_t)index->bins[bin] ^ (uintptr_t)span) | (uintptr_t)span->children[0] |
                 (uintptr_t)span->children[1])) {
        mtp_bin_remove(log, index, bin, span);
        return;
    }
    PUT(log, index->bins[bin], NULL);
    mtp_index_unmark(log, index, bin);
}

/* Subdivides the key's bin, unless it needs none or is too large by now. `empty` is zeroed, and
 * the result says whether the index has kept it: it may reuse an empty bin's subdivision instead.
 * Lists are for multiples of 8 under 64 KiB, in an index that is never searched by address. */
MTP_REVOCABLE bool mtp_index_subdivide(struct mtp_log *log, struct mtp_index *index, size_t key,
                                       bool as_lists, struct mtp_subdivision *empty);

/* By the bitmaps alone, which anyone may peek at. */
static inline bool mtp_index_may_reach(const struct mtp_index *index, size_t key)
{
    size_t bin = mtp_index_bin(key);
    size_t row = bin / MTP_ROW_BINS;
    return MTP_PEEK(index->rows_used) >> row >> 1 ||
           MTP_PEEK(index->bins_used[row]) >> bin % MTP_ROW_BINS;
}

/* ---- Searching; each gives NULL for none ---- */

/* The first span in the bins after this one. */
MTP_ALWAYS_INLINE struct mtp_span *mtp_index_first_after(const struct mtp_index *index, size_t bin)
{
    size_t row = bin / MTP_ROW_BINS;
    uint64_t here = index->bins_used[row] & (UINT64_MAX - 1) << bin % MTP_ROW_BINS;
    /* Whether this row has one is a coin toss, so choose the row by arithmetic. */
    uint64_t rows = index->rows_used & UINT64_MAX << (row + !here);
    if (unlikely(!rows))
        return NULL;
    row = lowest_bit(rows);
    uint64_t bins = here | (index->bins_used[row] & -(uint64_t)!here);
    struct mtp_span *span = index->bins[row * MTP_ROW_BINS + lowest_bit(bins)];
    return unlikely(mtp_bin_is_subdivided(span) || span->children[0]) ? mtp_bin_from(span, 0, 0)
                                                                      : span;
}

MTP_ALWAYS_INLINE struct mtp_span *mtp_index_best_fit(const struct mtp_index *index, size_t size)
{
    size_t bin = mtp_index_bin(size);
    struct mtp_span *span =
        unlikely(index->bins[bin]) ? mtp_bin_from(index->bins[bin], size, 0) : NULL;
    return span ? span : mtp_index_first_after(index, bin);
}

/* The first span that is not before a key and an address, and the last that is. */
MTP_REVOCABLE struct mtp_span *mtp_index_from(const struct mtp_index *index, size_t key,
                                              uintptr_t base);
MTP_REVOCABLE struct mtp_span *mtp_index_before(const struct mtp_index *index, size_t key,
                                                uintptr_t base);

MTP_ALWAYS_INLINE struct mtp_span *mtp_index_next(const struct mtp_index *index,
                                                  const struct mtp_span *span)
{
    if (span->children[0] && mtp_index_has_in_list(index, span->key))
        return span->children[0];
    return mtp_index_from(index, span->key, span->base + 1);
}

/* A list is walked from its head in either direction. */
MTP_ALWAYS_INLINE struct mtp_span *mtp_index_previous(const struct mtp_index *index,
                                                      const struct mtp_span *span)
{
    if (span->children[0] && mtp_index_has_in_list(index, span->key))
        return span->children[0];
    return mtp_index_before(index, span->key, span->base);
}

MTP_ALWAYS_INLINE struct mtp_span *mtp_index_largest(const struct mtp_index *index)
{
    return mtp_index_before(index, SIZE_MAX, UINTPTR_MAX);
}

#endif
