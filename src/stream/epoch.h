/* Epochs make a queue's freed blocks available to everyone, with one fence for many frees.
 *
 * Frees collect in the queue's open epoch. Closing the epoch first takes what the queue holds, and
 * only then records the fence. The fence therefore covers all the work that was queued before any
 * of those blocks was freed. An epoch is done when its own fence or a later fence of the queue has
 * finished, or when a synchronize that began after the epoch closed has returned. If the stream
 * keeps its blocks (queue.h), only a synchronize will do for an epoch that has any.
 *
 * A block that is freed on one stream reaches another in these steps:
 *  1. It leaves the thread's cache, if it entered it, for the stream's open epoch: a small block
 *     goes to the queue's depot, and a large one becomes a pending extent.
 *  2. Some thread *closes* the epoch and fences it, usually in a request that has found no room
 *     (mtp_queues_advance_for()) or after a free (mtp_queue_fence_if_due()).
 *  3. That call or a later one *collects*: it polls the fences, and *finishes* each epoch that is
 *     done. Small blocks go to a shard, and pending extents become holes, where any stream finds
 *     them.
 * To *advance* a queue is to take step 3, with or without step 2 before it.
 *
 * tests/models/epoch.pml is a model of this protocol. */
#ifndef MTP_STREAM_EPOCH_H
#define MTP_STREAM_EPOCH_H

#include "stream/queue.h"

/* What a round of polling found. */
struct mtp_poll_result {
    bool finished;       /* at least one epoch was finished */
    bool awaits_fence;   /* an epoch waits for a fence, so further polling will finish it */
    bool awaits_device;  /* some blocks have no fence, and need a synchronize */
    bool awaits_capture; /* some blocks cannot be fenced until a capture ends */
    /* With `awaits_fence`, the pool-wide number of the oldest such epoch. */
    uint64_t oldest_awaited;
    mtpool_status error; /* the error of a fence call, whose cause has been noted */
};

/* Whether any blocks are still waiting. */
static inline bool mtp_poll_result_is_pending(const struct mtp_poll_result *poll)
{
    return poll->awaits_fence || poll->awaits_device || poll->awaits_capture;
}

enum mtp_advance {
    MTP_COLLECT,          /* finish the epochs that are done */
    MTP_CLOSE_AND_COLLECT /* first close the open epoch and fence it */
};

/* Advances one queue, and adds what it finds to `poll`. It skips the queue if another thread still
 * holds the lock at the deadline. It never waits for the device. */
void mtp_queue_advance(struct mtp_queue *queue, enum mtp_advance advance, mtp_deadline deadline,
                       struct mtp_poll_result *poll);
/* Advances all the queues of a pool in the same way. */
struct mtp_poll_result mtp_queues_advance(struct mtp_queues *queues, enum mtp_advance advance,
                                          mtp_deadline deadline);
/* Closes and collects the epochs of all queues, without waiting, on behalf of a request on `own`.
 * That queue can reuse its own blocks without a fence, so its epoch stays open unless it has
 * waiters. */
struct mtp_poll_result mtp_queues_advance_for(struct mtp_queue *own);

/* Returns false if mtp_queues_advance_for() would find nothing to do. It takes no lock. */
bool mtp_queues_may_have_more_for(struct mtp_queue *own);

/* Whether so much memory waits in queues that cannot be fenced that a request on `own` should
 * synchronize the device. */
bool mtp_queues_backlog_is_due(struct mtp_queue *own);

/* Fences the queue if its backlog is large. Call this after a free of a block of `size_class`. If
 * queues were fenced only when a request misses, all the pool's free memory could be waiting for
 * that one new fence, and the pool would grow again and again. */
void mtp_queue_fence_if_due(struct mtp_queue *queue, unsigned size_class);

/* Fences the waiters of a queue, if its lock is free. Call this after a free has left a waiter
 * there. It acts only with cross_stream_reuse=off, because nothing else would then fence the queue
 * soon.
 *
 * It can also use the stream's own handle in two cases where other calls cannot. The handle of a
 * queue with `is_weak` is known to be valid only during such a free, and a per-thread stream can
 * be fenced only by its own thread. */
void mtp_queue_fence_waiters(struct mtp_queue *queue);

/* While a limit is being lowered (supply/drain.c), some freed blocks wait in an epoch only so
 * that their memory can be released. This lets the stream reuse those in its closed epochs. The
 * caller must be in flight. Returns false if there are none, or the queue is still locked at the
 * deadline. */
bool mtp_queue_recall_from_drain(struct mtp_queue *queue, mtp_deadline deadline);

/* Records a stream's final fence, after which the pool never uses the stream's handle. If that
 * fails, the stream stays attached. */
mtpool_status mtp_queue_detach(struct mtp_queue *queue);

/* Waits for all the work queued so far, and finishes the epochs that this covers. It synchronizes
 * the device if the back end can, and otherwise polls fences. Returns MTPOOL_NOT_READY if a capture
 * is open. The deadline limits only the waits for other threads, and only if the back end can
 * synchronize. */
mtpool_status mtp_queues_wait_for_device(struct mtp_queues *queues, mtp_deadline deadline);

/* Destroys all the remaining fences of a pool that is being destroyed. */
void mtp_queues_destroy_fences(struct mtp_queues *queues);

#endif
