/* Waiting for all streams by leaving a waiter in each: see all_streams.h. */
#include "stream/all_streams.h"

struct mtp_use_list *mtp_all_streams_wait_create(struct mtp_queues *queues)
{
    struct mtp_use_list *use_list = mtp_meta_alloc(queues->store->meta, sizeof *use_list);
    if (!use_list)
        return NULL;
    store_relaxed(&use_list->references, 1);
    for (struct mtp_queue *queue = &queues->deferred; (queue = mtp_queue_next(queues, queue));) {
        if (atomic_load(&queue->life) == MTP_QUEUE_RETIRED)
            continue;
        struct mtp_use *use = mtp_meta_alloc(queues->store->meta, sizeof *use);
        if (!use) {
            mtp_use_list_unref(queues, use_list);
            return NULL;
        }
        use->use_list = use_list;
        mtp_use_wait_in_queue(queue, use);
    }
    return use_list;
}

bool mtp_all_streams_wait_is_over(struct mtp_use_list *use_list)
{
    return atomic_load(&use_list->references) == 1;
}
