/* Publishing taken spans in the address map, and finding blocks there without a lock.
 *
 * A slab is aligned to pages, and is entered in each of them. A large block is entered in the page
 * where it starts: as that page's span if it reaches the page's end, which only one block can, and
 * otherwise among the page's extras. Only a heap block smaller than a page is that short.
 *
 * From an address inside a long block, that entry may be far back. So a block is also entered at
 * the coarsest level whose cells are no larger than it is. Only one such block can start in a cell,
 * and a search looks back 16 cells at each level. Those entries are never cleared: a search checks
 * what the descriptor says now.
 *
 * A descriptor may be put to a new use while a reader copies it. Descriptors stay mapped, and
 * retracting one moves its generation on before any published field is reused. So a copy is of one
 * life if `count` is not 0, and the generation is the same before and after. */
#ifndef MTP_HEAP_BLOCK_H
#define MTP_HEAP_BLOCK_H

#include "chunk/map.h"
#include "heap/span.h"

/* The sharded counter's shard for a taken span: threads that share it share an arena anyway. */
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

/* Whether an address starts one of a span's blocks, and which. `reciprocal` is the map's for the
 * class of the address's page. One multiplication divides: the high half is the quotient, and the
 * low half is below the multiplier only if there is no remainder.
 *
 * A live block in a slab keeps that span still. In any other page the span may be a neighbour's,
 * and be put to a new use as we read; there the multiplier is 1, and only its very address passes.
 */
MTP_ALWAYS_INLINE bool mtp_block_index(const struct mtp_span *span, uint64_t reciprocal,
                                       uintptr_t address, size_t *index)
{
    unsigned __int128 product =
        (unsigned __int128)(address - load_relaxed(&span->address)) * reciprocal;
    *index = (size_t)(product >> 64);
    return likely((uint64_t)product < reciprocal) && likely(*index < load_stable(&span->count));
}

/* Release stores, which pair with the loads in mtp_span_view(): a reader that sees one of them
 * sees the new generation too. */
static inline void mtp_span_describe(struct mtp_span *span, size_t block_size, unsigned size_class,
                                     mtp_state *states, void *detail)
{
    store_release(&span->address, span->base);
    store_release(&span->block_size, block_size);
    store_release(&span->size_class, (uint8_t)size_class);
    store_release(&span->states, states);
    store_release(&span->detail, detail);
}

static inline void mtp_span_retract(struct mtp_span *span)
{
    store_relaxed(&span->count, 0);
    /* Pairs with the first load in mtp_span_view(), which then finds no count. */
    store_release(&span->generation, load_relaxed(&span->generation) + 1);
}

static inline uintptr_t mtp_page_end(uintptr_t address)
{
    return align_down(address, MTP_PAGE) + MTP_PAGE;
}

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

bool mtp_block_publish_short(struct mtp_map *map, struct mtp_meta *meta, struct mtp_span *span);

/* Publishes a span as one block, whose state is still free. False for lack of metadata. */
MTP_ALWAYS_INLINE bool mtp_block_publish(struct mtp_map *map, struct mtp_meta *meta,
                                         struct mtp_span *span, unsigned size_class)
{
    mtp_span_describe(span, span->size, size_class, &span->own_state, NULL);
    if (unlikely(mtp_span_end(span) < mtp_page_end(span->base)))
        return mtp_block_publish_short(map, meta, span);
    struct mtp_leaf *leaf = mtp_map_leaf(map, span->base);
    /* First, since an atomic update would wait for the map's lines. */
    mtp_counter_add(&map->handed_out, mtp_counter_shard_for(span), span->size);
    /* The first pairs with the load in mtp_span_view(), and the second with those in mtp_hit_span()
     * and examine_page(). */
    store_release(&span->count, 1);
    store_release(&leaf->spans[mtp_page_index(span->base)], span);
    mtp_block_enter_coarsely(map, leaf, span->base, span->size, span);
    return true;
}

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

/* Gives a published block another size, which no class has. */
void mtp_block_republish(struct mtp_map *map, struct mtp_span *span, size_t size);

void mtp_slab_publish(struct mtp_map *map, struct mtp_span *span, unsigned size_class,
                      uint32_t count, mtp_state *states, void *slab);
void mtp_slab_unpublish(struct mtp_map *map, struct mtp_span *span);

/* Gives a span's first block. False if the span is unpublished, or changed meanwhile. */
bool mtp_span_view(struct mtp_span *span, struct mtp_block *block);

static inline bool mtp_block_is_current(const struct mtp_block *block)
{
    return load_acquire(&block->span->generation) == block->generation;
}

/* Whether it, or another block of its slab, has been given to mtpool_export(). */
static inline bool mtp_block_is_exported(const struct mtp_block *block)
{
    return load_relaxed(&block->span->exported_in) == block->generation + 1;
}

/* Finds the block, live or free, around any address. */
bool mtp_block_find(struct mtp_map *map, uintptr_t address, struct mtp_block *block);

/* The descriptor in the first page from this address on that has one, within `reach`, or NULL. */
struct mtp_span *mtp_span_next_in_map(struct mtp_map *map, uintptr_t address, size_t reach);

/* A block whose slab keeps no states passes for a live one. */
static inline unsigned mtp_block_state(const struct mtp_block *block)
{
    /* States are stored relaxed. The acquire only keeps the look at the generation after this. */
    unsigned state = block->state ? load_acquire(block->state) : MTP_TAG_PLAIN;
    return mtp_block_is_current(block) ? state : MTP_STATE_FREE;
}

static inline bool mtp_block_is_live(const struct mtp_block *block)
{
    return mtp_state_is_tag(mtp_state_tag(mtp_block_state(block)));
}

#endif
