/* Reclaiming the blocks in thread caches, including the caches of other threads. cache.h describes
 * how a reclaimer synchronizes with a cache's owner. */
#ifndef MTP_CACHE_RECLAIM_H
#define MTP_CACHE_RECLAIM_H

#include "cache/cache.h"

/* Which caches and bins to empty. */
enum mtp_victims {
    MTP_NO_CACHES,
    MTP_ONLY_DEPOTS, /* no caches either, but callers flush the depots */
    MTP_OWN_CACHES,  /* those of the calling thread */
    /* For a tick of decay: caches that have not been used since the previous tick, bins that appear
     * to be out of use, and caches far above their share while the pool is at its bound. */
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
    bool incomplete; /* the time ran out, or the kernel offers no way to stop the owners */
};

/* Closes the chosen caches of a pool, and frees their blocks to their queues. Unless `queue` is
 * NULL, only that queue's caches are considered. It waits for busy owners and other reclaimers
 * until the deadline. The caller must not have entered a cache. */
struct mtp_reclaimed_caches mtp_caches_reclaim(struct mtp_caches *caches, struct mtp_queue *queue,
                                               enum mtp_victims victims, mtp_deadline deadline);

#endif
