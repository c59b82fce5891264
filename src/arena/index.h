/* An index is an ordered set of extents. It finds the smallest extent of at least a given size, and
 * the lowest address among extents of equal size.
 *
 * As in TLSF, sizes are divided into rows, one for each power of two, and each row into equal
 * buckets. A two-level bitmap leads to the next bucket that is not empty. Unlike in TLSF, each
 * bucket is a treap ordered by size and address, so the result is the exact best fit. Most buckets
 * hold one extent or none, because a larger space gets an index with more buckets. The inline
 * functions handle that case, and index.c has the treaps.
 *
 *   summary   1 bit for each word of `occupied`
 *   occupied  1 bit for each bucket
 *   buckets   [ row 0: below 16 KiB | row 1: 16 to 32 KiB | row 2: 32 to 64 KiB | ... ] */
#ifndef MTP_ARENA_INDEX_H
#define MTP_ARENA_INDEX_H

#include "arena/extent.h"

enum {
    MTP_FIRST_ROW_BITS = 14, /* the first row covers all sizes below 16 KiB */
    MTP_ROWS = 24,           /* the last bucket also takes all sizes from 128 GiB up */
    MTP_MOST_ROW_BITS = 13,
    MTP_SUMMARY_WORDS = (MTP_ROWS << MTP_MOST_ROW_BITS) / (64 * 64)
};

struct mtp_index {
    size_t row_bits; /* each row has 2^row_bits buckets */
    size_t last_bucket;
    struct mtp_extent **buckets;         /* the root of each bucket's treap */
    uint64_t *occupied;                  /* a bit for each bucket that is not empty */
    uint64_t summary[MTP_SUMMARY_WORDS]; /* a bit for each word of `occupied` that is not 0 */
};

/* Returns the number of bytes that an index needs for `buckets` and `occupied`. */
size_t mtp_index_table_size(unsigned row_bits);
/* Initializes an empty index. `table` is zeroed memory of mtp_index_table_size() bytes. */
void mtp_index_init(struct mtp_index *index, unsigned row_bits, void *table);

/* Returns the bucket for a key. The key's highest bit selects the row, and the `row_bits` below it
 * select the bucket. The highest bit itself survives the shift and adds one row, except for keys in
 * row 0, which lack it. */
MTP_ALWAYS_INLINE size_t mtp_index_bucket(const struct mtp_index *index, size_t key)
{
    size_t width = highest_bit(key | 1 << MTP_FIRST_ROW_BITS);
    size_t bucket =
        ((width - MTP_FIRST_ROW_BITS) << index->row_bits) + (key >> (width - index->row_bits));
    return min_size(bucket, index->last_bucket);
}

/* Whether the extent sorts before the pair (key, start). Adding the comparison of the addresses to
 * `key` breaks a tie without a branch. */
MTP_ALWAYS_INLINE bool mtp_extent_precedes(const struct mtp_extent *extent, size_t key,
                                           uintptr_t start)
{
    return extent->key < key + (mtp_extent_start(extent) < start);
}

/* ---- Changing ---- */

/* The slow paths of the two functions below. They do not update the bitmaps, so the treap must be
 * non-empty both before and after. */
void mtp_treap_insert(struct mtp_extent **root, struct mtp_extent *extent);
void mtp_treap_remove(struct mtp_extent **root, struct mtp_extent *extent);

/* Inserts an extent that is in no index. Its key and start must not change until it is removed. */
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

/* Removes an extent that is in this index. */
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

/* ---- Searching. Each function returns NULL if there is no such extent. ---- */

/* Returns the first extent of the first non-empty bucket after `bucket`. */
MTP_ALWAYS_INLINE struct mtp_extent *mtp_index_first_after(const struct mtp_index *index,
                                                           size_t bucket)
{
    size_t word = bucket / 64;
    size_t summary_word = word / 64;
    uint64_t here = index->occupied[word] & (UINT64_MAX - 1) << bucket % 64;
    /* The bucket is about as likely to be in this word as in a later one, so a branch would often
     * be mispredicted. The masks include this word only if `here` is not 0. */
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

/* Returns the first extent that sorts at or after the pair (key, start). */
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

/* Returns the first extent whose key is at least `least_key`. `index` may be NULL. */
struct mtp_extent *mtp_index_smallest(const struct mtp_index *index, size_t least_key);
/* Returns the last extent. `index` may be NULL. */
struct mtp_extent *mtp_index_largest(const struct mtp_index *index);
/* These return the extents just after and just before `extent` in its index. */
struct mtp_extent *mtp_index_next(const struct mtp_extent *extent);
struct mtp_extent *mtp_index_previous(const struct mtp_extent *extent);

/* Returns false only if the index has no extent with a key of at least `key`. It reads only the
 * bitmaps, so it cannot crash while another thread changes the index. The caller must then validate
 * the result: see mtp_arena_surely_lacks_hole(). */
bool mtp_index_may_reach(const struct mtp_index *index, size_t key);

#endif
