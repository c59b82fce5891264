/* The treaps in an index's buckets, and the searches that are not on a fast path. */
#include "arena/index.h"

static size_t bucket_count(unsigned row_bits)
{
    return (size_t)MTP_ROWS << row_bits;
}

size_t mtp_index_table_size(unsigned row_bits)
{
    return bucket_count(row_bits) * sizeof(struct mtp_extent *) +
           align_up(bucket_count(row_bits), 64) / 8;
}

void mtp_index_init(struct mtp_index *index, unsigned row_bits, void *table)
{
    MTP_ASSERT(row_bits <= MTP_MOST_ROW_BITS);
    *index = (struct mtp_index){.row_bits = row_bits, .last_bucket = bucket_count(row_bits) - 1};
    index->buckets = table;
    index->occupied = (uint64_t *)(index->buckets + bucket_count(row_bits));
}

/* ---- Treaps ---- */

/* A treap is a search tree that is also a max-heap by priority. Hashing the address of the slot
 * gives priorities that are as good as random, so the expected depth is logarithmic. */
static inline uint64_t priority_of(const struct mtp_extent *node)
{
    uint64_t mixed = (uintptr_t)node * UINT64_C(0x9e3779b97f4a7c15);
    return (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

/* Returns the side of `node` on which `extent` belongs. */
static inline enum mtp_side side_for(const struct mtp_extent *node, const struct mtp_extent *extent)
{
    return mtp_extent_precedes(node, extent->key, mtp_extent_start(extent)) ? MTP_HIGH : MTP_LOW;
}

void mtp_treap_insert(struct mtp_extent **root, struct mtp_extent *extent)
{
    uint64_t priority = priority_of(extent);
    struct mtp_extent **link = root;
    while (*link && priority_of(*link) > priority)
        link = &(*link)->child[side_for(*link, extent)];

    /* Split the displaced subtree into the nodes before and after the extent, which become its two
     * children. `ends` has the link at which each of those trees continues. */
    struct mtp_extent **ends[2] = {&extent->child[MTP_LOW], &extent->child[MTP_HIGH]};
    for (struct mtp_extent *node = *link; node;) {
        enum mtp_side side = side_for(node, extent);
        *ends[!side] = node;
        ends[!side] = &node->child[side];
        node = node->child[side];
    }
    *ends[MTP_LOW] = *ends[MTP_HIGH] = NULL;
    *link = extent;
}

void mtp_treap_remove(struct mtp_extent **root, struct mtp_extent *extent)
{
    struct mtp_extent **link = root;
    while (*link != extent) {
        MTP_ASSERT(*link);
        link = &(*link)->child[side_for(*link, extent)];
    }

    /* Merge the extent's two subtrees, taking the root with the higher priority at each step. */
    struct mtp_extent *trees[2] = {extent->child[MTP_LOW], extent->child[MTP_HIGH]};
    while (trees[MTP_LOW] && trees[MTP_HIGH]) {
        bool side = priority_of(trees[MTP_HIGH]) > priority_of(trees[MTP_LOW]);
        *link = trees[side];
        link = &trees[side]->child[!side];
        trees[side] = *link;
    }
    *link = trees[MTP_LOW] ? trees[MTP_LOW] : trees[MTP_HIGH];
}

/* ---- Searching ---- */

static uint64_t bits_below(uint64_t bits, size_t position)
{
    return bits & ~(UINT64_MAX << position);
}

static struct mtp_extent *last_in(struct mtp_extent *node)
{
    while (node && node->child[MTP_HIGH])
        node = node->child[MTP_HIGH];
    return node;
}

/* Returns the last extent of the last non-empty bucket before `bucket`, or NULL. */
static struct mtp_extent *last_before_bucket(const struct mtp_index *index, size_t bucket)
{
    size_t word = bucket / 64;
    uint64_t buckets = bits_below(index->occupied[word], bucket % 64);
    if (!buckets) {
        size_t summary_word = word / 64;
        uint64_t words = bits_below(index->summary[summary_word], word % 64);
        while (!words) {
            if (!summary_word)
                return NULL;
            words = index->summary[--summary_word];
        }
        word = summary_word * 64 + highest_bit(words);
        buckets = index->occupied[word];
    }
    return last_in(index->buckets[word * 64 + highest_bit(buckets)]);
}

struct mtp_extent *mtp_index_smallest(const struct mtp_index *index, size_t least_key)
{
    return index ? mtp_index_from(index, least_key, 0) : NULL;
}

struct mtp_extent *mtp_index_largest(const struct mtp_index *index)
{
    if (!index)
        return NULL;
    struct mtp_extent *last = last_in(index->buckets[index->last_bucket]);
    return last ? last : last_before_bucket(index, index->last_bucket);
}

struct mtp_extent *mtp_index_next(const struct mtp_extent *extent)
{
    return mtp_index_from(extent->index, extent->key, mtp_extent_start(extent) + 1);
}

struct mtp_extent *mtp_index_previous(const struct mtp_extent *extent)
{
    size_t bucket = extent->bucket;
    struct mtp_extent *found = NULL;
    for (struct mtp_extent *node = extent->index->buckets[bucket]; node;) {
        enum mtp_side side = side_for(node, extent);
        found = side == MTP_HIGH ? node : found;
        node = node->child[side];
    }
    return found ? found : last_before_bucket(extent->index, bucket);
}

bool mtp_index_may_reach(const struct mtp_index *index, size_t key)
{
    size_t bucket = mtp_index_bucket(index, key);
    size_t word = bucket / 64;
    uint64_t above = __atomic_load_n(&index->occupied[word], __ATOMIC_RELAXED) >> bucket % 64;
    for (size_t summary_word = word / 64; summary_word <= index->last_bucket / 64 / 64;
         summary_word++)
        above |= __atomic_load_n(&index->summary[summary_word], __ATOMIC_RELAXED) &
                 (summary_word == word / 64 ? (UINT64_MAX - 1) << word % 64 : UINT64_MAX);
    return above != 0;
}
