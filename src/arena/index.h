/* An index finds the smallest extent of at least a given size, and the lowest among equals.
 *
 * Sizes fall into bins, so many to each doubling, and two levels of bitmap lead to the next bin
 * that is not empty. A bin is a treap by size and address. Most have one extent or none, since an
 * index for more extents is made with more bins. */
#ifndef MTP_ARENA_INDEX_H
#define MTP_ARENA_INDEX_H

#include "arena/extent.h"

enum {
    MTP_FIRST_ROW_BITS = 14, /* the first row of bins is linear, up to 16 KiB */
    MTP_ROWS = 24,           /* the last bin has everything from 128 GiB */
    MTP_MOST_ROW_BITS = 13,
    MTP_SUMMARY_WORDS = (MTP_ROWS << MTP_MOST_ROW_BITS) / (64 * 64)
};

struct mtp_index {
    size_t row_bits; /* a row has 2 to this power of bins */
    size_t last_bin;
    struct mtp_extent **bins;
    uint64_t *used;                      /* a bit for each bin */
    uint64_t summary[MTP_SUMMARY_WORDS]; /* a bit for each word of those */
};

size_t mtp_index_table_size(unsigned row_bits);
/* Makes an empty index on a zeroed table of that size. */
void mtp_index_init(struct mtp_index *index, unsigned row_bits, void *table);

MTP_ALWAYS_INLINE size_t mtp_index_bin(const struct mtp_index *index, size_t key)
{
    size_t width = highest_bit(key | 1 << MTP_FIRST_ROW_BITS);
    size_t bin =
        ((width - MTP_FIRST_ROW_BITS) << index->row_bits) + (key >> (width - index->row_bits));
    return min_size(bin, index->last_bin);
}

MTP_ALWAYS_INLINE bool mtp_extent_precedes(const struct mtp_extent *extent, size_t key,
                                           uintptr_t start)
{
    return extent->key < key + (mtp_extent_start(extent) < start);
}

/* ---- Changing ---- */

void mtp_treap_insert(struct mtp_extent **root, struct mtp_extent *extent);
void mtp_treap_remove(struct mtp_extent **root, struct mtp_extent *extent);

MTP_ALWAYS_INLINE void mtp_index_insert(struct mtp_index *index, struct mtp_extent *extent,
                                        size_t key)
{
    size_t bin = mtp_index_bin(index, key);
    extent->key = key;
    extent->bin = (uint32_t)bin;
    extent->child[MTP_LOW] = extent->child[MTP_HIGH] = NULL;
    if (unlikely(index->bins[bin])) {
        mtp_treap_insert(&index->bins[bin], extent);
        return;
    }
    index->bins[bin] = extent;
    index->used[bin / 64] |= UINT64_C(1) << bin % 64;
    index->summary[bin / 64 / 64] |= UINT64_C(1) << bin / 64 % 64;
}

MTP_ALWAYS_INLINE void mtp_index_remove(struct mtp_index *index, struct mtp_extent *extent)
{
    size_t bin = extent->bin;
    if (unlikely(index->bins[bin] != extent || extent->child[MTP_LOW] || extent->child[MTP_HIGH])) {
        mtp_treap_remove(&index->bins[bin], extent);
        return;
    }
    index->bins[bin] = NULL;
    uint64_t used = index->used[bin / 64] ^= UINT64_C(1) << bin % 64;
    index->summary[bin / 64 / 64] ^= (uint64_t)!used << bin / 64 % 64;
}

/* ---- Searching; each gives NULL for none ---- */

/* The first extent in the bins after this one. */
MTP_ALWAYS_INLINE struct mtp_extent *mtp_index_first_after(const struct mtp_index *index,
                                                           size_t bin)
{
    size_t word = bin / 64;
    size_t part = word / 64;
    uint64_t here = index->used[word] & (UINT64_MAX - 1) << bin % 64;
    /* Whether this word has one is a coin toss, so the word is chosen by arithmetic. */
    uint64_t words = index->summary[part] & (UINT64_MAX - !here) << word % 64;
    while (unlikely(!words)) {
        if (++part > index->last_bin / 64 / 64)
            return NULL;
        words = index->summary[part];
    }
    word = part * 64 + lowest_bit(words);
    uint64_t bins = here | (index->used[word] & -(uint64_t)!here);
    struct mtp_extent *first = index->bins[word * 64 + lowest_bit(bins)];
    while (unlikely(first->child[MTP_LOW]))
        first = first->child[MTP_LOW];
    return first;
}

/* The first extent that does not precede a key and an address. */
MTP_ALWAYS_INLINE struct mtp_extent *mtp_index_from(const struct mtp_index *index, size_t key,
                                                    uintptr_t start)
{
    size_t bin = mtp_index_bin(index, key);
    struct mtp_extent *found = NULL;
    for (struct mtp_extent *node = index->bins[bin]; unlikely(node);) {
        bool precedes = mtp_extent_precedes(node, key, start);
        found = precedes ? found : node;
        node = node->child[precedes];
    }
    return found ? found : mtp_index_first_after(index, bin);
}

struct mtp_extent *mtp_index_smallest(const struct mtp_index *index, size_t least_key);
struct mtp_extent *mtp_index_largest(const struct mtp_index *index);
struct mtp_extent *mtp_index_next(const struct mtp_extent *extent);
struct mtp_extent *mtp_index_previous(const struct mtp_extent *extent);

/* By the bitmaps alone, so it follows no pointer that changes. */
bool mtp_index_may_reach(const struct mtp_index *index, size_t key);

#endif
