/* Closing, fencing and finishing the epochs of queues. */
#include "stream/epoch.h"

#include "base/tuning.h"
#include "stream/all_streams.h"
#include "stream/capturing.h"
#include "stream/closed_epoch.h"

static bool is_synchronized(struct mtp_queues *queues, const struct mtp_epoch *epoch)
{
    return epoch->closing <= atomic_load(&queues->synchronized);
}

/* ---- Finishing. The caller holds the queue's lock, unless the epoch is a bypass. ---- */

void mtp_epoch_release_contents(struct mtp_queue *queue, struct mtp_epoch *epoch)
{
    struct mtp_queues *queues = queue->queues;
    for (struct mtp_link *link; (link = mtp_list_pop(&epoch->magazines));) {
        sub_relaxed(&queue->epoch_bytes, mtp_magazine_bytes(queues->slabs, mtp_magazine_of(link)));
        mtp_exchange_give_magazine(queues->slabs, mtp_magazine_of(link));
    }
    mtp_waiters_wake(queues, epoch->waiters);
    if (epoch->has_frees)
        mtp_domain_finish_epoch(queues->domain, &queue->owner, epoch->number);
    mtp_changes_note_move(&queues->store->changes);
}

static void finish_oldest(struct mtp_queue *queue)
{
    struct mtp_store *store = queue->queues->store;
    struct mtp_epoch *epoch = queue->oldest;
    queue->oldest = epoch->next;
    if (!queue->oldest)
        queue->newest = NULL;
    mtp_epoch_release_contents(queue, epoch);
    if (epoch->all_streams)
        mtp_use_list_unref(queue->queues, epoch->all_streams);
    else if (epoch->fenced)
        MTP_BACKEND_CALL(store, fence_destroy, epoch->fence);
    mtp_meta_free(store->meta, epoch, sizeof *epoch);
}

/* Returns MTPOOL_OK if the epoch's fence has finished, MTPOOL_NOT_READY if not, or an error. */
static mtpool_status query(struct mtp_store *store, const struct mtp_epoch *epoch)
{
    if (epoch->all_streams)
        return mtp_all_streams_wait_is_over(epoch->all_streams) ? MTPOOL_OK : MTPOOL_NOT_READY;
    mtpool_status status = MTP_BACKEND_CALL(store, fence_query, epoch->fence);
    return status == MTPOOL_OK || status == MTPOOL_NOT_READY
               ? status
               : mtp_store_check("fence_query", status);
}

static void note_awaited(struct mtp_poll_result *poll, const struct mtp_epoch *epoch)
{
    if (!poll->awaits_fence || epoch->closing < poll->oldest_awaited)
        poll->oldest_awaited = epoch->closing;
    poll->awaits_fence = true;
}

/* Whether a fence is not enough to finish the epoch, because the stream keeps its blocks. */
static bool needs_synchronize(const struct mtp_queue *queue, const struct mtp_epoch *epoch)
{
    return epoch->has_frees && mtp_queue_keeps_blocks(queue);
}

/* Finishes the queue's epochs that are done, oldest first. An epoch without a fence is done once
 * the next fence in the queue has finished. A detached queue is retired after its last epoch. */
static void collect(struct mtp_queue *queue, struct mtp_poll_result *poll)
{
    for (struct mtp_epoch *covering; (covering = queue->oldest); poll->finished = true) {
        if (!is_synchronized(queue->queues, covering)) {
            while (covering && !covering->fenced)
                covering = covering->next;
            if (!covering || needs_synchronize(queue, queue->oldest)) {
                poll->awaits_device = true;
                return;
            }
            mtpool_status status = query(queue->queues->store, covering);
            if (status == MTPOOL_NOT_READY && !covering->all_streams)
                note_awaited(poll, queue->oldest);
            else if (status != MTPOOL_OK && status != MTPOOL_NOT_READY)
                poll->error = status;
            if (status != MTPOOL_OK) {
                poll->awaits_device |= !queue->newest->fenced || covering->all_streams;
                return;
            }
        }
        finish_oldest(queue);
    }
    if (load_relaxed(&queue->life) == MTP_QUEUE_DETACHED)
        mtp_queue_retire(queue);
}

/* ---- Closing. The caller holds the queue's lock, except in mtp_epoch_move_frees(). ---- */

static void move_waiters(struct mtp_queue *queue, struct mtp_epoch *epoch)
{
    struct mtp_link *waiters = mtp_mpsc_stack_take_all(&queue->waiters);
    for (struct mtp_link *link; (link = mtp_list_pop(&waiters));)
        mtp_list_push(&epoch->waiters, link);
}

