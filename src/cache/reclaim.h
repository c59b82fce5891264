/* Taking blocks out of caches, including those of other threads. */
#ifndef MTP_CACHE_RECLAIM_H
#define MTP_CACHE_RECLAIM_H

#include "cache/cache.h"

enum mtp_victims {
    MTP_NO_CACHES,
    MTP_ONLY_DEPOTS, /* the same here; callers flush the depots */
    MTP_OWN_CACHES,
    /* For a tick of decay: caches unused since the last, old bins, and caches above their share of
     * a pool that is past its bound. */
    MTP_IDLE_CACHES,
    /* Large blocks from all, and small ones from those long idle or alone. Small blocks that
     * changed hands between working threads would have them write to each other's cache lines for
     * good. */
    MTP_SPARE_BLOCKS,
    MTP_ALL_CACHES
};

struct mtp_reclaimed_caches {
    size_t bytes;
    bool has_more;   /* some bin still has room */
    bool incomplete; /* the time ran out, or the kernel offers no way to stop the owners */
};

/* Closes a pool's caches, or one queue's, and gives their blocks to their queues. Until the
 * deadline it waits for busy owners and other reclaimers. */
struct mtp_reclaimed_caches mtp_caches_reclaim(struct mtp_caches *caches, struct mtp_queue *queue,
                                               enum mtp_victims victims, mtp_deadline deadline);

#endif
