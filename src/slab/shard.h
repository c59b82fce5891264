/* A pool's free small blocks outside the caches are kept in shards, one for each group of
 * processors, so that threads which share no blocks write to no common line. A thread gives to its
 * own shard, and takes from another only when its own has nothing.
 *
 * What one shard keeps, another may have to make again, and threads move between processors. So a
 * shard has an allowance of slabs and of records, and beyond it uses the others' first. A record
 * goes back to the shard that took it, or a producer's would collect all the spare ones. */
#ifndef MTP_SLAB_SHARD_H
#define MTP_SLAB_SHARD_H

#include "base/topology.h"
#include "base/tuning.h"
#include "heap/heap.h"
#include "slab/entry.h"

enum {
    MTP_SMALL_CLASSES = MTP_LAST_SMALL_CLASS + 1,
    /* Slabs' descriptors come in sizes for 32, 64, ... 4096 blocks. */
    MTP_SLAB_LAYOUTS = 8,
    /* Magazines have room for 1, 2, ... 8192 words. */
    MTP_MAGAZINE_LAYOUTS = 14,
    MTP_KINDS_OF_RECORD = MTP_SLAB_LAYOUTS + MTP_MAGAZINE_LAYOUTS
};

/* One class's magazines: see depot.h. */
struct mtp_magazine_stack {
    struct mtp_stack magazines;
    _Atomic size_t bytes;     /* raised before a push, and lowered after a pop */
    _Atomic bool is_drawn_on; /* lately, by its own shard's threads */
    _Atomic bool is_moving;   /* lately, to any thread */
};

/* All zeroes is an empty one. */
struct mtp_depot {
    struct mtp_magazine_stack stacks[MTP_SMALL_CLASSES];
} MTP_OWN_LINE;

struct mtp_shard {
    struct mtp_depot depot;
    /* Never given to other uses, since a bad free may still be reading a slab's states. */
    struct mtp_stack spares[MTP_KINDS_OF_RECORD];

    struct mtp_stack listed[MTP_SMALL_CLASSES] MTP_OWN_LINE; /* slabs that have free blocks */
    _Atomic size_t record_bytes;                             /* that it has made */
    _Atomic size_t idle_bytes; /* in slabs; only the sum over all shards means anything */

    uint8_t group MTP_OWN_LINE;
    _Atomic uint8_t lenders[MTP_SMALL_CLASSES]; /* whose depot last had each class to spare */
};

/* The small blocks of one pool. */
struct mtp_slabs {
    struct mtp_heap *heap;       /* for blocks of up to a page */
    struct mtp_heap *other_heap; /* may be the same */
    struct mtp_map *map;
    struct mtp_meta *meta;
    bool tracked;     /* small blocks keep states */
    bool keeps_order; /* the processor reads the blocks, so their order matters to its caches */
    /* A second thread has had a cache. Until then one shard does, so that where the first happens
     * to run has no effect on which blocks it gets. */
    _Atomic bool is_shared;
    _Atomic mtp_group_set open_shards;
    _Atomic(struct mtp_shard *) shards[MTP_GROUPS];
    struct mtp_stack quarantined; /* slabs: see lists.h */
};

static inline size_t mtp_entry_words(const struct mtp_slabs *slabs, unsigned size_class)
{
    return slabs->tracked || size_class > MTP_LAST_SMALL_CLASS ? MTP_TRACKED_WORDS
                                                               : MTP_UNTRACKED_WORDS;
}

static inline bool mtp_slabs_keep_to_nodes(const struct mtp_slabs *slabs)
{
    return mtp_keeps_to_nodes(&slabs->heap->settings);
}

/* For lack of metadata it gives shard 0, or NULL if that is the one. */
struct mtp_shard *mtp_shard_open(struct mtp_slabs *slabs, unsigned group);

/* NULL if it is not open. */
static inline struct mtp_shard *mtp_shard_at(struct mtp_slabs *slabs, size_t group)
{
    return load_acquire(&slabs->shards[group]); /* pairs with the swap in mtp_shard_open() */
}

static inline struct mtp_shard *mtp_shard_of(struct mtp_slabs *slabs, unsigned group)
{
    struct mtp_shard *shard = mtp_shard_at(slabs, group);
    return likely(shard) ? shard : mtp_shard_open(slabs, group);
}

/* The calling thread's. */
static inline struct mtp_shard *mtp_shard_here(struct mtp_slabs *slabs)
{
    bool follows = load_relaxed(&slabs->is_shared) || mtp_slabs_keep_to_nodes(slabs);
    return mtp_shard_of(slabs, follows ? mtp_current_group() : 0);
}

/* A record that begins with its link: a spare one, or else zeroes. NULL for lack of metadata. */
struct mtp_link *mtp_shard_find_record(struct mtp_slabs *slabs, struct mtp_shard *own,
                                       unsigned kind, size_t size);

static inline struct mtp_link *mtp_shard_take_record(struct mtp_slabs *slabs, struct mtp_shard *own,
                                                     unsigned kind, size_t size)
{
    struct mtp_link *spare = mtp_stack_pop(&own->spares[kind]);
    return likely(spare) ? spare : mtp_shard_find_record(slabs, own, kind, size);
}

static inline bool mtp_shard_has_its_records(const struct mtp_shard *shard)
{
    return load_relaxed(&shard->record_bytes) >= MTP_RECORD_BYTES_PER_SHARD;
}

/* Takes the first open shard out of a set, or gives NULL. */
static inline struct mtp_shard *mtp_shard_next(struct mtp_slabs *slabs, mtp_group_set *groups)
{
    struct mtp_shard *shard = NULL;
    for (*groups &= atomic_load(&slabs->open_shards); *groups && !shard; *groups &= *groups - 1)
        shard = mtp_shard_at(slabs, lowest_bit(*groups));
    return shard;
}

#define MTP_FOR_EACH_SHARD_IN(each, slabs, groups)                                                 \
    for (mtp_group_set each##_left = (groups); each##_left; each##_left = 0)                       \
        for (struct mtp_shard * (each); ((each) = mtp_shard_next(slabs, &each##_left));)

#define MTP_FOR_EACH_SHARD(each, slabs) MTP_FOR_EACH_SHARD_IN (each, slabs, MTP_EVERY_GROUP)

#endif
