#include "heap/block.h"

bool mtp_block_publish_short(struct mtp_map *map, struct mtp_meta *meta, struct mtp_span *span)
{
    struct mtp_roster *extras = &mtp_map_leaf(map, span->base)->extras[mtp_page_index(span->base)];
    if (!mtp_map_add_extra(extras, meta, span))
        return false;
    store_release(&span->count, 1);
    return true;
}

void mtp_block_republish(struct mtp_map *map, struct mtp_span *span, size_t size)
{
    atomic_raise(&map->longest_block, size);
    store_release(&span->size_class, MTP_NO_CLASS);
    store_release(&span->block_size, size);
}

static void enter_pages(struct mtp_map *map, struct mtp_range range, struct mtp_span *span,
                        unsigned size_class)
{
    for (uintptr_t page = range.start; page < range.end; page += MTP_PAGE) {
        struct mtp_leaf *leaf = mtp_map_leaf(map, page);
        store_relaxed(&leaf->classes[mtp_page_index(page)], (uint8_t)size_class);
        store_release(&leaf->spans[mtp_page_index(page)], span);
    }
}

void mtp_slab_publish(struct mtp_map *map, struct mtp_span *span, unsigned size_class,
                      uint32_t count, mtp_state *states, void *slab)
{
    mtp_span_describe(span, mtp_class_size(size_class), size_class, states, slab);
    store_release(&span->count, count);
    enter_pages(map, mtp_span_range(span), span, size_class);
}

void mtp_slab_unpublish(struct mtp_map *map, struct mtp_span *span)
{
    mtp_span_retract(span);
    enter_pages(map, mtp_span_range(span), NULL, MTP_NO_CLASS);
}

bool mtp_span_view(struct mtp_span *span, struct mtp_block *block)
{
    block->span = span;
    block->index = 0;
    block->generation = load_acquire(&span->generation);
    block->count = load_acquire(&span->count);
    block->address = load_acquire(&span->address);
    block->size = load_acquire(&span->block_size);
    block->size_class = load_acquire(&span->size_class);
    block->state = load_acquire(&span->states);
    block->chunk = load_acquire(&span->chunk);
    block->slab = mtp_class_is_small(block->size_class) ? load_acquire(&span->detail) : NULL;
    mtp_race_point();
    return block->count && mtp_block_is_current(block);
}

enum finding {
    NOTHING_YET,
    ENDS_BELOW, /* a block lies wholly below the address, so none further down reaches it */
    FOUND
};

static enum finding examine(mtp_map_entry *entry, uintptr_t page, uintptr_t address,
                            struct mtp_block *block)
{
    struct mtp_span *span = load_acquire(entry);
    if (!span || !mtp_span_view(span, block) || block->address > address)
        return NOTHING_YET;
    size_t offset = address - block->address;
    size_t extent = block->size * block->count;
    /* The descriptor may have moved on to a lower page since the entry was read. */
    if (offset >= extent)
        return block->address + extent > page ? ENDS_BELOW : NOTHING_YET;
    if (block->slab) {
        block->index = (uint32_t)offset / (uint32_t)block->size;
        block->address += block->index * block->size;
        if (block->state)
            block->state += block->index;
    }
    return FOUND;
}

static enum finding examine_page(struct mtp_leaf *leaf, uintptr_t page, uintptr_t address,
                                 struct mtp_block *block)
{
    enum finding best = examine(&leaf->spans[mtp_page_index(page)], page, address, block);
    if (best == FOUND)
        return FOUND;
    for (struct mtp_link *link = mtp_roster_first(&leaf->extras[mtp_page_index(page)]); link;
         link = link->next) {
        struct mtp_map_extras *extras = container_of(link, struct mtp_map_extras, link);
        for (size_t i = 0; i < countof(extras->spans); i++) {
            enum finding finding = examine(&extras->spans[i], page, address, block);
            if (finding == FOUND)
                return FOUND;
            if (finding == ENDS_BELOW)
                best = finding;
        }
    }
    return best;
}

bool mtp_block_find(struct mtp_map *map, uintptr_t address, struct mtp_block *block)
{
    uintptr_t lowest = subtract_or_zero(address, load_relaxed(&map->longest_block));
    for (uintptr_t page = align_down(address, MTP_PAGE);; page -= MTP_PAGE) {
        struct mtp_leaf *leaf = mtp_map_leaf(map, page);
        if (!leaf)
            return false;
        enum finding finding = examine_page(leaf, page, address, block);
        if (finding != NOTHING_YET || page <= lowest)
            return finding == FOUND;
    }
}
