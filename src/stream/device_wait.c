/* Waiting for all the work on a device, which finishes every epoch that was closed beforehand. */
#include "base/error.h"
#include "base/os.h"
#include "chunk/in_flight.h"
#include "stream/capturing.h"
#include "stream/closed_epoch.h"
#include "stream/epoch.h"
#include "stream/stranded.h"

/* Lets a synchronize serve a queue whose lock is held by a stalled thread. A synchronize needs no
 * fence, so the open epoch's contents can move to a private epoch, which is added to `bypasses`.
 * The queue stays marked as unfenced, because only the lock's holder may clear that flag. */
static void bypass(struct mtp_queue *queue, struct mtp_epoch **bypasses)
{
    struct mtp_epoch *epoch = mtp_meta_alloc(queue->queues->store->meta, sizeof *epoch);
    if (epoch) {
        *epoch = (struct mtp_epoch){.next = *bypasses, .bypassed = queue};
        mtp_epoch_move_frees(queue, epoch);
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
        (are_done ? mtp_epoch_release_contents : put_back)(epoch->bypassed, epoch);
        mtp_meta_free(queues->store->meta, epoch, sizeof *epoch);
    }
}

/* Closes every queue's epoch, synchronizes the device, and finishes those epochs. */
static mtpool_status synchronize(struct mtp_queues *queues, mtp_deadline deadline)
{
    if (!mtp_queues_hold_off_captures(queues))
        return mtp_refuse_during_capture();
    struct mtp_epoch *bypasses = NULL;
    struct mtp_in_flight in_flight; /* bypasses hide their blocks from searches */
    mtp_in_flight_begin(queues->store, &in_flight);
    for (struct mtp_queue *queue = NULL; (queue = mtp_queue_next(queues, queue));) {
        if (mtp_lock_until(&queue->lock, deadline)) {
            mtp_owner_clear_backlog(&queue->owner);
            /* If metadata runs out, the blocks wait for the next synchronize. */
            mtp_queue_close_epoch(queue);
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
    mtp_queues_allow_captures(queues);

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
    /* `covered` may include an epoch that another thread has closed since the first round. The
     * second round records the fences that such an epoch needs, and brings `poll` up to date. */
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
