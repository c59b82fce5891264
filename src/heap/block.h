/* Publishing taken spans in the address map, and finding the block at an address without a lock.
 *
 * A slab is aligned to the map's pages, and is entered in each of them. A large block is entered
 * only in the page where it starts. If it reaches the end of that page, as only one block can, it
 * is the page's span. Otherwise it is smaller than a page, and goes in the page's list of extras.
 *
 * From an address inside a long block, that entry may be far back. So a block is also entered in
 * the coarsest level of the map whose cells are no larger than the block. Only one such block can
 * start in a cell, and a search looks back 16 cells at each level but the last. Coarse entries are
 * never cleared, because a search checks what the descriptor says now.
 *
 * A descriptor may be reused while a reader is copying it. Descriptors stay mapped, and
 * unpublishing a span increments its generation before any published field is reused. So a copy is
 * consistent if `count` is not 0, and the generation is the same before and after. */
#ifndef MTP_HEAP_BLOCK_H
#define MTP_HEAP_BLOCK_H

#include "chunk/map.h"
#include "heap/span.h"

/* Returns the shard of `handed_out` that counts a span. There is one for each arena, so threads
 * share a shard only if they already share an arena. */
static inline size_t mtp_counter_shard_for(const struct mtp_span *span)
{
    return mtp_span_arena_number(span);
}

/* A consistent copy of what a span had published, narrowed to one of its blocks. */
struct mtp_block {
    struct mtp_span *span;
    uintptr_t address;
    size_t size;
    mtp_state *state; /* NULL in a slab that keeps none */
    void *slab;       /* NULL for a large block */
    struct mtp_chunk *chunk;
    unsigned size_class;
    uint32_t index;
    uint32_t count;
    uint32_t generation;
};

/* Returns whether `address` is the start of one of a span's blocks, and sets `index` to its number.
 * `reciprocal` is the map's multiplier for the class of the address's page. One multiplication does
 * the division: the high half of the product is the quotient, and the low half is below the
 * multiplier only if there is no remainder.
 *
 * A slab cannot change while it has a live block. In any other page, the span may belong to a
 * neighbouring block, and be reused during this call. There the multiplier is 1, so only the span's
 * exact address is accepted. */
MTP_ALWAYS_INLINE bool mtp_block_index(const struct mtp_span *span, uint64_t reciprocal,
                                       uintptr_t address, size_t *index)
{
    unsigned __int128 product =
        (unsigned __int128)(address - load_relaxed(&span->address)) * reciprocal;
    *index = (size_t)(product >> 64);
    return likely((uint64_t)product < reciprocal) && likely(*index < load_stable(&span->count));
}

/* Fills in the published fields, except `count`. The stores pair with the loads in mtp_span_view():
 * a reader that sees any of them also sees the new generation. */
static inline void mtp_span_describe(struct mtp_span *span, size_t block_size, unsigned size_class,
                                     mtp_state *states, void *detail)
{
    store_release(&span->address, span->base);
    store_release(&span->block_size, block_size);
    store_release(&span->size_class, (uint8_t)size_class);
    store_release(&span->states, states);
    store_release(&span->detail, detail);
}

/* Marks a span as unpublished, and invalidates the copies that readers have made. */
static inline void mtp_span_retract(struct mtp_span *span)
{
    store_relaxed(&span->count, 0);
    /* Pairs with the first load in mtp_span_view(), which then cannot see the old count. */
    store_release(&span->generation, load_relaxed(&span->generation) + 1);
}

static inline uintptr_t mtp_page_end(uintptr_t address)
{
    return align_down(address, MTP_PAGE) + MTP_PAGE;
}

/* Enters a block in the coarse level for its size, if it is large enough to need one. */
MTP_ALWAYS_INLINE void mtp_block_enter_coarsely(struct mtp_map *map, struct mtp_leaf *leaf,
                                                uintptr_t base, size_t size, struct mtp_span *span)
{
    if (size < (size_t)1 << MTP_FIRST_COARSE_BITS)
        return;
    unsigned bits =
        (highest_bit(size) - MTP_PAGE_BITS) / MTP_LEVEL_BITS * MTP_LEVEL_BITS + MTP_PAGE_BITS;
    if (unlikely(bits >= MTP_LAST_COARSE_BITS)) {
        bits = MTP_LAST_COARSE_BITS;
        atomic_raise(&map->longest_block, size);
    }
    store_release(mtp_coarse_entry(leaf, base, bits), span); /* pairs with examine_level() */
}

