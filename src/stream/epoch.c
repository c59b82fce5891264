/* Closing, fencing and finishing the epochs of queues, and waiting for the whole device. */
#include "stream/epoch.h"

#include "base/error.h"
#include "base/os.h"
#include "base/tuning.h"
#include "chunk/in_flight.h"
#include "stream/all_streams.h"
#include "stream/stranded.h"

/* A closed epoch. Each queue keeps a list of these, from the oldest to the newest. */
struct mtp_epoch {
    struct mtp_epoch *next;
    uint32_t number;  /* the number that the epoch's pending extents carry */
    bool has_frees;   /* false if the epoch has only waiters */
    bool fenced;      /* `fence` or `all_streams` is valid */
    uint64_t closing; /* the epoch's number in the whole pool: see `closings` */
    void *fence;
    struct mtp_use_list *all_streams; /* replaces a fence on the whole device */
    struct mtp_link *magazines;
    struct mtp_link *waiters;
    struct mtp_queue *bypassed; /* the queue, for an epoch that bypass() made */
};

static bool is_synchronized(struct mtp_queues *queues, const struct mtp_epoch *epoch)
{
    return epoch->closing <= atomic_load(&queues->synchronized);
}

/* ---- Finishing. The caller holds the queue's lock, unless bypass() made the epoch. ---- */

/* Releases the small blocks, waiters and pending extents of an epoch that is done. */
static void release_contents(struct mtp_queue *queue, struct mtp_epoch *epoch)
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
    release_contents(queue, epoch);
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

/* Finishes the queue's epochs that are done, oldest first. An epoch without a fence is judged by
 * the next epoch that has one. A detached queue is retired after its last epoch. */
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

/* ---- Closing. The caller holds the queue's lock, except where a comment says otherwise. ---- */

static void collect_waiters(struct mtp_queue *queue, struct mtp_epoch *epoch)
{
    struct mtp_link *waiters = mtp_mpsc_stack_take_all(&queue->waiters);
    for (struct mtp_link *link; (link = mtp_list_pop(&waiters));)
        mtp_list_push(&epoch->waiters, link);
}

/* Moves the contents of the queue's open epoch to `epoch`. This step needs no lock, so bypass() can
 * use it too. */
static void collect_frees(struct mtp_queue *queue, struct mtp_epoch *epoch)
{
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++) {
        size_t bytes =
            mtp_depot_take_all(&queue->depot, queue->queues->slabs, size_class, &epoch->magazines);
        if (bytes)
            add_relaxed(&queue->epoch_bytes, bytes);
    }
    collect_waiters(queue, epoch);
    epoch->has_frees = true;
    epoch->number = mtp_owner_close_epoch(&queue->owner);
    mtp_race_point();
}

/* Like collect_frees(), but also clears the queue's `unfenced` flag, which says that the open
 * epoch has something in it. The flag is cleared before the blocks are taken, so a concurrent
 * free that is missed here finds the flag clear and sets it again. */
