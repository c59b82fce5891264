#include "stream/uses.h"

#include "stream/graph.h"
#include "stream/stranded.h"

struct use {
    struct mtp_link link;
    struct mtp_use_list *use_list;
    unsigned tag;
    struct mtp_graph_ref graph; /* none unless the stream was capturing */
};

struct mtp_use_list {
    struct mtp_append_list uses;

    /* From the free on. */
    _Atomic size_t holders; /* the waiters, and whoever is still handing them out */
    struct use own;         /* the waiter for the queue that frees the block */
    union mtp_word entry[MTP_TRACKED_WORDS];
    size_t size; /* 0 in a wait for all streams */
    unsigned size_class;
    bool then_deferred;
    bool is_for_drain;       /* and for no other reason */
    struct mtp_queue *queue; /* where the block goes in the end */
};

static struct use *use_of(struct mtp_link *link)
{
    return container_of(link, struct use, link);
}

static void destroy_use(struct mtp_queues *queues, struct use *use)
{
    if (use != &use->use_list->own)
        mtp_meta_free(queues->store->meta, use, sizeof *use);
}

static void destroy_use_list(struct mtp_queues *queues, struct mtp_use_list *use_list)
{
    struct mtp_link *uses = mtp_append_list_take_all(&use_list->uses);
    for (struct mtp_link *link; (link = mtp_list_pop(&uses));)
        destroy_use(queues, use_of(link));
    mtp_meta_free(queues->store->meta, use_list, sizeof *use_list);
}

/* ---- While the block is live ---- */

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
            destroy_use_list(queues, fresh);
    }
    atomic_fetch_or(block->state, MTP_STATE_HAS_USES);
    return use_list;
}

bool mtp_uses_add(struct mtp_queue *queue, const struct mtp_block *block)
{
    struct mtp_use_list *use_list = use_list_for(queue->queues, block);
    if (!use_list)
        return false;
    const struct use wanted = {.use_list = use_list,
                               .tag = load_relaxed(&queue->tag),
                               .graph = mtp_graph_capturing(queue)};
    for (struct mtp_link *link = mtp_append_list_first(&use_list->uses); link; link = link->next)
        if (use_of(link)->tag == wanted.tag && mtp_graph_is_same(use_of(link)->graph, wanted.graph))
            return true;

    struct use *use = mtp_meta_alloc_dirty(queue->queues->store->meta, sizeof *use);
    if (!use)
        return false;
    *use = wanted;
    mtp_append_list_add(&use_list->uses, &use->link);
    return true;
}

/* ---- Waiting ---- */

static void wait_in_queue(struct mtp_queue *queue, struct use *use)
{
    size_t size = use->use_list->size; /* the use list may be gone right after the push */
    atomic_fetch_add(&use->use_list->holders, 1);
    mtp_mpsc_stack_push(&queue->waiters, &use->link);
    mtp_owner_note_given(&queue->owner, size != 0, size);
}

static void wait_for_end_of_graph(struct mtp_queues *queues, struct use *use)
{
    struct mtp_use_list *use_list = use->use_list;
    atomic_fetch_add(&use_list->holders, 1);
    if (!mtp_graph_add_waiter(use->graph, &use->link)) {
        atomic_fetch_sub(&use_list->holders, 1);
        destroy_use(queues, use);
    }
}

static void pass_on(struct mtp_queues *queues, struct mtp_use_list *use_list)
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

void mtp_use_list_drop(struct mtp_queues *queues, struct mtp_use_list *use_list)
{
    if (atomic_fetch_sub(&use_list->holders, 1) != 1)
        return;
    if (use_list->then_deferred) {
        use_list->then_deferred = false;
        wait_in_queue(&queues->deferred, &use_list->own);
        return;
    }
    if (use_list->size)
        pass_on(queues, use_list);
    destroy_use_list(queues, use_list);
}

void mtp_waiters_wake(struct mtp_queues *queues, struct mtp_link *waiters)
{
    for (struct mtp_link *link; (link = mtp_list_pop(&waiters));) {
        struct mtp_use_list *use_list = use_of(link)->use_list;
        destroy_use(queues, use_of(link));
        mtp_use_list_drop(queues, use_list);
    }
}

bool mtp_waiters_recall(struct mtp_queue *queue, struct mtp_link **waiters)
{
    bool found = false;
    while (*waiters) {
        struct mtp_use_list *use_list = use_of(*waiters)->use_list;
        if (use_list->is_for_drain) {
            MTP_ASSERT(*waiters == &use_list->own.link);
            mtp_list_pop(waiters);
            use_list->queue = queue;
            mtp_use_list_drop(queue->queues, use_list);
            found = true;
        } else {
            waiters = &(*waiters)->next;
        }
    }
    return found;
}

/* ---- Freeing ---- */

/* The queue that a use still has to wait in, beside `freeing`; NULL for none. */
static struct mtp_queue *other_queue(struct mtp_queue *freeing, const struct use *use, bool idle)
{
    struct mtp_queue *queue = mtp_queue_of_tag(freeing->queues, use->tag);
    return idle || queue == freeing || mtp_queue_is_plain(queue) ? NULL : queue;
}