void mtp_epoch_move_frees(struct mtp_queue *queue, struct mtp_epoch *epoch)
{
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++) {
        size_t bytes =
            mtp_depot_take_all(&queue->depot, queue->queues->slabs, size_class, &epoch->magazines);
        if (bytes)
            add_relaxed(&queue->epoch_bytes, bytes);
    }
    move_waiters(queue, epoch);
    epoch->has_frees = true;
    epoch->number = mtp_owner_close_epoch(&queue->owner);
    mtp_race_point();
}

/* Like mtp_epoch_move_frees(), but also clears the queue's `unfenced` flag, which says that the
 * open epoch has something in it. The flag is cleared before the blocks are taken, so a concurrent
 * free that is missed here finds the flag clear and sets it again. */
static void take_frees(struct mtp_queue *queue, struct mtp_epoch *epoch)
{
    atomic_store(&queue->owner.unfenced, false); /* pairs with mtp_owner_mark_unfenced() */
    if (mtp_queue_can_fence(queue))
        mtp_owner_clear_backlog(&queue->owner);
    mtp_race_point();
    mtp_epoch_move_frees(queue, epoch);
}

/* Returns the epoch that should receive the open epoch's contents, or NULL if metadata runs out.
 * The newest epoch is reused if it has no fence yet, unless a synchronize covers it or may be about
 * to. */
static struct mtp_epoch *epoch_to_close(struct mtp_queue *queue)
{
    struct mtp_queues *queues = queue->queues;
    struct mtp_epoch *epoch = queue->newest;
    if (epoch && !epoch->fenced && !atomic_load(&queues->synchronizers) &&
        !is_synchronized(queues, epoch))
        return epoch;
    epoch = mtp_meta_alloc(queues->store->meta, sizeof *epoch);
    if (epoch) {
        *(queue->newest ? &queue->newest->next : &queue->oldest) = epoch;
        queue->newest = epoch;
    }
    return epoch;
}

mtpool_status mtp_queue_close_epoch(struct mtp_queue *queue)
{
    if (!atomic_load(&queue->owner.unfenced) || load_relaxed(&queue->capture))
        return MTPOOL_OK;
    if (load_relaxed(&queue->life) != MTP_QUEUE_ATTACHED) {
        /* The stream has been detached, so its final epoch covers these late frees. If that epoch
         * is already done, they are released at once. */
        struct mtp_epoch done = {0};
        take_frees(queue, queue->newest ? queue->newest : &done);
        if (!queue->newest)
            mtp_epoch_release_contents(queue, &done);
        return MTPOOL_OK;
    }
    struct mtp_epoch *epoch = epoch_to_close(queue);
    if (!epoch)
        return MTPOOL_OUT_OF_MEMORY;
    take_frees(queue, epoch);
    epoch->closing = atomic_fetch_add(&queue->queues->closings, 1) + 1;
    return MTPOOL_OK;
}

/* Closes an epoch that has only the waiters, for a queue that keeps its blocks. */
static mtpool_status close_for_waiters(struct mtp_queue *queue)
{
    if (mtp_mpsc_stack_is_empty(&queue->waiters) || load_relaxed(&queue->capture) ||
        load_relaxed(&queue->life) != MTP_QUEUE_ATTACHED)
        return MTPOOL_OK;
    struct mtp_epoch *epoch = epoch_to_close(queue);
    if (!epoch)
        return MTPOOL_OUT_OF_MEMORY;
    move_waiters(queue, epoch);
    epoch->closing = atomic_fetch_add(&queue->queues->closings, 1) + 1;
    return MTPOOL_OK;
}

/* Fences an epoch against all work on the device. That would invalidate an open capture, so the
 * result is then MTPOOL_NOT_READY. */
static mtpool_status fence_device(struct mtp_queues *queues, struct mtp_epoch *epoch)
{
    struct mtp_store *store = queues->store;
    if (!store->backend.fence_record_device) {
        epoch->all_streams = mtp_all_streams_wait_create(queues);
        return epoch->all_streams ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
    }
    if (!mtp_queues_hold_off_captures(queues))
        return MTPOOL_NOT_READY;
    mtpool_status status = MTP_STORE_CALL(store, fence_record_device, &epoch->fence);
    mtp_queues_allow_captures(queues);
    return status;
}

/* Whether the newest epoch needs a fence, and the stream is in a state to record one. */
static bool newest_lacks_fence(struct mtp_queue *queue)
{
    const struct mtp_epoch *epoch = queue->newest;
    return epoch && !epoch->fenced && !needs_synchronize(queue, epoch) &&
           !is_synchronized(queue->queues, epoch) &&
           load_relaxed(&queue->life) == MTP_QUEUE_ATTACHED && !load_relaxed(&queue->capture);
}

