/* Trading small blocks that anyone may use, between threads' caches and the shards.
 *
 * A taker looks in its own depot, in the one that lent last time, and in its own slabs. Before it
 * cuts a new slab, it tries each depot on its node whose own threads are not drawing on it, which
 * is how a producer finds a consumer's. It takes from the others' slabs only beyond its allowance,
 * or before the pool grows, and from other nodes only once the pool cannot.
 *
 * A taker hides more blocks for a moment than it takes, so it is inside its cache, or in flight.
 * The magazine stacks' flags only steer the search: a thorough one ignores them. */
#ifndef MTP_SLAB_EXCHANGE_H
#define MTP_SLAB_EXCHANGE_H

#include "slab/depot.h"

size_t mtp_exchange_take(struct mtp_slabs *slabs, unsigned size_class, union mtp_word *entries,
                         size_t wanted, enum mtp_effort effort);
/* Takes one particular block, if it is in a depot or free in its slab. */
bool mtp_exchange_take_block(struct mtp_slabs *slabs, const struct mtp_block *block);

/* Blocks from another node go back there. It cannot fail. */
void mtp_exchange_give(struct mtp_slabs *slabs, unsigned size_class, union mtp_word *entries,
                       size_t count);
/* For blocks that have been waiting for a stream, and so do not count as handed out. */
void mtp_exchange_give_magazine(struct mtp_slabs *slabs, struct mtp_magazine *magazine);

enum mtp_flush_choice {
    MTP_ALL_MAGAZINES,
    MTP_IDLE_MAGAZINES /* those from which nothing has been taken since the last such flush */
};

/* Returns the depots' blocks to their slabs, and gives their bytes. */
size_t mtp_exchange_flush(struct mtp_slabs *slabs, enum mtp_flush_choice which);

size_t mtp_exchange_depot_bytes(struct mtp_slabs *slabs);
void mtp_exchange_after_fork(struct mtp_slabs *slabs);

#endif
