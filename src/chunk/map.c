#include "chunk/map.h"

#include "base/assert.h"
#include "base/os.h"

enum {
    SECTION_SIZE = MTP_SECTION_PAGES * MTP_PAGE,
    SECTION_METADATA = MTP_SECTION_PAGES * (sizeof(uint8_t) + sizeof(mtp_map_entry))
};

/* The sentinel at the end of every chain, which saves lookups a test for NULL. No address has its
 * key. */
static struct mtp_leaf_header end_of_chain = {.key = UINTPTR_MAX};

void mtp_map_init(struct mtp_map *map)
{
    map->reciprocals[MTP_NO_CLASS] = 1;
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++) {
        map->block_sizes[size_class] = (uint16_t)mtp_class_size(size_class);
        map->reciprocals[size_class] = UINT64_MAX / mtp_class_size(size_class) + 1;
    }
    for (size_t slot = 0; slot < MTP_ROOT_SLOTS; slot++)
        store_relaxed(&map->root[slot], &end_of_chain);
}

/* Linux places new mappings below earlier ones. The table therefore covers mostly the addresses
 * below its own, which has only just been mapped. */
void mtp_map_create_flat_table(struct mtp_map *map, struct mtp_meta *meta)
{
    if (mtp_os_mappings_come_locked() ||
        !(map->flat_table = mtp_meta_alloc_sparse(meta, MTP_FLAT_TABLE_PAGES)))
        return;
    map->first_in_flat_table = subtract_or_zero((uintptr_t)map->flat_table >> MTP_PAGE_BITS,
                                                MTP_FLAT_TABLE_PAGES - MTP_LEAF_PAGES);
    map->flat_table_pages = MTP_FLAT_TABLE_PAGES;
}

static struct mtp_leaf *find_in_chain(struct mtp_leaf_header *header, uintptr_t key)
{
    while (header && header->key != key)
        header = header->next;
    return (struct mtp_leaf *)header;
}

struct mtp_leaf *mtp_map_search_chain(struct mtp_map *map, uintptr_t address)
{
    uintptr_t key = address >> MTP_LEAF_BITS;
    /* Pairs with the compare-and-swap in make_leaf(). */
    return find_in_chain(load_acquire(&map->root[key % MTP_ROOT_SLOTS]), key);
}

/* Takes a leaf from `spares`, or allocates it if `spares` is NULL. A spare leaf is zeroed, apart
 * from the link in its header. */
static struct mtp_leaf *new_leaf(struct mtp_meta *meta, struct mtp_link **spares)
{
    return spares ? (struct mtp_leaf *)mtp_list_pop(spares)
                  : mtp_meta_alloc_sparse(meta, sizeof(struct mtp_leaf));
}

bool mtp_map_take_spares(struct mtp_map *map, struct mtp_meta *meta, size_t size,
                         struct mtp_link **spares)
{
    *spares = NULL;
    for (size_t count = (size >> MTP_LEAF_BITS) + 2; count; count--) {
        struct mtp_link *leaf = mtp_stack_pop(&map->spare_leaves);
        if (!leaf && !(leaf = (struct mtp_link *)new_leaf(meta, NULL))) {
            mtp_map_return_spares(map, spares);
            return false;
        }
        mtp_list_push(spares, leaf);
    }
    return true;
}

void mtp_map_return_spares(struct mtp_map *map, struct mtp_link **spares)
{
    for (struct mtp_link *leaf; (leaf = mtp_list_pop(spares));)
        mtp_stack_push(&map->spare_leaves, leaf);
}

static struct mtp_leaf *make_leaf(struct mtp_map *map, struct mtp_meta *meta, uintptr_t key,
                                  struct mtp_link **spares)
{
    _Atomic(struct mtp_leaf_header *) *slot = &map->root[key % MTP_ROOT_SLOTS];
    struct mtp_leaf_header *first = load_acquire(slot); /* pairs with the swap below */
    struct mtp_leaf *fresh = NULL;
    for (;;) {
        /* If another thread has added the leaf first, `fresh` is never used. It is untouched, so it
         * costs little but address space. */
        struct mtp_leaf *leaf = find_in_chain(first, key);
        if (leaf)
            return leaf;
        if (!fresh && !(fresh = new_leaf(meta, spares)))
            return NULL;
        fresh->header = (struct mtp_leaf_header){.key = key, .next = first};
        mtp_race_point();
        if (compare_swap(slot, &first, &fresh->header))
            return fresh;
    }
}

static _Atomic bool *counted_flag(struct mtp_leaf *leaf, uintptr_t address)
{
    return &leaf->counted[mtp_page_index(address) / MTP_SECTION_PAGES];
}

bool mtp_map_cover(struct mtp_map *map, struct mtp_meta *meta, uintptr_t start, uintptr_t end,
                   struct mtp_link **spares)
{
    MTP_ASSERT(start < end);
    for (size_t section = start / SECTION_SIZE; section <= (end - 1) / SECTION_SIZE; section++) {
        uintptr_t address = section * SECTION_SIZE;
        struct mtp_leaf *leaf = make_leaf(map, meta, address >> MTP_LEAF_BITS, spares);
        if (!leaf)
            return false;
        _Atomic bool *counted = counted_flag(leaf, address);
        if (!load_relaxed(counted) && !atomic_exchange(counted, true))
            add_relaxed(&meta->bytes, SECTION_METADATA);
    }
    return true;
}

void mtp_map_uncover(struct mtp_map *map, struct mtp_meta *meta, uintptr_t start, uintptr_t end)
{
    const size_t leaf_size = (size_t)1 << MTP_LEAF_BITS;
    size_t left = align_down(subtract_or_zero(end - start, -start % SECTION_SIZE), SECTION_SIZE);
    for (uintptr_t address = align_up(start, SECTION_SIZE); left;) {
        size_t size = min_size(left, leaf_size - address % leaf_size);
        struct mtp_leaf *leaf = mtp_map_leaf(map, address);
        size_t sections = 0;
        for (size_t offset = 0; leaf && offset < size; offset += SECTION_SIZE)
            sections += atomic_exchange(counted_flag(leaf, address + offset), false);
        if (sections) {
            size_t page = mtp_page_index(address);
            mtp_os_discard_zeroes(&leaf->classes[page], size / MTP_PAGE * sizeof *leaf->classes);
            mtp_os_discard_zeroes(&leaf->spans[page], size / MTP_PAGE * sizeof *leaf->spans);
            sub_relaxed(&meta->bytes, sections * SECTION_METADATA);
        }
        address += size;
        left -= size;
    }
}
