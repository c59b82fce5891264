/* Building a live block's use list, and deciding at the free what the block must wait for. */
#include "stream/uses.h"

/* ---- While the block is live ---- */

/* Returns the block's use list, and creates it on first use. Returns NULL if metadata runs out. */
static struct mtp_use_list *use_list_for(struct mtp_queues *queues, const struct mtp_block *block)
{
    _Atomic(void *) *slot = mtp_block_uses(queues->slabs, block);
    if (!slot)
        return NULL;
    void *use_list = load_acquire(slot); /* pairs with the swap below */
    if (!use_list) {
        struct mtp_use_list *fresh = mtp_meta_alloc(queues->store->meta, sizeof *fresh);
        if (!fresh)
            return NULL;
        fresh->own.use_list = fresh;
        if (compare_swap(slot, &use_list, fresh))
            use_list = fresh;
        else
            mtp_use_list_destroy(queues, fresh);
    }
    atomic_fetch_or(block->state, MTP_STATE_HAS_USES);
    return use_list;
}

bool mtp_uses_add(struct mtp_queue *queue, const struct mtp_block *block)
{
    struct mtp_use_list *use_list = use_list_for(queue->queues, block);
    if (!use_list)
        return false;
    const struct mtp_use wanted = {.use_list = use_list,
                                   .tag = load_relaxed(&queue->tag),
                                   .graph = mtp_graph_capturing(queue)};
    for (struct mtp_link *link = mtp_append_list_first(&use_list->uses); link; link = link->next)
        if (mtp_use_of(link)->tag == wanted.tag &&
            mtp_graph_is_same(mtp_use_of(link)->graph, wanted.graph))
            return true;

    struct mtp_use *use = mtp_meta_alloc_dirty(queue->queues->store->meta, sizeof *use);
    if (!use)
        return false;
    *use = wanted;
    mtp_append_list_add(&use_list->uses, &use->link);
    return true;
}

/* ---- Freeing ---- */

/* Returns the queue in which a use has to wait, or NULL if it need not wait or its queue is
 * `freeing`. */
static struct mtp_queue *other_queue(struct mtp_queue *freeing, const struct mtp_use *use,
                                     bool idle)
{
    struct mtp_queue *queue = mtp_queue_of_tag(freeing->queues, use->tag);
    return idle || queue == freeing || mtp_queue_is_plain(queue) ? NULL : queue;
}

static bool is_used_by_graph(struct mtp_use_list *use_list)
{
    for (struct mtp_link *link = mtp_append_list_first(&use_list->uses); link; link = link->next)
        if (mtp_use_of(link)->graph.graph)
            return true;
    return false;
}

/* Whether the block has to wait for a graph, or for any queue other than `queue`. */
static bool has_other_users(struct mtp_queue *queue, struct mtp_use_list *use_list, bool idle)
{
    for (struct mtp_link *link = mtp_append_list_first(&use_list->uses); link; link = link->next)
        if (mtp_use_of(link)->graph.graph || other_queue(queue, mtp_use_of(link), idle))
            return true;
    return false;
}

/* Turns each use into a waiter in its queue or graph pool, and frees the uses that need no wait. */
static void add_waiters(struct mtp_queue *queue, struct mtp_use_list *use_list, bool idle,
                        mtp_waiter_callback *on_waiter)
{
    struct mtp_link *uses = mtp_append_list_take_all(&use_list->uses);
    for (struct mtp_link *link; (link = mtp_list_pop(&uses));) {
        struct mtp_use *use = mtp_use_of(link);
        struct mtp_queue *other = use->graph.graph ? NULL : other_queue(queue, use, idle);
        if (other) {
            mtp_use_wait_in_queue(other, use);
            on_waiter(other);
        } else if (use->graph.graph) {
            mtp_use_wait_for_graph(queue->queues, use);
        } else {
            mtp_use_destroy(queue->queues, use);
        }
    }
}

/* Detaches the block's use list and returns it, or returns NULL if there is none. */
static struct mtp_use_list *take_use_list(struct mtp_queues *queues, const struct mtp_block *block)
{
    if (!(load_relaxed(block->state) & MTP_STATE_HAS_USES))
        return NULL;
    return atomic_exchange(mtp_block_uses(queues->slabs, block), NULL);
}

/* A block that waits does not count as handed out. */
static void count_waiting(struct mtp_queues *queues, const struct mtp_block *block)
{
    mtp_counter_subtract(&queues->store->map.handed_out,
                         mtp_counter_shard_for_block(queues->slabs, block->size_class, block->span),
                         block->size);
}

void mtp_uses_strand_block(struct mtp_queues *queues, const struct mtp_block *block)
{
    struct mtp_use_list *use_list = take_use_list(queues, block);
    if (use_list)
        mtp_use_list_destroy(queues, use_list);
    count_waiting(queues, block);
    mtp_strand(queues, block->state, block->size);
}

static bool helps_drain(const struct mtp_queue *queue, const struct mtp_block *block)
{
    return mtp_queue_may_help_drain(queue) &&
           mtp_heap_window_has_span(mtp_heap_of(block->span), block->span);
}

bool mtp_uses_free_block(struct mtp_queue *queue, const struct mtp_block *block, bool idle,
                         mtp_waiter_callback *on_waiter)
{
    struct mtp_queues *queues = queue->queues;
    if (atomic_load(&queue->capture) && !mtp_uses_add(queue, block)) {
        mtp_uses_strand_block(queues, block);
        return true;
    }
    bool is_in_drain = helps_drain(queue, block) && use_list_for(queues, block);
    struct mtp_use_list *use_list = take_use_list(queues, block);
    if (!use_list)
        return false;
    bool must_wait = has_other_users(queue, use_list, idle);
    store_relaxed(block->state, MTP_STATE_FREE);
    if (!must_wait && !is_in_drain) {
        mtp_use_list_destroy(queues, use_list);
        return false;
    }

    /* When a graph pool is destroyed, the graph's last replay may still be running on any stream.
     * So the block must then wait for the whole device. */
    use_list->then_deferred = is_used_by_graph(use_list);
    use_list->entry[0].block = (void *)block->address;
    use_list->entry[1].state = block->state;
    use_list->size = block->size;
    use_list->size_class = block->size_class;
    /* A block that returns to the freeing stream needs no waiter there, because stream order
     * protects it. */
    bool stays_with_stream = mtp_queue_keeps_blocks(queue) && !use_list->then_deferred;
    use_list->queue = stays_with_stream ? queue : &queues->plain;
    use_list->is_for_drain = !must_wait;
    if (use_list->is_for_drain)
        add_relaxed(&queues->blocks_awaiting_drain, 1);
    add_relaxed(&queues->bytes_awaiting_uses, block->size);
    count_waiting(queues, block);
    store_relaxed(&use_list->references, 1);
    /* A block that waits only for a drain must have exactly one waiter, as mtp_waiters_recall()
     * assumes. Its uses are not examined again, since a stale tag may by now belong to a new
     * stream. */
    if (must_wait)
        add_waiters(queue, use_list, idle, on_waiter);
    if (!stays_with_stream && !mtp_queue_is_plain(queue))
        mtp_use_wait_in_queue(queue, &use_list->own);
    mtp_use_list_unref(queues, use_list);
    return true;
}
