/* Adding and waking waiters, and releasing a block after its last waiter. */
#include "stream/use_list.h"

void mtp_use_destroy(struct mtp_queues *queues, struct mtp_use *use)
{
    if (use != &use->use_list->own)
        mtp_meta_free(queues->store->meta, use, sizeof *use);
}

void mtp_use_list_destroy(struct mtp_queues *queues, struct mtp_use_list *use_list)
{
    struct mtp_link *uses = mtp_append_list_take_all(&use_list->uses);
    for (struct mtp_link *link; (link = mtp_list_pop(&uses));)
        mtp_use_destroy(queues, mtp_use_of(link));
    mtp_meta_free(queues->store->meta, use_list, sizeof *use_list);
}

void mtp_use_wait_in_queue(struct mtp_queue *queue, struct mtp_use *use)
{
    size_t size = use->use_list->size; /* the use list may be gone right after the push */
    atomic_fetch_add(&use->use_list->references, 1);
    mtp_mpsc_stack_push(&queue->waiters, &use->link);
    mtp_owner_note_given(&queue->owner, size != 0, size);
}

void mtp_use_wait_for_graph(struct mtp_queues *queues, struct mtp_use *use)
{
    struct mtp_use_list *use_list = use->use_list;
    MTP_ASSERT(load_relaxed(&use_list->references));
    atomic_fetch_add(&use_list->references, 1);
    if (!mtp_graph_add_waiter(use->graph, &use->link)) {
        atomic_fetch_sub(&use_list->references, 1);
        mtp_use_destroy(queues, use);
    }
}

/* Frees the block to its final queue. That subtracts the block from `handed_out`, from which it was
 * already subtracted when it began to wait, so it is first added back. */
static void release_block(struct mtp_queues *queues, struct mtp_use_list *use_list)
{
    sub_relaxed(&queues->bytes_awaiting_uses, use_list->size);
    if (use_list->is_for_drain)
        sub_relaxed(&queues->blocks_awaiting_drain, 1);
    mtp_counter_restore(&queues->store->map.handed_out,
                        mtp_counter_shard_for_block(queues->slabs, use_list->size_class,
                                                    mtp_entry_span(use_list->entry)),
                        use_list->size);
    mtp_queue_give(use_list->queue, use_list->size_class, use_list->entry, 1);
}

void mtp_use_list_unref(struct mtp_queues *queues, struct mtp_use_list *use_list)
{
    MTP_ASSERT(load_relaxed(&use_list->references));
    if (atomic_fetch_sub(&use_list->references, 1) != 1)
        return;
    if (use_list->then_deferred) {
        use_list->then_deferred = false;
        mtp_use_wait_in_queue(&queues->deferred, &use_list->own);
        return;
    }
    if (use_list->size)
        release_block(queues, use_list);
    mtp_use_list_destroy(queues, use_list);
}

void mtp_waiters_wake(struct mtp_queues *queues, struct mtp_link *waiters)
{
    for (struct mtp_link *link; (link = mtp_list_pop(&waiters));) {
        struct mtp_use_list *use_list = mtp_use_of(link)->use_list;
        mtp_use_destroy(queues, mtp_use_of(link));
        mtp_use_list_unref(queues, use_list);
    }
}

bool mtp_waiters_recall(struct mtp_queue *queue, struct mtp_link **waiters)
{
    bool found = false;
    while (*waiters) {
        struct mtp_use_list *use_list = mtp_use_of(*waiters)->use_list;
        if (use_list->is_for_drain) {
            MTP_ASSERT(*waiters == &use_list->own.link);
            mtp_list_pop(waiters);
            use_list->queue = queue;
            mtp_use_list_unref(queue->queues, use_list);
            found = true;
        } else {
            waiters = &(*waiters)->next;
        }
    }
    return found;
}
