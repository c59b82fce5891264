/* The address map: from any 64-bit address to what the pool keeps in its 32 KiB page.
 *
 *   63          40 39      32 31        15 14        0
 *   |             | root slot |    page    |  offset  |
 *   '------- leaf key --------'
 *
 * A root slot starts a chain of leaves, nearly always of one. Leaves are never freed while the
 * pool lives, so readers need no read-side section. The heap decides what the entries mean.
 *
 * free() needs only the class of a page, and the processor waits for it. So the pool of malloc
 * also has a *window*: a flat copy of the classes for the addresses where the kernel is likely to
 * map its memory, which takes one load in place of two. It has no class for a page that has
 * been purged, where free() must look more closely. */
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
    /* A leaf is counted as metadata in sections of this many pages, as chunks reach them. */
    MTP_SECTION_PAGES = 512,
    /* Above the pages are coarser levels, each with cells 16 times as large as the last. */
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

struct mtp_leaf {
    struct mtp_leaf_header header;
    _Atomic bool counted[MTP_LEAF_PAGES / MTP_SECTION_PAGES];
    _Atomic uint8_t classes[MTP_LEAF_PAGES];
    mtp_map_entry spans[MTP_LEAF_PAGES];
    struct mtp_append_list extras[MTP_LEAF_PAGES];
    mtp_map_entry coarse[2 << (MTP_LEAF_BITS - MTP_FIRST_COARSE_BITS)];
};

struct mtp_map {
    _Atomic(struct mtp_leaf_header *) root[MTP_ROOT_SLOTS];
    uint16_t block_sizes[MTP_LAST_SMALL_CLASS + 1];
    uint64_t reciprocals[MTP_LAST_SMALL_CLASS + 1]; /* ceil(2^64 / size), or 1 for no class */
    _Atomic uint8_t *flat_table;
    size_t first_in_flat_table;   /* a page's number */
    size_t flat_table_pages;      /* 0 for none */
    _Atomic size_t longest_block; /* ever entered: bounds a search from an interior address */
    struct mtp_stack spare_leaves;
    struct mtp_sharded_counter
        handed_out; /* bytes of blocks that are live, or in a cache or a shard's depot */
};

void mtp_map_init(struct mtp_map *map);

/* Before any other call. A map that cannot have one is only slower. */
void mtp_map_create_flat_table(struct mtp_map *map, struct mtp_meta *meta);

/* Whether the window has an address, and where. */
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

/* Makes the leaves for a range of addresses. False for lack of metadata, which cannot happen with
 * `spares`. That may be NULL. */
bool mtp_map_cover(struct mtp_map *map, struct mtp_meta *meta, uintptr_t start, uintptr_t end,
                   struct mtp_link **spares);
/* Sets aside enough leaves to cover `size` bytes at any address. False for lack of metadata. */
bool mtp_map_take_spares(struct mtp_map *map, struct mtp_meta *meta, size_t size,
                         struct mtp_link **spares);
void mtp_map_return_spares(struct mtp_map *map, struct mtp_link **spares);

/* For a range with no block in it, that is still the pool's: returns the memory behind its whole
 * sections. A reader finds the same zeroes there as before. */
void mtp_map_uncover(struct mtp_map *map, struct mtp_meta *meta, uintptr_t start, uintptr_t end);

static inline size_t mtp_page_index(uintptr_t address)
{
    return (uint32_t)address >> MTP_PAGE_BITS;
}

/* Looks at the head of the chain alone, for the fast paths. */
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

/* NULL where no chunk has ever been. */
static inline struct mtp_leaf *mtp_map_leaf(struct mtp_map *map, uintptr_t address)
{
    struct mtp_leaf *leaf;
    return likely(mtp_map_first_leaf(map, address, &leaf)) ? leaf
                                                           : mtp_map_search_chain(map, address);
}

/* The cell for an address, among those of 2^bits bytes. */
static inline mtp_map_entry *mtp_coarse_entry(struct mtp_leaf *leaf, uintptr_t address,
                                              unsigned bits)
{
    return &leaf->coarse[(UINT64_C(1) << MTP_LEAF_BITS | (uint32_t)address) >> bits];
}

#endif
