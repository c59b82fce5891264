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
    size_t last_bucket;
    struct mtp_extent **buckets;
    uint64_t *occupied;                  /* a bit for each bin */
    uint64_t summary[MTP_SUMMARY_WORDS]; /* a bit for each word of those */
};

size_t mtp_index_table_size(unsigned row_bits);
/* Makes an empty index on a zeroed table of that size. */
void mtp_index_init(struct mtp_index *index, unsigned row_bits, void *table);

MTP_ALWAYS_INLINE size_t mtp_index_bucket(const struct mtp_index *index, size_t key)
{
    size_t width = highest_bit(key | 1 << MTP_FIRST_ROW_BITS);
    size_t bucket =
        ((width - MTP_FIRST_ROW_BITS) << index->row_bits) + (key >> (width - index->row_bits));
    return min_size(bucket, index->last_bucket);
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
    size_t bucket = mtp_index_bucket(index, key);
    extent->key = key;
    extent->bucket = (uint32_t)bucket;
    extent->child[MTP_LOW] = extent->child[MTP_HIGH] = NULL;
    if (unlikely(index->buckets[bucket])) {
        mtp_treap_insert(&index->buckets[bucket], extent);
        return;
    }
    index->buckets[bucket] = extent;
    index->occupied[bucket / 64] |= UINT64_C(1) << bucket % 64;
    index->summary[bucket / 64 / 64] |= UINT64_C(1) << bucket / 64 % 64;
}

MTP_ALWAYS_INLINE void mtp_index_remove(struct mtp_index *index, struct mtp_extent *extent)
{
    size_t bucket = extent->bucket;
    if (unlikely(index->buckets[bucket] != extent || extent->child[MTP_LOW] ||
                 extent->child[MTP_HIGH])) {
        mtp_treap_remove(&index->buckets[bucket], extent);
        return;
    }
    index->buckets[bucket] = NULL;
    uint64_t occupied = index->occupied[bucket / 64] ^= UINT64_C(1) << bucket % 64;
    index->summary[bucket / 64 / 64] ^= (uint64_t)!occupied << bucket / 64 % 64;
}

/* ---- Searching; each gives NULL for none ---- */

/* The first extent in the bins after this one. */
MTP_ALWAYS_INLINE struct mtp_extent *mtp_index_first_after(const struct mtp_index *index,
                                                           size_t bucket)
{
    size_t word = bucket / 64;
    size_t summary_word = word / 64;
    uint64_t here = index->occupied[word] & (UINT64_MAX - 1) << bucket % 64;
    /* Whether this word has one is a coin toss, so the word is chosen by arithmetic. */
    uint64_t words = index->summary[summary_word] & (UINT64_MAX - !here) << word % 64;
    while (unlikely(!words)) {
        if (++summary_word > index->last_bucket / 64 / 64)
            return NULL;
        words = index->summary[summary_word];
    }
    word = summary_word * 64 + lowest_bit(words);
    uint64_t buckets = here | (index->occupied[word] & -(uint64_t)!here);
    struct mtp_extent *first = index->buckets[word * 64 + lowest_bit(buckets)];
    while (unlikely(first->child[MTP_LOW]))
        first = first->child[MTP_LOW];
    return first;
}

/* The first extent that does not precede a key and an address. */
MTP_ALWAYS_INLINE struct mtp_extent *mtp_index_from(const struct mtp_index *index, size_t key,
                                                    uintptr_t start)
{
    size_t bucket = mtp_index_bucket(index, key);
    struct mtp_extent *found = NULL;
    for (struct mtp_extent *node = index->buckets[bucket]; unlikely(node);) {
        bool precedes = mtp_extent_precedes(node, key, start);
        found = precedes ? found : node;
        node = node->child[precedes];
    }
    return found ? found : mtp_index_first_after(index, bucket);
}

struct mtp_extent *mtp_index_smallest(const struct mtp_index *index, size_t least_key);
struct mtp_extent *mtp_index_largest(const struct mtp_index *index);
struct mtp_extent *mtp_index_next(const struct mtp_extent *extent);
struct mtp_extent *mtp_index_previous(const struct mtp_extent *extent);

/* By the bitmaps alone, so it follows no pointer that changes. */
bool mtp_index_may_reach(const struct mtp_index *index, size_t key);

#endif
