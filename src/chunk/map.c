#include "chunk/map.h"

/* Ends every chain, so that a lookup needs no test for NULL. No address has its key. */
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

static struct mtp_leaf *find_in_chain(struct mtp_leaf_header *header, uintptr_t key)
{
    while (header && header->key != key)
        header = header->next;
    return (struct mtp_leaf *)header;
}

struct mtp_leaf *mtp_map_search_chain(struct mtp_map *map, uintptr_t address)
{
    uintptr_t key = address >> MTP_LEAF_BITS;
    return find_in_chain(load_acquire(&map->root[key % MTP_ROOT_SLOTS]), key);
}

static struct mtp_leaf *make_leaf(struct mtp_map *map, struct mtp_meta *meta, uintptr_t key)
{
    _Atomic(struct mtp_leaf_header *) *slot = &map->root[key % MTP_ROOT_SLOTS];
    struct mtp_leaf_header *first = load_acquire(slot);
    struct mtp_leaf *fresh = NULL;
    for (;;) {
        /* A leaf that loses the race stays unused, and costs only address space. */
        struct mtp_leaf *leaf = find_in_chain(first, key);
        if (leaf)
            return leaf;
        if (!fresh && !(fresh = mtp_meta_alloc_sparse(meta, sizeof *fresh)))
            return NULL;
        fresh->header = (struct mtp_leaf_header){.key = key, .next = first};
        mtp_race_point();
        if (compare_swap(slot, &first, &fresh->header))
            return fresh;
    }
}

bool mtp_map_cover(struct mtp_map *map, struct mtp_meta *meta, uintptr_t start, uintptr_t end)
{
    const size_t section_size = (size_t)MTP_SECTION_PAGES * MTP_PAGE;
    for (size_t section = start / section_size; section <= (end - 1) / section_size; section++) {
        uintptr_t address = section * section_size;
        struct mtp_leaf *leaf = make_leaf(map, meta, address >> MTP_LEAF_BITS);
        if (!leaf)
            return false;
        _Atomic bool *counted = &leaf->counted[mtp_page_index(address) / MTP_SECTION_PAGES];
        if (!load_relaxed(counted) && !atomic_exchange(counted, true))
            add_relaxed(&meta->bytes,
                        MTP_SECTION_PAGES * (sizeof *leaf->classes + sizeof *leaf->spans));
    }
    return true;
}

static bool replace_extra(struct mtp_inbox *extras, struct mtp_span *old, struct mtp_span *new)
{
    for (struct mtp_link *link = mtp_inbox_peek(extras); link; link = link->next) {
        struct mtp_map_extras *node = container_of(link, struct mtp_map_extras, link);
        for (size_t i = 0; i < countof(node->spans); i++) {
            struct mtp_span *seen = load_relaxed(&node->spans[i]);
            if (seen == old && compare_swap(&node->spans[i], &seen, new))
                return true;
        }
    }
    return false;
}

bool mtp_map_add_extra(struct mtp_inbox *extras, struct mtp_meta *meta, struct mtp_span *span)
{
    if (replace_extra(extras, NULL, span))
        return true;
    struct mtp_map_extras *node = mtp_meta_alloc(meta, sizeof *node);
    if (!node)
        return false;
    store_relaxed(&node->spans[0], span);
    mtp_inbox_push(extras, &node->link);
    return true;
}

void mtp_map_remove_extra(struct mtp_inbox *extras, struct mtp_span *span)
{
    replace_extra(extras, span, NULL);
}
