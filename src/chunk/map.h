/* The address map, a radix table that leads from any 64-bit address to the pool's records for its
 * 32 KiB page.
 *
 *   63          40 39      32 31        15 14        0
 *   |             | root slot |    page    |  offset  |
 *   '------- leaf key --------'
 *
 * A root slot points to a chain of leaves, which nearly always has just one leaf. Leaves are not
 * freed while the pool lives, so readers need no lock or RCU. The heap defines what the entries
 * mean.
 *
 * free() needs only the size class of a page, and the latency of that lookup is on its critical
 * path. The drop-in malloc's pool therefore also has a *flat table*: a copy of the classes for the
 * addresses where the kernel is likely to map its memory, which takes one load instead of two. The
 * flat table has no class for a page that has been purged, so that free() takes a slower path
 * there. */
#ifndef MTP_CHUNK_MAP_H
#define MTP_CHUNK_MAP_H

#include "base/meta.h"
#include "base/sharded_counter.h"
#include "base/slots.h"

enum {
    MTP_PAGE_BITS = MTP_MAX_SMALL_BITS,
    MTP_PAGE = 1 << MTP_PAGE_BITS,
    MTP_LEAF_BITS = 32,
    MTP_LEAF_PAGES = 1 << (MTP_LEAF_BITS - MTP_PAGE_BITS),
    MTP_ROOT_SLOTS = 256,
    /* A leaf's memory is counted as metadata in sections of this many pages, when a chunk first
     * covers each section. */
    MTP_SECTION_PAGES = 512,
    /* Long blocks are also entered in coarser levels, each with cells 16 times as large as the
     * level before. */
    MTP_LEVEL_BITS = 4,
    MTP_FIRST_COARSE_BITS = MTP_PAGE_BITS + MTP_LEVEL_BITS,
    MTP_LAST_COARSE_BITS = MTP_LEAF_BITS - 1,
    MTP_FLAT_TABLE_PAGES = 1 << 21 /* 64 GiB */
};

struct mtp_span;
typedef _Atomic(struct mtp_span *) mtp_map_entry;

struct mtp_leaf_header {
    uintptr_t key;
    struct mtp_leaf_header *next;
};

/* The entries for 4 GiB of addresses. A leaf is a sparse mapping, so only the parts in use take
 * memory. */
struct mtp_leaf {
    struct mtp_leaf_header header;
    _Atomic bool counted[MTP_LEAF_PAGES / MTP_SECTION_PAGES]; /* for each section */
    _Atomic uint8_t classes[MTP_LEAF_PAGES];
    mtp_map_entry spans[MTP_LEAF_PAGES];
    struct mtp_append_list extras[MTP_LEAF_PAGES]; /* short blocks' spans, as in base/slots.h */
    mtp_map_entry coarse[2 << (MTP_LEAF_BITS - MTP_FIRST_COARSE_BITS)];
};

struct mtp_map {
    _Atomic(struct mtp_leaf_header *) root[MTP_ROOT_SLOTS];
    uint16_t block_sizes[MTP_LAST_SMALL_CLASS + 1];
    uint64_t reciprocals[MTP_LAST_SMALL_CLASS + 1]; /* ceil(2^64 / size), or 1 for no class */
    _Atomic uint8_t *flat_table;
    size_t first_in_flat_table; /* the number of its first page */
    size_t flat_table_pages;    /* 0 if there is no flat table */
    /* The longest block ever entered. It bounds the backward search from an interior address. */
    _Atomic size_t longest_block;
    struct mtp_stack spare_leaves;
    /* The bytes of the blocks that are live, in a thread's cache or in a shard's depot. */
    struct mtp_sharded_counter handed_out;
};

void mtp_map_init(struct mtp_map *map);

/* Adds the flat table, before the map has any entries. If that fails, the map still works, only
 * more slowly. */
void mtp_map_create_flat_table(struct mtp_map *map, struct mtp_meta *meta);

/* Returns whether the flat table covers `address`, and gives its index there. */
MTP_ALWAYS_INLINE bool mtp_map_flat_table_has(const struct mtp_map *map, uintptr_t address,
                                              size_t *index)
{
    *index = (address >> MTP_PAGE_BITS) - map->first_in_flat_table;
    return *index < map->flat_table_pages;
}

static inline void mtp_map_set_flat_class(struct mtp_map *map, uintptr_t address,
                                          unsigned size_class)
{
    size_t index;
    if (mtp_map_flat_table_has(map, address, &index))
        store_relaxed(&map->flat_table[index], (uint8_t)size_class);
}

/* Creates the leaves for a range of addresses, taking them from `spares` unless that is NULL.
 * Returns false for lack of metadata, which cannot happen with enough spares. */
bool mtp_map_cover(struct mtp_map *map, struct mtp_meta *meta, uintptr_t start, uintptr_t end,
                   struct mtp_link **spares);
/* Sets aside enough leaves to cover `size` bytes at any address. Returns false for lack of
 * metadata. */
bool mtp_map_take_spares(struct mtp_map *map, struct mtp_meta *meta, size_t size,
                         struct mtp_link **spares);
void mtp_map_return_spares(struct mtp_map *map, struct mtp_link **spares);

/* Releases the map's memory for the whole sections in a range. The range must contain no block, and
 * must still belong to the pool. Its entries are zero before and after, so concurrent readers see
 * no change. */
void mtp_map_uncover(struct mtp_map *map, struct mtp_meta *meta, uintptr_t start, uintptr_t end);

static inline size_t mtp_page_index(uintptr_t address)
{
    return (uint32_t)address >> MTP_PAGE_BITS;
}

/* The lookup for fast paths. It checks only the first leaf of the chain, and returns whether that
 * leaf covers `address`. */
MTP_ALWAYS_INLINE bool mtp_map_first_leaf(struct mtp_map *map, uintptr_t address,
                                          struct mtp_leaf **leaf)
{
    uintptr_t key = address >> MTP_LEAF_BITS;
    /* Pairs with the compare-and-swap in make_leaf(). */
    struct mtp_leaf_header *header = load_acquire(&map->root[key % MTP_ROOT_SLOTS]);
    *leaf = (struct mtp_leaf *)header;
    return header->key == key;
}

struct mtp_leaf *mtp_map_search_chain(struct mtp_map *map, uintptr_t address);

/* Returns the leaf that covers `address`, or NULL if no chunk has ever been there. */
static inline struct mtp_leaf *mtp_map_leaf(struct mtp_map *map, uintptr_t address)
{
    struct mtp_leaf *leaf;
    return likely(mtp_map_first_leaf(map, address, &leaf)) ? leaf
                                                           : mtp_map_search_chain(map, address);
}

/* Returns the entry for `address` in the level whose cells have 2^bits bytes. The levels share one
 * array, laid out like a binary heap. */
static inline mtp_map_entry *mtp_coarse_entry(struct mtp_leaf *leaf, uintptr_t address,
                                              unsigned bits)
{
    return &leaf->coarse[(UINT64_C(1) << MTP_LEAF_BITS | (uint32_t)address) >> bits];
}

#endif
