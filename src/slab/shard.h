/* The free small blocks that are not in a thread cache are kept in shards, one for each group of
 * processors, so that threads which share no blocks also share no cache lines. A thread frees to
 * its own shard, and takes from another shard only when its own has nothing.
 *
 * Sharding can waste memory: threads move between processors, and one shard may create slabs or
 * metadata records while another has unused ones. Each shard therefore has an allowance of both,
 * and once it is over the allowance it first uses what the other shards have.
 *
 * A record (a slab descriptor or a magazine) returns to the shard that took it. Otherwise the spare
 * magazines would pile up in one shard whenever blocks flow in one direction. */
#ifndef MTP_SLAB_SHARD_H
#define MTP_SLAB_SHARD_H

#include "base/topology.h"
#include "base/tuning.h"
#include "heap/heap.h"
#include "slab/entry.h"

enum {
    MTP_SMALL_CLASSES = MTP_LAST_SMALL_CLASS + 1,
    /* Slab descriptors come in this many sizes, or layouts: for 32, 64, ... 4096 blocks. */
    MTP_SLAB_LAYOUTS = 8,
    /* Magazines come in this many layouts, with room for 1, 2, ... 8192 words. */
    MTP_MAGAZINE_LAYOUTS = 14,
    MTP_RECORD_KINDS = MTP_SLAB_LAYOUTS + MTP_MAGAZINE_LAYOUTS
};

/* The magazines of one size class in a depot: see depot.h. */
struct mtp_magazine_stack {
    struct mtp_stack magazines;
    _Atomic size_t bytes; /* raised before a push, and lowered after a pop */
    /* These flags are hints. They say that a magazine was taken recently. */
    _Atomic bool is_used_locally; /* by a thread of the shard that has this depot */
    _Atomic bool is_active;       /* by any thread */
};

/* A zeroed depot is empty. */
struct mtp_depot {
    struct mtp_magazine_stack stacks[MTP_SMALL_CLASSES];
} MTP_OWN_LINE;

struct mtp_shard {
    struct mtp_depot depot;
    /* Unused records of each kind. Their memory is never reused for anything else, because an
     * invalid free may still be reading the block states in a slab descriptor. */
    struct mtp_stack spares[MTP_RECORD_KINDS];

    struct mtp_stack listed[MTP_SMALL_CLASSES] MTP_OWN_LINE; /* slabs that have free blocks */
    _Atomic size_t record_bytes; /* the size of the records that this shard has created */
    /* The bytes of free blocks in slabs. Blocks are taken and freed through different shards, so
     * only the sum over all shards is meaningful. */
    _Atomic size_t idle_bytes;

    uint8_t group MTP_OWN_LINE;
    /* For each class, the group whose depot this shard last stole a magazine from. */
    _Atomic uint8_t last_victims[MTP_SMALL_CLASSES];
};

/* The small blocks of one pool. */
struct mtp_slabs {
    struct mtp_heap *heap;       /* supplies the slabs whose blocks fit in a page */
    struct mtp_heap *other_heap; /* supplies the other slabs; may equal `heap` */
    struct mtp_map *map;
    struct mtp_meta *meta;
    bool tracked;       /* small blocks have states: see entry.h */
    bool sorts_batches; /* the CPU accesses the blocks, so their locality matters */
    /* Set once a second thread has had a cache. Until then only shard 0 is used, so that the
     * addresses which a single-threaded program gets do not depend on where it happens to run. */
    _Atomic bool is_shared;
    _Atomic mtp_group_set open_shards;
    _Atomic(struct mtp_shard *) shards[MTP_GROUPS];
    struct mtp_stack quarantined; /* slabs that a drain keeps off their lists: see lists.h */
};

/* Returns the number of words in an entry of this class. */
static inline size_t mtp_entry_words(const struct mtp_slabs *slabs, unsigned size_class)
{
    return slabs->tracked || size_class > MTP_LAST_SMALL_CLASS ? MTP_TRACKED_WORDS
                                                               : MTP_UNTRACKED_WORDS;
}

/* Whether blocks must stay on the NUMA node of their slab. */
static inline bool mtp_slabs_keep_to_nodes(const struct mtp_slabs *slabs)
{
    return mtp_keeps_to_nodes(&slabs->heap->settings);
}

/* Creates the shard of a group, or returns the shard that another thread has just created. If
 * metadata runs out it returns shard 0 instead, which is NULL only while the pool is being
 * created. */
struct mtp_shard *mtp_shard_open(struct mtp_slabs *slabs, unsigned group);

/* Returns the shard of a group, or NULL if it has not been opened. */
static inline struct mtp_shard *mtp_shard_at(struct mtp_slabs *slabs, size_t group)
{
    return load_acquire(&slabs->shards[group]); /* pairs with the swap in mtp_shard_open() */
}

/* Returns the shard of a group, and opens it on first use. */
static inline struct mtp_shard *mtp_shard_of(struct mtp_slabs *slabs, unsigned group)
{
    struct mtp_shard *shard = mtp_shard_at(slabs, group);
    return likely(shard) ? shard : mtp_shard_open(slabs, group);
}

/* Returns the calling thread's shard. */
static inline struct mtp_shard *mtp_shard_here(struct mtp_slabs *slabs)
{
    bool is_sharded = load_relaxed(&slabs->is_shared) || mtp_slabs_keep_to_nodes(slabs);
    return mtp_shard_of(slabs, is_sharded ? mtp_current_group() : 0);
}

/* The slow path of mtp_shard_take_record(), for when `own` has no spare record of this kind. */
struct mtp_link *mtp_shard_take_record_slow(struct mtp_slabs *slabs, struct mtp_shard *own,
                                            unsigned kind, size_t size);

/* Returns a record of `size` bytes that begins with its link. The record is either a spare, with
 * its old contents, or new and zeroed. Returns NULL if metadata runs out. */
static inline struct mtp_link *mtp_shard_take_record(struct mtp_slabs *slabs, struct mtp_shard *own,
                                                     unsigned kind, size_t size)
{
    struct mtp_link *spare = mtp_stack_pop(&own->spares[kind]);
    return likely(spare) ? spare : mtp_shard_take_record_slow(slabs, own, kind, size);
}

/* Whether the shard has used up its allowance of records. */
static inline bool mtp_shard_is_over_record_allowance(const struct mtp_shard *shard)
{
    return load_relaxed(&shard->record_bytes) >= MTP_RECORD_BYTES_PER_SHARD;
}

/* Removes the first open shard from `groups` and returns it, or returns NULL if none is left. */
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
