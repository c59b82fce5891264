/* Moves batches of small blocks between thread caches and shards. These blocks wait for no stream,
 * so any thread may use them.
 *
 * A thread that needs blocks looks in these places, in order:
 *  - its own shard's depot;
 *  - the depot that its shard last stole from;
 *  - its own shard's slabs;
 *  - the other depots on its NUMA node, except those that their own threads are using. This is how
 *    a producer gets back the blocks that a consumer has freed.
 *
 * It takes from the slabs of other shards only if its shard is over its allowance, or if the pool
 * would otherwise grow. It takes from other nodes only when the pool cannot grow.
 *
 * A thread that takes blocks briefly hides more of them than it keeps, so it must have entered its
 * cache or be in flight. The flags of the magazine stacks only steer the search, and a thorough
 * search ignores them. */
#ifndef MTP_SLAB_EXCHANGE_H
#define MTP_SLAB_EXCHANGE_H

#include "slab/depot.h"

/* Takes up to `wanted` blocks, and returns their number. `effort` says how far to search. It never
 * creates a slab. */
size_t mtp_exchange_take(struct mtp_slabs *slabs, unsigned size_class, union mtp_word *entries,
                         size_t wanted, enum mtp_effort effort);
/* Takes one particular block. Returns false unless the block is in a shard's depot or is free in
 * its slab. */
bool mtp_exchange_take_block(struct mtp_slabs *slabs, const struct mtp_block *block);

/* Frees a batch of blocks to a depot or to their slabs. Blocks from another NUMA node return to
 * that node. It cannot fail, and may reorder the entries. */
void mtp_exchange_give(struct mtp_slabs *slabs, unsigned size_class, union mtp_word *entries,
                       size_t count);
/* Frees a magazine whose blocks have finished waiting for a stream. Unlike the blocks in a cache,
 * these do not count as handed out when the call is made. */
void mtp_exchange_give_magazine(struct mtp_slabs *slabs, struct mtp_magazine *magazine);

enum mtp_flush_choice {
    MTP_ALL_MAGAZINES,
    MTP_IDLE_MAGAZINES /* only from stacks not used since the previous such flush */
};

/* Moves the blocks in the shards' depots to their slabs, and returns their bytes. */
size_t mtp_exchange_flush(struct mtp_slabs *slabs, enum mtp_flush_choice which);

/* Returns the bytes in the depots of all shards. */
size_t mtp_exchange_depot_bytes(struct mtp_slabs *slabs);
/* Calls mtp_depot_after_fork() for every shard. */
void mtp_exchange_after_fork(struct mtp_slabs *slabs);

#endif