static void take_frees(struct mtp_queue *queue, struct mtp_epoch *epoch)
{
    atomic_store(&queue->owner.unfenced, false); /* pairs with mtp_owner_mark_unfenced() */
    if (mtp_queue_can_fence(queue))
        mtp_owner_clear_backlog(&queue->owner);
    mtp_race_point();
    collect_frees(queue, epoch);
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

/* Closes the open epoch, unless it is empty or the stream is capturing. It records no fence. */
static mtpool_status close_epoch(struct mtp_queue *queue)
{
    if (!atomic_load(&queue->owner.unfenced) || load_relaxed(&queue->capture))
        return MTPOOL_OK;
    if (load_relaxed(&queue->life) != MTP_QUEUE_ATTACHED) {
        /* The stream has been detached, so its final epoch covers these late frees. If that epoch
         * is already done, they are released at once. */
        struct mtp_epoch done = {0};
        take_frees(queue, queue->newest ? queue->newest : &done);
        if (!queue->newest)
            release_contents(queue, &done);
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
    collect_waiters(queue, epoch);
    epoch->closing = atomic_fetch_add(&queue->queues->closings, 1) + 1;
    return MTPOOL_OK;
}

/* Asks the back end whether the queue's stream is capturing. It takes the queue's lock itself,
 * which keeps the stream from being detached, and so from being destroyed, during the call. If
 * it cannot get the lock in time, the answer is false. */
static bool is_capturing(struct mtp_queue *queue)
{
    if (queue->is_unnamed || !mtp_lock_until(&queue->lock, mtp_deadline_in(MTP_LONGEST_PREEMPTION)))
        return false;
    bool answer =
        load_relaxed(&queue->life) == MTP_QUEUE_ATTACHED && load_relaxed(&queue->native) &&
        MTP_BACKEND_CALL(queue->queues->store, stream_is_capturing, load_relaxed(&queue->native));
    mtp_unlock(&queue->lock);
    return answer;
}

bool mtp_queues_any_capturing(struct mtp_queues *queues)
{
    if (!queues->store->backend.stream_is_capturing)
        return false;
    for (struct mtp_queue *queue = NULL; (queue = mtp_queue_next(queues, queue));)
        if (is_capturing(queue))
            return true;
    return MTP_BACKEND_CALL(queues->store, stream_is_capturing, NULL);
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
    struct mtp_gate *gate = mtp_store_capture_gate(store);
    if (!mtp_gate_try_enter(gate))
        return MTPOOL_NOT_READY;
    mtpool_status status = mtp_queues_any_capturing(queues)
                               ? MTPOOL_NOT_READY
                               : MTP_STORE_CALL(store, fence_record_device, &epoch->fence);
    mtp_gate_leave(gate);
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
        mtp_queue_keeps_blocks(queue) ? close_for_waiters(queue) : close_epoch(queue);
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
     * deferred queue is closed before the streams, and what it awaits is determined after them. */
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
    /* A block of an ended graph waits for its streams, and only then joins the deferred queue. */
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
    /* The requesting queue can reuse its own backlog, so that does not count, unless some blocks
     * are waiting with use lists. */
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
        status = close_epoch(queue);
    /* Two failures do not prevent the detach, if a later synchronize can replace the fence. The
     * program will destroy a broken stream whatever the result is, and an unnamed queue does not
     * need its stream in order to be fenced. */
    if ((status == MTPOOL_DRIVER_ERROR || (status == MTPOOL_NOT_READY && queue->is_unnamed)) &&
        queue->queues->store->backend.synchronize)
        status = MTPOOL_OK;
    if (status == MTPOOL_OK) {
        atomic_store(&queue->serial, 0);
        atomic_store(&queue->life, MTP_QUEUE_DETACHED);
    }
    mtp_unlock(&queue->lock);
    return status;
}

/* ---- Waiting for the device ---- */

mtpool_status mtp_refuse_during_capture(void)
{
    return mtp_note_cause(MTPOOL_NOT_READY,
                          "a graph capture is open, and waiting for the device would ruin it");
}

/* Lets a synchronize serve a queue whose lock is held by a stalled thread. A synchronize needs no
 * fence, so the open epoch's contents can move to a private epoch, which is added to `bypasses`.
 * The queue stays marked as unfenced, because only the lock's holder may clear that flag. */
static void bypass(struct mtp_queue *queue, struct mtp_epoch **bypasses)
{
    struct mtp_epoch *epoch = mtp_meta_alloc(queue->queues->store->meta, sizeof *epoch);
    if (epoch) {
        *epoch = (struct mtp_epoch){.next = *bypasses, .bypassed = queue};
        collect_frees(queue, epoch);
        *bypasses = epoch;
    }
}

/* Returns the small blocks and waiters of a bypass to the queue, after a failed synchronize. */
static void put_back(struct mtp_queue *queue, struct mtp_epoch *epoch)
{
    for (struct mtp_link *link; (link = mtp_list_pop(&epoch->magazines));) {
        sub_relaxed(&queue->epoch_bytes,
                    mtp_magazine_bytes(queue->queues->slabs, mtp_magazine_of(link)));
        mtp_depot_push(&queue->depot, queue->queues->slabs, mtp_magazine_of(link));
    }
    for (struct mtp_link *link; (link = mtp_list_pop(&epoch->waiters));)
        mtp_mpsc_stack_push(&queue->waiters, link);
    ck_pr_fence_atomic_load(); /* as in note_put_in_depot() */
    mtp_owner_mark_unfenced(&queue->owner);
}

static void end_bypasses(struct mtp_queues *queues, struct mtp_epoch *bypasses, bool are_done)
{
    for (struct mtp_epoch *epoch; (epoch = bypasses);) {
        bypasses = epoch->next;
        (are_done ? release_contents : put_back)(epoch->bypassed, epoch);
        mtp_meta_free(queues->store->meta, epoch, sizeof *epoch);
    }
}

/* Closes every queue's epoch, synchronizes the device, and finishes those epochs. */
static mtpool_status synchronize(struct mtp_queues *queues, mtp_deadline deadline)
{
    struct mtp_gate *gate = mtp_store_capture_gate(queues->store);
    if (!mtp_gate_try_enter(gate))
        return mtp_refuse_during_capture();
    if (mtp_queues_any_capturing(queues)) {
        mtp_gate_leave(gate);
        return mtp_refuse_during_capture();
    }
    struct mtp_epoch *bypasses = NULL;
    struct mtp_in_flight in_flight; /* bypasses hide their blocks from searches */
    mtp_in_flight_begin(queues->store, &in_flight);
    for (struct mtp_queue *queue = NULL; (queue = mtp_queue_next(queues, queue));) {
        if (mtp_lock_until(&queue->lock, deadline)) {
            mtp_owner_clear_backlog(&queue->owner);
            close_epoch(queue); /* if metadata runs out, the blocks wait for the next time */
            mtp_unlock(&queue->lock);
        } else if (deadline != MTP_AT_ONCE) {
            bypass(queue, &bypasses);
        }
    }
    /* This is read before the synchronize, which does not cover epochs that close during it. */
    uint64_t covered = atomic_load(&queues->closings);
    mtpool_status status = mtp_store_synchronize(queues->store);
    if (status == MTPOOL_OK)
        atomic_raise(&queues->synchronized, covered);
    end_bypasses(queues, bypasses, status == MTPOOL_OK);
    mtp_in_flight_end(&in_flight);
    mtp_gate_leave(gate);

    if (status == MTPOOL_OK)
        mtp_queues_advance(queues, MTP_COLLECT, deadline);
    return status;
}

/* Whether any epoch whose pool-wide number is at most `closing` is unfinished. */
static bool has_epoch_up_to(struct mtp_queues *queues, uint64_t closing)
{
    bool found = false;
    for (struct mtp_queue *queue = NULL; !found && (queue = mtp_queue_next(queues, queue));) {
        mtp_lock_until(&queue->lock, MTP_NEVER);
        found = queue->oldest && queue->oldest->closing <= closing;
        mtp_unlock(&queue->lock);
    }
    return found;
}

/* Replaces a synchronize if the back end has none: fences every queue, and polls those fences. */
static mtpool_status wait_for_every_stream(struct mtp_queues *queues)
{
    for (struct mtp_queue *queue = NULL; (queue = mtp_queue_next(queues, queue));) {
        if (atomic_load(&queue->capture))
            return mtp_refuse_during_capture();
        mtp_owner_mark_unfenced(&queue->owner);
    }
    struct mtp_poll_result poll = mtp_queues_advance(queues, MTP_CLOSE_AND_COLLECT, MTP_NEVER);
    uint64_t covered = atomic_load(&queues->closings);
    if (!poll.error)
        poll = mtp_queues_advance(queues, MTP_CLOSE_AND_COLLECT, MTP_NEVER);
    for (unsigned round = 0; !poll.error && has_epoch_up_to(queues, covered);) {
        if (!poll.awaits_fence)
            return mtp_note_cause(MTPOOL_NOT_READY, "a stream cannot be fenced yet");
        mtp_os_back_off(&round);
        poll = mtp_queues_advance(queues, MTP_COLLECT, MTP_NEVER);
    }
    return poll.error;
}

mtpool_status mtp_queues_wait_for_device(struct mtp_queues *queues, mtp_deadline deadline)
{
    bool recovering = deadline != MTP_AT_ONCE && mtp_stranded_begin_recovery(queues);
    atomic_fetch_add(&queues->synchronizers, 1);
    mtpool_status status = queues->store->backend.synchronize ? synchronize(queues, deadline)
                                                              : wait_for_every_stream(queues);
    atomic_fetch_sub(&queues->synchronizers, 1);
    if (recovering)
        mtp_stranded_end_recovery(queues, status == MTPOOL_OK);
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