/* Records the newest epoch's fence, either on the queue's stream or for the whole device. */
static mtpool_status fence_newest(struct mtp_queue *queue, bool on_stream)
{
    struct mtp_epoch *epoch = queue->newest;
    MTP_ASSERT(epoch && !epoch->fenced);
    mtpool_status status = on_stream ? MTP_STORE_CALL(queue->queues->store, fence_record,
                                                      load_relaxed(&queue->native), &epoch->fence)
                                     : fence_device(queue->queues, epoch);
    epoch->fenced = status == MTPOOL_OK;
    return status;
}

static mtpool_status close_and_fence(struct mtp_queue *queue)
{
    mtpool_status status =
        mtp_queue_keeps_blocks(queue) ? close_for_waiters(queue) : mtp_queue_close_epoch(queue);
    return status == MTPOOL_OK && mtp_queue_can_fence(queue) && newest_lacks_fence(queue)
               ? fence_newest(queue, !queue->is_unnamed)
               : status;
}

/* ---- Advancing ---- */

void mtp_queue_advance(struct mtp_queue *queue, enum mtp_advance advance, mtp_deadline deadline,
                       struct mtp_poll_result *poll)
{
    if (!mtp_lock_until(&queue->lock, deadline)) {
        poll->awaits_device = true;
        return;
    }
    if (advance == MTP_CLOSE_AND_COLLECT) {
        mtpool_status status = close_and_fence(queue);
        if (status != MTPOOL_OK && status != MTPOOL_NOT_READY)
            poll->error = status;
    }
    collect(queue, poll);
    if (load_relaxed(&queue->capture) && atomic_load(&queue->owner.unfenced))
        poll->awaits_capture = true;
    else if (mtp_queue_keeps_blocks(queue) && atomic_load(&queue->owner.unfenced))
        poll->awaits_device = true;
    mtp_unlock(&queue->lock);
}

void mtp_queue_fence_waiters(struct mtp_queue *queue)
{
    if (!queue->queues->streams_keep_blocks || !mtp_try_lock(&queue->lock))
        return;
    if (!load_relaxed(&queue->is_weak) &&
        !(mtp_queue_is_callers_own(queue) && queue->queues->store->backend.fence_record))
        close_and_fence(queue);
    else if (close_for_waiters(queue) == MTPOOL_OK && newest_lacks_fence(queue) &&
             fence_newest(queue, true) == MTPOOL_OK)
        mtp_owner_clear_backlog(&queue->owner);
    collect(queue, &(struct mtp_poll_result){0});
    mtp_unlock(&queue->lock);
}

/* Advances every queue. The epoch of `left_open`, which may be NULL, is closed only if it has
 * waiters. */
static struct mtp_poll_result advance_all(struct mtp_queues *queues,
                                          const struct mtp_queue *left_open,
                                          enum mtp_advance advance, mtp_deadline deadline)
{
    /* Fencing the deferred queue may leave waiters in the streams' queues (all_streams.h). So the
     * deferred queue is closed before the streams, and polled again after them. What the first poll
     * awaited is stale by then, so it is dropped. */
    struct mtp_poll_result poll = {0};
    if (advance == MTP_CLOSE_AND_COLLECT)
        mtp_queue_advance(&queues->deferred, advance, deadline, &poll);
    poll = (struct mtp_poll_result){.finished = poll.finished, .error = poll.error};
    for (struct mtp_queue *queue = &queues->deferred; (queue = mtp_queue_next(queues, queue));)
        mtp_queue_advance(
            queue,
            queue == left_open && mtp_mpsc_stack_is_empty(&queue->waiters) ? MTP_COLLECT : advance,
            deadline, &poll);
    mtp_queue_advance(&queues->deferred, MTP_COLLECT, deadline, &poll);
    /* Finishing a stream's epoch may have just moved a destroyed graph's block to the deferred
     * queue, where it has no fence yet. */
    poll.awaits_device |= atomic_load(&queues->deferred.owner.unfenced);
    return poll;
}

struct mtp_poll_result mtp_queues_advance(struct mtp_queues *queues, enum mtp_advance advance,
                                          mtp_deadline deadline)
{
    return advance_all(queues, NULL, advance, deadline);
}

struct mtp_poll_result mtp_queues_advance_for(struct mtp_queue *own)
{
    return advance_all(own->queues, own, MTP_CLOSE_AND_COLLECT, MTP_AT_ONCE);
}

