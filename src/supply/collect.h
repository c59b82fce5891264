/* Collecting moves free blocks from the threads' caches, the depots and the streams' queues back to
 * the slabs and the heap, where they can merge and be released. Failures note their cause. */
#ifndef MTP_SUPPLY_COLLECT_H
#define MTP_SUPPLY_COLLECT_H

#include "pool/pool.h"
#include "stream/epoch.h"

/* Threads that run out at the same time share one sweep, in which all caches are emptied. */
struct mtp_sweep {
    struct mtp_lock lock;      /* held by the thread that is sweeping */
    _Atomic bool was_complete; /* the last sweep emptied every cache */
};

/* The state of one thorough collection, during which the pool counts its frees and moves.
 *
 * Memory may go to the back end only after a synchronize that began after the memory was freed. A
 * collection has often just synchronized in order to empty the queues, and doing so again for the
 * release would stall the device twice. The watch records enough to tell whether the first
 * synchronize covers every free. */
struct mtp_watch {
    mtpool *pool;
    mtp_deadline deadline;       /* for waits on other threads */
    bool caches_are_empty;       /* so every later free takes the slow path, and is counted */
    bool is_synchronized;        /* a synchronize succeeded after the caches were emptied */
    uint32_t generation;         /* of the process, when the watch began */
    uint64_t frees;              /* the count of frees when that synchronize began */
    struct mtp_poll_result poll; /* the result of the latest poll of the queues */
};

/* These begin and end a watch. While a pool is watched no bin grows, so a cache that has been
 * emptied stays empty. */
struct mtp_watch mtp_watch_changes(mtpool *pool, mtp_deadline deadline);
void mtp_unwatch_changes(struct mtp_watch *watch);

/* Empties every cache, and then calls mtp_collect() with MTP_CLOSE_AND_COLLECT. */
void mtp_collect_all(struct mtp_watch *watch);
/* Polls the queues, and finishes the epochs whose fences have passed. It also flushes the depots,
 * unless it was only asked to poll and no epoch finished. */
void mtp_collect(struct mtp_watch *watch, enum mtp_advance advance);
/* Returns the blocks in all depots to their slabs. */
void mtp_flush_depots(mtpool *pool);
/* These call mtp_slabs_sweep() and mtp_domain_end_quarantine() with the thread in flight, so that
 * no request fails while they hide free memory. */
void mtp_sweep_slabs(mtpool *pool, size_t most);
void mtp_end_quarantine(mtpool *pool);
/* A request that has run out takes priority over a drain. This makes all the memory that a drain is
 * holding back available to a request on `queue`, without waiting for the device. Call
 * mtp_collect_all() first. */
void mtp_undo_drain(struct mtp_watch *watch, struct mtp_queue *queue);

/* Whether the latest poll left freed memory that only a wait for the device can recover. */
bool mtp_awaits_device(const struct mtp_watch *watch);
/* Calls mtp_queues_wait_for_device(), and extends the watch's deadline by the time that took. */
mtpool_status mtp_wait_for_device(struct mtp_watch *watch);
/* Calls mtp_collect_all(), and then waits for the device if that is both allowed and needed. */
mtpool_status mtp_collect_and_wait(struct mtp_watch *watch, bool waits_for_device);
/* Whether the watch has synchronized since the pool's latest free. Returns false for NULL. */
bool mtp_is_synchronized(const struct mtp_watch *watch);

/* Collects from the chosen caches, the queues and the depots, without waiting. Returns whether more
 * memory may become collectable later without any call by the program. */
bool mtp_collect_without_waiting(mtpool *pool, enum mtp_victims victims);
/* Collects the blocks that caches and depots can spare, without waiting, before the pool grows for
 * a request on `queue`. */
void mtp_collect_spare(struct mtp_queue *queue);

#endif