/* The slow path of mtp_block_publish(), for a block that ends before its page does. */
bool mtp_block_publish_short(struct mtp_map *map, struct mtp_meta *meta, struct mtp_span *span);

/* Publishes a span as one large block, whose state is still free. Returns false for lack of
 * metadata. */
MTP_ALWAYS_INLINE bool mtp_block_publish(struct mtp_map *map, struct mtp_meta *meta,
                                         struct mtp_span *span, unsigned size_class)
{
    mtp_span_describe(span, span->size, size_class, &span->own_state, NULL);
    if (unlikely(mtp_span_end(span) < mtp_page_end(span->base)))
        return mtp_block_publish_short(map, meta, span);
    struct mtp_leaf *leaf = mtp_map_leaf(map, span->base);
    /* Count first: after the stores below, an atomic update would wait for their cache misses. */
    mtp_counter_add(&map->handed_out, mtp_counter_shard_for(span), span->size);
    /* The first pairs with the load in mtp_span_view(), and the second with those in mtp_hit_span()
     * and examine_page(). */
    store_release(&span->count, 1);
    store_release(&leaf->spans[mtp_page_index(span->base)], span);
    mtp_block_enter_coarsely(map, leaf, span->base, span->size, span);
    return true;
}

/* Removes a large block from the map, before its span is given back. */
MTP_ALWAYS_INLINE void mtp_block_unpublish(struct mtp_map *map, struct mtp_span *span)
{
    struct mtp_leaf *leaf = mtp_map_leaf(map, span->base);
    size_t page = mtp_page_index(span->base);
    mtp_counter_subtract(&map->handed_out, mtp_counter_shard_for(span),
                         load_stable(&span->block_size));
    mtp_span_retract(span);
    if (likely(load_relaxed(&leaf->spans[page]) == span))
        store_relaxed(&leaf->spans[page], NULL);
    else
        mtp_slots_remove(&leaf->extras[page], span);
}

/* Changes the size of a published large block. The block no longer has a size class afterwards. */
void mtp_block_republish(struct mtp_map *map, struct mtp_span *span, size_t size);

/* Publishes a span as a slab of `count` blocks. `states` is NULL if the slab keeps none. */
void mtp_slab_publish(struct mtp_map *map, struct mtp_span *span, unsigned size_class,
                      uint32_t count, mtp_state *states, void *slab);
/* Removes a slab from the map, before its span is given back. */
void mtp_slab_unpublish(struct mtp_map *map, struct mtp_span *span);

/* Copies the description of a span's first block. Returns false if the span is unpublished, or was
 * unpublished during the call. */
bool mtp_span_view(struct mtp_span *span, struct mtp_block *block);

/* Whether the block's span has stayed published since the block was copied. */
static inline bool mtp_block_is_current(const struct mtp_block *block)
{
    return load_acquire(&block->span->generation) == block->generation;
}

/* Whether the block, or another in its slab, has been passed to mtpool_export(). */
static inline bool mtp_block_is_exported(const struct mtp_block *block)
{
    return load_relaxed(&block->span->exported_in) == block->generation + 1;
}

/* Finds the block, live or free, that contains an address. Returns false if there is none. */
bool mtp_block_find(struct mtp_map *map, uintptr_t address, struct mtp_block *block);

/* Returns the span of the first page that has one, within `reach` bytes from `address`, or NULL.
 * The result is only a hint, since it is not validated. */
struct mtp_span *mtp_span_next_in_map(struct mtp_map *map, uintptr_t address, size_t reach);

/* Returns a block's state, or MTP_STATE_FREE if its span has been unpublished. A block in a slab
 * that keeps no states is reported as live. */
static inline unsigned mtp_block_state(const struct mtp_block *block)
{
    /* States are stored relaxed. This acquire only orders the check of the generation after it. */
    unsigned state = block->state ? load_acquire(block->state) : MTP_TAG_PLAIN;
    return mtp_block_is_current(block) ? state : MTP_STATE_FREE;
}

static inline bool mtp_block_is_live(const struct mtp_block *block)
{
    return mtp_state_is_tag(mtp_state_tag(mtp_block_state(block)));
}

#endif
