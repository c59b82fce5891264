/* A depot holds magazines: batches of free small blocks that one thread leaves and another takes,
 * each with one compare-and-swap. Every shard has one, and so has every stream.
 *
 * A magazine belongs to whoever made or popped it, so its entries need no further ordering. */
#ifndef MTP_SLAB_DEPOT_H
#define MTP_SLAB_DEPOT_H

#include "base/tuning.h"
#include "slab/slab.h"

#include <string.h>

struct mtp_magazine {
    struct mtp_link link;
    struct mtp_shard *origin; /* where it goes when it is empty */
    uint16_t count;
    uint8_t size_class;
    uint8_t layout;
    union mtp_word entries[] MTP_OWN_LINE; /* which a taker only reads */
};

static inline struct mtp_magazine *mtp_magazine_of(struct mtp_link *link)
{
    return container_of(link, struct mtp_magazine, link);
}

static inline size_t mtp_magazine_bytes(const struct mtp_slabs *slabs,
                                        const struct mtp_magazine *magazine)
{
    return (size_t)magazine->count * slabs->map->block_sizes[magazine->size_class];
}

/* With room for `count` entries, which the caller writes. NULL for lack of metadata. */
MTP_ALWAYS_INLINE struct mtp_magazine *mtp_magazine_create(struct mtp_slabs *slabs,
                                                           struct mtp_shard *shard,
                                                           unsigned size_class, size_t count)
{
    unsigned layout = highest_bit(2 * count * mtp_entry_words(slabs, size_class) - 1);
    MTP_ASSERT(layout < MTP_MAGAZINE_LAYOUTS);
    struct mtp_link *record =
        mtp_shard_take_record(slabs, shard, MTP_SLAB_LAYOUTS + layout,
                              sizeof(struct mtp_magazine) + (sizeof(union mtp_word) << layout));
    if (unlikely(!record))
        return NULL;
    struct mtp_magazine *magazine = mtp_magazine_of(record);
    magazine->origin = shard;
    magazine->count = (uint16_t)count;
    magazine->size_class = (uint8_t)size_class;
    magazine->layout = (uint8_t)layout;
    return magazine;
}

static inline void mtp_magazine_destroy(struct mtp_magazine *magazine)
{
    mtp_stack_push(&magazine->origin->spares[MTP_SLAB_LAYOUTS + magazine->layout], &magazine->link);
}

/* Returns its blocks to their slabs, and destroys it. */
void mtp_magazine_dissolve(struct mtp_slabs *slabs, struct mtp_magazine *magazine);

MTP_ALWAYS_INLINE void mtp_depot_push(struct mtp_depot *depot, struct mtp_slabs *slabs,
                                      struct mtp_magazine *magazine)
{
    struct mtp_magazine_stack *stack = &depot->stacks[magazine->size_class];
    atomic_fetch_add(&stack->bytes, mtp_magazine_bytes(slabs, magazine));
    mtp_stack_push(&stack->magazines, &magazine->link);
}

/* Pushes a copy of some entries, in a magazine of `shard`'s. False for lack of metadata. */
MTP_ALWAYS_INLINE bool mtp_depot_put(struct mtp_depot *depot, struct mtp_slabs *slabs,
                                     struct mtp_shard *shard, unsigned size_class,
                                     const union mtp_word *entries, size_t count)
{
    struct mtp_magazine *magazine = mtp_magazine_create(slabs, shard, size_class, count);
    if (unlikely(!magazine))
        return false;
    memcpy(magazine->entries, entries,
           count * mtp_entry_words(slabs, size_class) * sizeof *entries);
    mtp_depot_push(depot, slabs, magazine);
    return true;
}

/* For the rest of a magazine that has been unloaded in part. */
void mtp_depot_push_rest(struct mtp_depot *depot, struct mtp_slabs *slabs,
                         struct mtp_magazine *magazine);

/* Takes up to `wanted` entries from a magazine in the caller's hands, and pushes the rest. */
MTP_ALWAYS_INLINE size_t mtp_depot_unload(struct mtp_depot *depot, struct mtp_slabs *slabs,
                                          struct mtp_magazine *magazine, union mtp_word *entries,
                                          size_t wanted)
{
    size_t words = mtp_entry_words(slabs, magazine->size_class);
    size_t left = subtract_or_zero(magazine->count, wanted);
    size_t taken = magazine->count - left;
    memcpy(entries, magazine->entries + left * words, taken * words * sizeof *entries);
    if (likely(!left)) {
        mtp_magazine_destroy(magazine);
    } else {
        magazine->count = (uint16_t)left;
        mtp_depot_push_rest(depot, slabs, magazine);
    }
    return taken;
}

static inline struct mtp_magazine *mtp_magazine_stack_pop(struct mtp_magazine_stack *stack)
{
    struct mtp_link *link = atomic_load(&stack->bytes) ? mtp_stack_pop(&stack->magazines) : NULL;
    return link ? mtp_magazine_of(link) : NULL;
}

/* The same from a magazine stack's latest magazine. Its bytes are lowered last, or a taker that was
 * preempted would make them look live. */
MTP_ALWAYS_INLINE size_t mtp_depot_take(struct mtp_depot *for_rest, struct mtp_slabs *slabs,
                                        struct mtp_magazine_stack *stack, union mtp_word *entries,
                                        size_t wanted)
{
    struct mtp_magazine *magazine = mtp_magazine_stack_pop(stack);
    if (!magazine)
        return 0;
    size_t bytes = mtp_magazine_bytes(slabs, magazine);
    size_t taken = mtp_depot_unload(for_rest, slabs, magazine, entries, wanted);
    sub_relaxed(&stack->bytes, bytes);
    return taken;
}

/* Takes one particular block, if it is here. */
bool mtp_depot_take_block(struct mtp_depot *depot, struct mtp_slabs *slabs,
                          const struct mtp_block *block);

/* Moves a class's magazines to a private list, and returns their bytes. */
size_t mtp_depot_take_all(struct mtp_depot *depot, struct mtp_slabs *slabs, unsigned size_class,
                          struct mtp_link **list);

/* Whether a class has more than is worth keeping from the rest of the pool. */
static inline bool mtp_depot_is_crowded(struct mtp_depot *depot, const struct mtp_slabs *slabs,
                                        unsigned size_class)
{
    size_t bytes = load_relaxed(&depot->stacks[size_class].bytes);
    return bytes >= MTP_DEPOT_BYTES_PER_CLASS &&
           bytes >= (size_t)MTP_FEWEST_CROWDED_BLOCKS * slabs->map->block_sizes[size_class];
}

size_t mtp_depot_bytes(struct mtp_depot *depot);

/* Counts the blocks again, since vanished threads may have had some in hand. */
void mtp_depot_after_fork(struct mtp_depot *depot, struct mtp_slabs *slabs);

#endif