bool mtp_queues_may_have_more_for(struct mtp_queue *own)
{
    struct mtp_queues *queues = own->queues;
    if (load_relaxed(&queues->bytes_awaiting_uses))
        return true;
    for (struct mtp_queue *queue = NULL; (queue = mtp_queue_next(queues, queue));)
        if ((queue != own && load_relaxed(&queue->owner.unfenced)) ||
            load_relaxed(&queue->owner.open_epoch) !=
                load_relaxed(&queue->owner.first_undone_epoch))
            return true;
    return false;
}

bool mtp_queues_backlog_is_due(struct mtp_queue *own)
{
    struct mtp_queues *queues = own->queues;
    /* The requesting queue can reuse its own backlog, so that does not count, unless some freed
     * blocks still have waiters, because the queue cannot reuse those. */
    const struct mtp_queue *exempt = load_relaxed(&queues->bytes_awaiting_uses) ? NULL : own;
    size_t blocks = 0;
    size_t bytes = 0;
    for (struct mtp_queue *queue = NULL; (queue = mtp_queue_next(queues, queue));) {
        if (queue != exempt && !mtp_queue_can_fence(queue)) {
            blocks += load_relaxed(&queue->owner.backlog_blocks);
            bytes += load_relaxed(&queue->owner.backlog_bytes);
        }
    }
    return blocks >= MTP_BACKLOG_BLOCKS || bytes >= MTP_BACKLOG_BYTES;
}

void mtp_queue_fence_if_due(struct mtp_queue *queue, unsigned size_class)
{
    if (mtp_queue_keeps_blocks(queue))
        return;
    size_t reserved = load_relaxed(&queue->queues->store->reserved);
    bool is_due =
        mtp_class_is_small(size_class)
            ? mtp_depot_is_full(&queue->depot, queue->queues->slabs, size_class)
            : load_relaxed(&queue->owner.backlog_bytes) > reserved / MTP_BACKLOG_DIVISOR &&
                  load_relaxed(&queue->owner.backlog_blocks) >= MTP_FEWEST_BLOCKS_PER_FENCE;
    if (is_due && mtp_queue_can_fence(queue))
        mtp_queue_advance(queue, MTP_CLOSE_AND_COLLECT, MTP_AT_ONCE, &(struct mtp_poll_result){0});
}

bool mtp_queue_recall_from_drain(struct mtp_queue *queue, mtp_deadline deadline)
{
    if (!mtp_lock_until(&queue->lock, deadline))
        return false;
    bool found = false;
    for (struct mtp_epoch *epoch = queue->oldest; epoch; epoch = epoch->next)
        found |= mtp_waiters_recall(queue, &epoch->waiters);
    mtp_unlock(&queue->lock);
    return found;
}

mtpool_status mtp_queue_detach(struct mtp_queue *queue)
{
    mtp_lock_until(&queue->lock, MTP_NEVER);
    /* A final fence is needed even if nothing was freed, because live blocks may carry this
     * stream's tag. */
    mtp_owner_mark_unfenced(&queue->owner);
    mtpool_status status = close_and_fence(queue);
    if (status == MTPOOL_OK && mtp_queue_keeps_blocks(queue))
        status = mtp_queue_close_epoch(queue);
    /* If a later synchronize can replace the fence, the detach succeeds despite a driver error,
     * since the program will destroy a broken stream anyway. It also succeeds if a capture keeps an
     * unnamed queue from being fenced, since that queue's fence does not need the stream. */
    if ((status == MTPOOL_DRIVER_ERROR || (status == MTPOOL_NOT_READY && queue->is_unnamed)) &&
        queue->queues->store->backend.synchronize)
        status = MTPOOL_OK;
    if (status == MTPOOL_OK) {
        atomic_store(&queue->serial, 0);
        atomic_store(&queue->life, MTP_QUEUE_DETACHED);
    }
    mtp_unlock(&queue->lock);
    if (status == MTPOOL_OK)
        mtp_grace_await(&queue->queues->capture_queries, MTP_NEVER);
    return status;
}

void mtp_queues_destroy_fences(struct mtp_queues *queues)
{
    for (struct mtp_queue *queue = NULL; (queue = mtp_queue_next(queues, queue));) {
        if (queue->has_handoff_fence)
            MTP_BACKEND_CALL(queues->store, fence_destroy, queue->handoff_fence);
        for (struct mtp_epoch *epoch = queue->oldest; epoch; epoch = epoch->next)
            if (epoch->fenced && !epoch->all_streams)
                MTP_BACKEND_CALL(queues->store, fence_destroy, epoch->fence);
    }
}
