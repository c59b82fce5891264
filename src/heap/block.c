/* Publishing slabs and short blocks, and searching the address map: see block.h. */
#include "heap/block.h"

bool mtp_block_publish_short(struct mtp_map *map, struct mtp_meta *meta, struct mtp_span *span)
{
    struct mtp_append_list *extras =
        &mtp_map_leaf(map, span->base)->extras[mtp_page_index(span->base)];
    if (!mtp_slots_add(extras, meta, span))
        return false;
    store_release(&span->count, 1); /* pairs with the load in mtp_span_view() */
    mtp_counter_add(&map->handed_out, mtp_counter_shard_for(span), span->size);
    return true;
}

void mtp_block_republish(struct mtp_map *map, struct mtp_span *span, size_t size)
{
    struct mtp_leaf *leaf = mtp_map_leaf(map, span->base);
    size_t old_size = load_relaxed(&span->block_size);
    /* The old coarse entry stays, for searches in progress. They validate it like any other. */
    mtp_block_enter_coarsely(map, leaf, span->base, size, span);
    if (size > old_size)
        mtp_counter_add(&map->handed_out, mtp_counter_shard_for(span), size - old_size);
    else
        mtp_counter_subtract(&map->handed_out, mtp_counter_shard_for(span), old_size - size);
    /* These pair with the loads in mtp_span_view(). */
    store_release(&span->size_class, MTP_NO_CLASS);
    store_release(&span->block_size, size);
}

static void enter_pages(struct mtp_map *map, struct mtp_range range, struct mtp_span *span,
                        unsigned size_class)
{
    for (uintptr_t page = range.start; page < range.end; page += MTP_PAGE) {
        struct mtp_leaf *leaf = mtp_map_leaf(map, page);
        mtp_map_set_flat_class(map, page, size_class);
        store_relaxed(&leaf->classes[mtp_page_index(page)], (uint8_t)size_class);
        /* Pairs with the loads in mtp_hit_span() and examine_page(). */
        store_release(&leaf->spans[mtp_page_index(page)], span);
    }
}

void mtp_slab_publish(struct mtp_map *map, struct mtp_span *span, unsigned size_class,
                      uint32_t count, mtp_state *states, void *slab)
{
    mtp_span_describe(span, mtp_class_size(size_class), size_class, states, slab);
    store_release(&span->count, count); /* pairs with the load in mtp_span_view() */
    enter_pages(map, mtp_span_range(span), span, size_class);
}

void mtp_slab_unpublish(struct mtp_map *map, struct mtp_span *span)
{
    mtp_span_retract(span);
    enter_pages(map, mtp_span_range(span), NULL, MTP_NO_CLASS);
}

/* The loads pair with the stores in mtp_span_describe(), mtp_span_retract() and mtp_span_begin().
 * Because each acquires, the final check of the generation comes after them all. */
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
    block->chunk = __atomic_load_n(&span->chunk, __ATOMIC_ACQUIRE);
    block->slab = mtp_class_is_small(block->size_class) ? load_acquire(&span->detail) : NULL;
    mtp_race_point();
    return block->count && mtp_block_is_current(block);
}

enum finding {
    KEEP_LOOKING,
    ENDS_BELOW, /* a block lies wholly below the address, so none further down reaches it */
    FOUND
};

/* Tests whether `span`, which may be NULL, contains `address`. It was found in the page or cell
 * that starts at `page`. */
static enum finding examine(struct mtp_span *span, uintptr_t page, uintptr_t address,
                            struct mtp_block *block)
{
    if (!span || !mtp_span_view(span, block) || block->address > address)
        return KEEP_LOOKING;
    size_t offset = address - block->address;
    size_t extent = block->size * block->count;
    /* Since the entry was read, the descriptor may have been reused for a block in a lower page.
     * Such a block says nothing about this page, so it must not end the search. */
    if (offset >= extent)
        return block->address + extent > page ? ENDS_BELOW : KEEP_LOOKING;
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
    enum finding best =
        examine(load_acquire(&leaf->spans[mtp_page_index(page)]), page, address, block);
    if (best == FOUND)
        return FOUND;
    struct mtp_slots_cursor cursor = mtp_slots_begin(&leaf->extras[mtp_page_index(page)]);
    for (struct mtp_span *span; (span = mtp_slots_next(&cursor));) {
        enum finding finding = examine(span, page, address, block);
        if (finding == FOUND)
            return FOUND;
        if (finding == ENDS_BELOW)
            best = finding;
    }
    return best;
}

/* Searches one level of the map, whose cells have 2^bits bytes, from `address` back over `reach`
 * bytes. */
static enum finding examine_level(struct mtp_map *map, unsigned bits, size_t reach,
                                  uintptr_t address, struct mtp_block *block)
{
    uintptr_t lowest = subtract_or_zero(address, reach);
    for (uintptr_t cell = address >> bits << bits;; cell -= (size_t)1 << bits) {
        struct mtp_leaf *leaf = mtp_map_leaf(map, cell);
        /* The map covers every address of a block, so no block extends across a missing leaf. */
        if (!leaf)
            return KEEP_LOOKING;
        enum finding finding =
            bits == MTP_PAGE_BITS
                ? examine_page(leaf, cell, address, block)
                : examine(load_acquire(mtp_coarse_entry(leaf, cell, bits)), cell, address, block);
        /* Only the level of pages lists every block. A block of a coarser level may start after the
         * one that was found here, so the search goes on at the next level. */
        if (finding == ENDS_BELOW && bits != MTP_PAGE_BITS)
            return KEEP_LOOKING;
        if (finding != KEEP_LOOKING || cell <= lowest)
            return finding;
    }
}

bool mtp_block_find(struct mtp_map *map, uintptr_t address, struct mtp_block *block)
{
    enum finding finding = KEEP_LOOKING;
    for (unsigned bits = MTP_PAGE_BITS; finding == KEEP_LOOKING && bits <= MTP_LAST_COARSE_BITS;
         bits += MTP_LEVEL_BITS) {
        size_t reach = bits < MTP_LAST_COARSE_BITS ? (size_t)1 << (bits + MTP_LEVEL_BITS)
                                                   : load_relaxed(&map->longest_block);
        finding = examine_level(map, bits, reach, address, block);
    }
    return finding == FOUND;
}

struct mtp_span *mtp_span_next_in_map(struct mtp_map *map, uintptr_t address, size_t reach)
{
    struct mtp_span *span = NULL;
    struct mtp_leaf *leaf;
    for (size_t offset = 0; !span && offset < reach && (leaf = mtp_map_leaf(map, address + offset));
         offset += MTP_PAGE)
        span = load_relaxed(&leaf->spans[mtp_page_index(address + offset)]);
    return span;
}