static bool is_used_by_graph(struct mtp_use_list *use_list)
{
    for (struct mtp_link *link = mtp_append_list_first(&use_list->uses); link; link = link->next)
        if (use_of(link)->graph.graph)
            return true;
    return false;
}

static bool matters_beyond(struct mtp_queue *queue, struct mtp_use_list *use_list, bool idle)
{
    for (struct mtp_link *link = mtp_append_list_first(&use_list->uses); link; link = link->next)
        if (use_of(link)->graph.graph || other_queue(queue, use_of(link), idle))
            return true;
    return false;
}

static void hand_out_waiters(struct mtp_queue *queue, struct mtp_use_list *use_list, bool idle,
                             mtp_waiter_notice *notice)
{
    struct mtp_link *uses = mtp_append_list_take_all(&use_list->uses);
    for (struct mtp_link *link; (link = mtp_list_pop(&uses));) {
        struct use *use = use_of(link);
        struct mtp_queue *other = use->graph.graph ? NULL : other_queue(queue, use, idle);
        if (other) {
            wait_in_queue(other, use);
            notice(other);
        } else if (use->graph.graph) {
            wait_for_end_of_graph(queue->queues, use);
        } else {
            destroy_use(queue->queues, use);
        }
    }
}

static struct mtp_use_list *take_use_list(struct mtp_queues *queues, const struct mtp_block *block)
{
    if (!(load_relaxed(block->state) & MTP_STATE_HAS_USES))
        return NULL;
    return atomic_exchange(mtp_block_uses(queues->slabs, block), NULL);
}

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
        destroy_use_list(queues, use_list);
    count_waiting(queues, block);
    mtp_strand(queues, block->state, block->size);
}

static bool helps_drain(const struct mtp_queue *queue, const struct mtp_block *block)
{
    return mtp_queue_may_help_drain(queue) &&
           mtp_heap_window_has_span(mtp_heap_of(block->span), block->span);
}

bool mtp_uses_free_block(struct mtp_queue *queue, const struct mtp_block *block, bool idle,
                         mtp_waiter_notice *notice)
{
    struct mtp_queues *queues = queue->queues;
    if (atomic_load(&queue->capture) && !mtp_uses_add(queue, block)) {
        mtp_uses_strand_block(queues, block);
        return true;
    }
    bool is_drained = helps_drain(queue, block) && use_list_for(queues, block);
    struct mtp_use_list *use_list = take_use_list(queues, block);
    if (!use_list)
        return false;
    bool matters = matters_beyond(queue, use_list, idle);
    store_relaxed(block->state, MTP_STATE_FREE);
    if (!matters && !is_drained) {
        destroy_use_list(queues, use_list);
        return false;
    }

    /* When the graph pool is destroyed, its last replay may still be running on any stream. */
    use_list->then_deferred = is_used_by_graph(use_list);
    use_list->entry[0].block = (void *)block->address;
    use_list->entry[1].state = block->state;
    use_list->size = block->size;
    use_list->size_class = block->size_class;
    /* A stream's own order protects a block that goes back to it. */
    bool goes_back = mtp_queue_keeps_blocks(queue) && !use_list->then_deferred;
    use_list->queue = goes_back ? queue : &queues->plain;
    use_list->is_for_drain = !matters;
    if (use_list->is_for_drain)
        add_relaxed(&queues->blocks_awaiting_drain, 1);
    add_relaxed(&queues->bytes_awaiting_uses, block->size);
    count_waiting(queues, block);
    store_relaxed(&use_list->holders, 1);
    /* A drain's use list waits in this queue alone, even if a stale use's tag has a new owner. */
    if (matters)
        hand_out_waiters(queue, use_list, idle, notice);
    if (!goes_back && !mtp_queue_is_plain(queue))
        wait_in_queue(queue, &use_list->own);
    mtp_use_list_drop(queues, use_list);
    return true;
}

/* ---- Waiting for all streams ---- */

struct mtp_use_list *mtp_all_streams_wait_create(struct mtp_queues *queues)
{
    struct mtp_use_list *use_list = mtp_meta_alloc(queues->store->meta, sizeof *use_list);
    if (!use_list)
        return NULL;
    store_relaxed(&use_list->holders, 1);
    for (struct mtp_queue *queue = &queues->deferred; (queue = mtp_queue_next(queues, queue));) {
        if (atomic_load(&queue->life) == MTP_QUEUE_RETIRED)
            continue;
        struct use *use = mtp_meta_alloc(queues->store->meta, sizeof *use);
        if (!use) {
            mtp_use_list_drop(queues, use_list);
            return NULL;
        }
        use->use_list = use_list;
        wait_in_queue(queue, use);
    }
    return use_list;
}

bool mtp_all_streams_wait_is_over(struct mtp_use_list *use_list)
{
    return atomic_load(&use_list->holders) == 1;
}
