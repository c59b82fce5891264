#include "stream/capturing.h"

#include "base/error.h"

static bool is_capturing(struct mtp_queue *queue)
{
    if (queue->is_unnamed || atomic_load(&queue->life) != MTP_QUEUE_ATTACHED)
        return false;
    void *native = atomic_load(&queue->native);
    return native && MTP_BACKEND_CALL(queue->queues->store, stream_is_capturing, native);
}

/* The program may destroy a stream as soon as it has detached it. So mtp_queue_detach() first marks
 * the queue as detached, and then waits for the grace period `capture_queries`. */
bool mtp_queues_any_capturing(struct mtp_queues *queues)
{
    if (!queues->store->backend.stream_is_capturing)
        return false;
    bool found = false;
    unsigned side = mtp_grace_enter(&queues->capture_queries);
    for (struct mtp_queue *queue = NULL; !found && (queue = mtp_queue_next(queues, queue));)
        found = is_capturing(queue);
    mtp_grace_leave(&queues->capture_queries, side);
    return found || MTP_BACKEND_CALL(queues->store, stream_is_capturing, NULL);
}

bool mtp_queues_hold_off_captures(struct mtp_queues *queues)
{
    if (!mtp_gate_try_enter(mtp_store_capture_gate(queues->store)))
        return false;
    if (!mtp_queues_any_capturing(queues))
        return true;
    mtp_queues_allow_captures(queues);
    return false;
}

void mtp_queues_allow_captures(struct mtp_queues *queues)
{
    mtp_gate_leave(mtp_store_capture_gate(queues->store));
}

mtpool_status mtp_refuse_during_capture(void)
{
    return mtp_note_cause(MTPOOL_NOT_READY,
                          "a graph capture is open, and waiting for the device would ruin it");
}
