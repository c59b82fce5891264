/* A thread that sleeps or has stopped allocating would keep the blocks in its caches for ever,
 * so any thread can empty them. That thread, the *reclaimer*, locks and closes the caches that
 * it has chosen (its *victims*), runs one membarrier, and empties each cache once its owner is
 * not inside it. The owner takes no part and is not woken. It reopens the cache in a later call.
 * cache.h explains why this is safe. */
#ifndef MTP_CACHE_RECLAIM_H
#define MTP_CACHE_RECLAIM_H

#include "cache/cache.h"

/* Which caches and bins to empty. */
enum mtp_victims {
    MTP_NO_CACHES,
    MTP_ONLY_DEPOTS, /* no caches either, but callers flush the depots */
    MTP_OWN_CACHES,  /* those of the calling thread */
    /* For a tick of decay: caches that have not been used since the previous tick, and bins
     * whose count has not changed for several ticks. If the caches together have all the
     * capacity that the pool allows, also those with more than twice an equal share of it. */
    MTP_IDLE_CACHES,
    /* For scavenging before the pool grows. This takes large blocks from any cache. It takes small
     * blocks only from threads that have long been idle, or from the pool's only thread, because
     * moving small blocks between working threads would cause lasting false sharing. */
    MTP_SPARE_BLOCKS,
    MTP_ALL_CACHES
};

struct mtp_reclaimed_caches {
    size_t bytes;    /* of the blocks that were reclaimed */
    bool has_more;   /* some cache had capacity when it was visited */
    bool incomplete; /* a chosen cache was skipped: it stayed busy or locked, or no barrier ran */
};

/* Closes the chosen caches of a pool, and frees their blocks to their queues. Unless `queue` is
 * NULL, only that queue's caches are considered. It waits for busy owners and other reclaimers
 * until the deadline. The caller must not have entered a cache. */
struct mtp_reclaimed_caches mtp_caches_reclaim(struct mtp_caches *caches, struct mtp_queue *queue,
                                               enum mtp_victims victims, mtp_deadline deadline);

#endif
