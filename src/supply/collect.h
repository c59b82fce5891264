/* Bringing free memory from the caches, depots and queues back to the heap. Failures note a cause.
 *
 * Memory may go to the back end only after a synchronize that began after it was freed. A trim has
 * often just made one, for the streams' sake, and a second would stall the device again. A *watch*
 * remembers enough to tell whether the first will do. */
#ifndef MTP_SUPPLY_COLLECT_H
#define MTP_SUPPLY_COLLECT_H

#include "pool/pool.h"
#include "stream/epoch.h"

struct mtp_sweep {
    struct mtp_lock lock; /* threads that run out together share one sweep of the caches */
    _Atomic bool was_complete;
};

struct mtp_watch {
    mtpool *pool;
    mtp_deadline deadline; /* for waiting on other threads */
    bool caches_are_empty; /* so every free is counted */
    bool is_synchronized;
    uint64_t frees;              /* as the synchronize began */
    struct mtp_poll_result poll; /* the latest */
};

/* While there is one, no bin of the pool grows. */
struct mtp_watch mtp_watch_changes(mtpool *pool, mtp_deadline deadline);
void mtp_unwatch_changes(struct mtp_watch *watch);

/* Empties every cache, and then as mtp_collect(). */
void mtp_collect_all(struct mtp_watch *watch);
/* Finishes the epochs that are done, and empties the shards' depots. */
void mtp_collect(struct mtp_watch *watch, enum mtp_advance advance);
void mtp_flush_depots(mtpool *pool);
/* As mtp_slabs_sweep() and mtp_domain_end_quarantine(), so that no request fails meanwhile. */
void mtp_sweep_slabs(mtpool *pool, size_t most);
void mtp_end_quarantine(mtpool *pool);
/* A request comes before a drain. This gives one on `queue` all that a drain keeps from it, with no
 * wait for the device. Call mtp_collect_all() first. */
void mtp_undo_drain(struct mtp_watch *watch, struct mtp_queue *queue);

/* Whether only mtp_wait_for_device() can bring the rest. */
bool mtp_awaits_device(const struct mtp_watch *watch);
/* As mtp_queues_wait_for_device(). The time that the device takes puts off the deadline. */
mtpool_status mtp_wait_for_device(struct mtp_watch *watch);
/* mtp_collect_all(), and that wait if it is allowed and needed. */
mtpool_status mtp_collect_and_wait(struct mtp_watch *watch, bool waits_for_device);
/* Whether the watch's synchronize came after every free so far. Takes NULL too. */
bool mtp_is_synchronized(const struct mtp_watch *watch);

/* These two wait for nothing. The first says whether caches or queues may have more later. The
 * second is for before the pool grows for a request on `queue`. */
bool mtp_collect_at_once(mtpool *pool, enum mtp_victims victims);
void mtp_collect_spare(struct mtp_queue *queue);

#endif
