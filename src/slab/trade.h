/* Trading small blocks that anyone may use, between threads' caches and the shards. A taker looks
 * in these places, as far as its effort goes:
 *
 *   at home      its own depot; the depot that lent last time; its own slabs; any depot on its node
 *                whose own threads are not drawing on it, which is how a producer finds a
 * consumer's thorough     every depot and slab on its node, before the pool grows exhaustive those
 * of other nodes too, once it cannot
 *
 * A taker hides more blocks for a moment than it takes, so it is inside its cache, or in transit.
 */
#ifndef MTP_SLAB_TRADE_H
#define MTP_SLAB_TRADE_H

#include "slab/depot.h"

size_t mtp_trade_take(struct mtp_slabs *slabs, unsigned size_class, union mtp_word *entries,
                      size_t wanted, enum mtp_effort effort);
/* Takes one particular block, if it is in a depot or free in its slab. */
bool mtp_trade_take_block(struct mtp_slabs *slabs, const struct mtp_block *block);

/* Blocks from another node go back there. It cannot fail. */
void mtp_trade_give(struct mtp_slabs *slabs, unsigned size_class, const union mtp_word *entries,
                    size_t count);
/* For blocks that have been waiting for a stream, and so do not count as handed out. */
void mtp_trade_give_magazine(struct mtp_slabs *slabs, struct mtp_magazine *magazine);

enum mtp_shelves {
    MTP_ALL_SHELVES,
    MTP_STILL_SHELVES /* those from which nothing has been taken since the last such flush */
};

/* Returns the depots' blocks to their slabs, and gives their bytes. */
size_t mtp_trade_flush(struct mtp_slabs *slabs, enum mtp_shelves which);

size_t mtp_trade_shelved_bytes(struct mtp_slabs *slabs);
void mtp_trade_after_fork(struct mtp_slabs *slabs);

#endif
