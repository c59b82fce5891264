/* Epochs move a queue's freed blocks on to everyone, with one fence for many frees.
 *
 * Closing an epoch first takes what the queue holds and only then records the fence, so the fence
 * covers all work that was queued before any of those blocks was freed. An epoch is done when its
 * own fence or a later one has finished, or when a synchronize that began after it has. */
#ifndef MTP_STREAM_EPOCH_H
#define MTP_STREAM_EPOCH_H

#include "stream/queue.h"

/* What a round of polling found. */
struct mtp_poll_result {
    bool finished;           /* some epoch */
    bool awaits_fence;       /* something will come free if the caller polls on */
    bool awaits_device;      /* something has no fence, and needs a synchronize */
    bool awaits_capture;     /* something cannot move while a capture is open */
    uint64_t oldest_awaited; /* with `awaits_fence`: the first such epoch, as `closings` counts */
    mtpool_status error;     /* of a fence call, with the cause noted */
};

static inline bool mtp_poll_result_is_pending(const struct mtp_poll_result *poll)
{
    return poll->awaits_fence || poll->awaits_device || poll->awaits_capture;
}

enum mtp_advance {
    MTP_COLLECT,          /* finish the epochs that are done */
    MTP_CLOSE_AND_COLLECT /* first close the open one, and fence it */
};

/* These skip a queue that is still locked at the deadline. None waits for the device. */
void mtp_queue_advance(struct mtp_queue *queue, enum mtp_advance advance, mtp_deadline deadline,
                       struct mtp_poll_result *poll);
struct mtp_poll_result mtp_queues_advance(struct mtp_queues *queues, enum mtp_advance advance,
                                          mtp_deadline deadline);
/* Closes and collects for a request on `own`, without waiting. That queue can reuse its blocks as
 * they are, so its epoch stays open unless use lists wait in it. */
struct mtp_poll_result mtp_queues_advance_for(struct mtp_queue *own);

/* False if that would find nothing to do. It takes no lock. */
bool mtp_queues_may_have_more_for(struct mtp_queue *own);

/* Whether enough waits where no fence can reach it to be worth a synchronize, for a request on
 * `own`. */
bool mtp_queues_backlog_is_due(struct mtp_queue *own);

/* For after a free. Were a queue fenced only when a request misses, all of the pool could be behind
 * that one new fence, and it would grow again and again. */
void mtp_queue_fence_if_due(struct mtp_queue *queue, unsigned size_class);

/* For after a free has left a waiter in the queue. Where streams keep their blocks, nothing else
 * would fence it soon. A weak stream can be named only now, and a per-thread one only by its
 * thread. */
void mtp_queue_fence_waiters(struct mtp_queue *queue);

/* Lets a stream reuse the blocks in its closed epochs that wait only for a drain's sake. The caller
 * is in flight. False if it found none. */
bool mtp_queue_recall_from_drain(struct mtp_queue *queue, mtp_deadline deadline);

/* Records a stream's final fence, and never uses the stream again. On failure it stays attached. */
mtpool_status mtp_queue_detach(struct mtp_queue *queue);

/* Waits for all work queued so far and finishes the epochs that it covers: with a synchronize, or
 * else by polling fences. While a capture is in the way it answers MTPOOL_NOT_READY. The
 * deadline is for other threads, not for the device. */
mtpool_status mtp_queues_wait_for_device(struct mtp_queues *queues, mtp_deadline deadline);

/* Asks the back end for a capture that nobody has declared. The caller holds no named queue. */
bool mtp_queues_see_capture(struct mtp_queues *queues);

/* Notes the cause of that answer. */
mtpool_status mtp_refuse_during_capture(void);

/* For a pool that is ending. */
void mtp_queues_destroy_fences(struct mtp_queues *queues);

#endif
