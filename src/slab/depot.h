/* A depot holds magazines, which are batches of free small blocks. One thread pushes a magazine and
 * another pops it, each with one compare-and-swap. Every shard has a depot, and so does every
 * stream's queue.
 *
 * A magazine belongs to the thread that created or popped it, so the stack's own ordering is enough
 * to protect the entries. */
#ifndef MTP_SLAB_DEPOT_H
#define MTP_SLAB_DEPOT_H

#include "base/tuning.h"
#include "slab/slab.h"

#include <string.h>

struct mtp_magazine {
    struct mtp_link link;
    struct mtp_shard *origin; /* the shard that gets the record back */
    uint16_t count;
    uint8_t size_class;
    uint8_t layout; /* there is room for 2^layout words */
    /* These start a new cache line, because the thread that takes them only reads them. */
    union mtp_word entries[] MTP_OWN_LINE;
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

/* Creates a magazine with `count` entries, which the caller must fill in. Returns NULL if metadata
 * runs out. */
MTP_ALWAYS_INLINE struct mtp_magazine *mtp_magazine_create(struct mtp_slabs *slabs,
                                                           struct mtp_shard *shard,
                                                           unsigned size_class, size_t count)
{
    MTP_ASSERT(size_class < MTP_SMALL_CLASSES);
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

/* Recycles the record of a magazine whose blocks have gone elsewhere. */
static inline void mtp_magazine_destroy(struct mtp_magazine *magazine)
{
    mtp_stack_push(&magazine->origin->spares[MTP_SLAB_LAYOUTS + magazine->layout], &magazine->link);
}

/* Returns a magazine's blocks to their slabs, and destroys the magazine. */
void mtp_magazine_flush(struct mtp_slabs *slabs, struct mtp_magazine *magazine);

/* Adds a magazine, which must not be empty, to a depot. */
MTP_ALWAYS_INLINE void mtp_depot_push(struct mtp_depot *depot, struct mtp_slabs *slabs,
                                      struct mtp_magazine *magazine)
{
    struct mtp_magazine_stack *stack = &depot->stacks[magazine->size_class];
    MTP_ASSERT(magazine->count);
    atomic_fetch_add(&stack->bytes, mtp_magazine_bytes(slabs, magazine));
    mtp_stack_push(&stack->magazines, &magazine->link);
}

/* Copies entries into a new magazine, whose record comes from `shard`, and pushes it. Returns false
 * if metadata runs out. */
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

/* Pushes a magazine from which some entries have been taken. */
void mtp_depot_push_remainder(struct mtp_depot *depot, struct mtp_slabs *slabs,
                              struct mtp_magazine *magazine);

/* Takes up to `wanted` entries from a magazine that the caller owns, and returns their number. The
 * magazine is pushed to `depot` if it has entries left, and is otherwise destroyed. */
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
        mtp_depot_push_remainder(depot, slabs, magazine);
    }
    return taken;
}

/* Pops a magazine, or returns NULL. The caller must then subtract its bytes from the stack's. */
static inline struct mtp_magazine *mtp_magazine_stack_pop(struct mtp_magazine_stack *stack)
{
    struct mtp_link *link = atomic_load(&stack->bytes) ? mtp_stack_pop(&stack->magazines) : NULL;
    return link ? mtp_magazine_of(link) : NULL;
}

/* Takes up to `wanted` entries from the top magazine of `stack`, and returns their number. Any
 * others go to the depot `for_remainder`. The stack's bytes are lowered last, because otherwise the
 * statistics would count the blocks as live while this thread is preempted. */
MTP_ALWAYS_INLINE size_t mtp_depot_take(struct mtp_depot *for_remainder, struct mtp_slabs *slabs,
                                        struct mtp_magazine_stack *stack, union mtp_word *entries,
                                        size_t wanted)
{
    struct mtp_magazine *magazine = mtp_magazine_stack_pop(stack);
    if (!magazine)
        return 0;
    size_t bytes = mtp_magazine_bytes(slabs, magazine);
    size_t taken = mtp_depot_unload(for_remainder, slabs, magazine, entries, wanted);
    sub_relaxed(&stack->bytes, bytes);
    return taken;
}

/* Takes one particular block out of the depot. Returns false if it is not there. */
bool mtp_depot_take_block(struct mtp_depot *depot, struct mtp_slabs *slabs,
                          const struct mtp_block *block);

/* Moves all the magazines of a class to the caller's private list, and returns their bytes. */
size_t mtp_depot_take_all(struct mtp_depot *depot, struct mtp_slabs *slabs, unsigned size_class,
                          struct mtp_link **list);

/* Whether the depot holds so many blocks of a class that further ones should be made available to
 * the rest of the pool. */
static inline bool mtp_depot_is_full(struct mtp_depot *depot, const struct mtp_slabs *slabs,
                                     unsigned size_class)
{
    size_t bytes = load_relaxed(&depot->stacks[size_class].bytes);
    return bytes >= MTP_DEPOT_BYTES_PER_CLASS &&
           bytes >= (size_t)MTP_FEWEST_CROWDED_BLOCKS * slabs->map->block_sizes[size_class];
}

/* Returns the bytes of all the blocks in the depot. */
size_t mtp_depot_bytes(struct mtp_depot *depot);

/* Recounts the depot's bytes in the child of a fork, because a thread that no longer exists may
 * have been between updating the count and updating the stack. */
void mtp_depot_after_fork(struct mtp_depot *depot, struct mtp_slabs *slabs);

#endif
