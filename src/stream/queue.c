/* Attaching streams to queues, and moving free blocks into and out of a queue. */
#include "stream/queue.h"

#include "base/error.h"

void mtp_queues_init(struct mtp_queues *queues, struct mtp_store *store, struct mtp_domain *domain)
{
    queues->store = store;
    queues->domain = domain;
    queues->slabs = &domain->slabs;
    queues->last_tag = MTP_TAG_PLAIN;
    queues->plain.queues = queues->deferred.queues = queues;
    queues->plain.owner.reuses = true;
    queues->deferred.owner.counts_backlog = queues->deferred.is_unnamed = true;
    store_relaxed(&queues->plain.tag, MTP_TAG_PLAIN);
    store_relaxed(&queues->plain.cacheable, true);
    store_relaxed(&queues->plain.life, MTP_QUEUE_ATTACHED);
    store_relaxed(&queues->deferred.life, MTP_QUEUE_ATTACHED);
}

struct mtp_queue *mtp_queue_next(struct mtp_queues *queues, struct mtp_queue *queue)
{
    if (!queue)
        return &queues->deferred;
    struct mtp_link *link =
        queue == &queues->deferred ? mtp_append_list_first(&queues->streams) : queue->link.next;
    return link ? container_of(link, struct mtp_queue, link) : NULL;
}

/* ---- Attaching ---- */

uint64_t mtp_thread_serial(void)
{
    static _Atomic uint64_t last;
    static MTP_THREAD_LOCAL uint64_t own;
    return own ? own : (own = add_relaxed(&last, 1) + 1);
}

/* Advances `last_tag` to an unused tag. Tags are assigned round-robin, so that a block which
 * outlives its stream is seldom attributed to a later stream with the same tag. */
static mtpool_status choose_tag(struct mtp_queues *queues)
{
    _Atomic(struct mtp_queue *) *by_tag = load_relaxed(&queues->by_tag);
    if (!by_tag) {
        by_tag = mtp_meta_alloc_sparse(queues->store->meta, (MTP_TAG_LAST + 1) * sizeof *by_tag);
        if (!by_tag)
            return MTPOOL_OUT_OF_MEMORY;
        store_release(&queues->by_tag, by_tag); /* pairs with the load in mtp_queue_of_tag() */
    }
    for (unsigned tries = 0; tries < MTP_TAG_LAST; tries++) {
        queues->last_tag =
            queues->last_tag < MTP_TAG_LAST ? queues->last_tag + 1 : MTP_TAG_PLAIN + 1;
        /* Pairs with the store in mtp_queue_retire(). */
        if (!load_acquire(&by_tag[queues->last_tag]))
            return MTPOOL_OK;
    }
    return mtp_note_cause(MTPOOL_LIMIT_EXCEEDED, "a pool has at most %d streams at a time",
                          MTP_TAG_LAST - MTP_TAG_PLAIN);
}

/* Returns a retired queue of this kind, or else a new one. Returns NULL if metadata runs out. */
static struct mtp_queue *reuse_or_create_queue(struct mtp_queues *queues, bool is_unnamed)
{
    for (struct mtp_queue *queue = &queues->deferred; (queue = mtp_queue_next(queues, queue));)
        if (atomic_load(&queue->life) == MTP_QUEUE_RETIRED && queue->is_unnamed == is_unnamed)
            return queue;

    struct mtp_queue *queue = mtp_meta_alloc(queues->store->meta, sizeof *queue);
    if (queue) {
        queue->queues = queues;
        queue->is_unnamed = is_unnamed;
        /* The CPU does not follow stream order, so a stream may not reuse CPU-accessible memory
         * early. */
        queue->owner.reuses = !(queues->store->backend.flags & MTPOOL_BACKEND_CPU_ACCESS);
        queue->owner.counts_backlog =
            !queue->owner.reuses || (!mtp_queue_can_fence(queue) && !queues->streams_keep_blocks);
        mtp_append_list_add(&queues->streams, &queue->link);
    }
    return queue;
}

mtpool_status mtp_queue_open(struct mtp_queues *queues, void *native, bool is_unnamed,
                             struct mtp_queue **opened)
{
    mtpool_status status = choose_tag(queues);
    if (status != MTPOOL_OK)
        return status;
    struct mtp_queue *queue = reuse_or_create_queue(queues, is_unnamed);
    if (!queue)
        return MTPOOL_OUT_OF_MEMORY;

    mtp_lock_until(&queue->lock, MTP_NEVER);
    atomic_store(&queue->native, native);
    atomic_store(&queue->is_weak, false);
    atomic_store(&queue->thread, 0);
    atomic_store(&queue->tracks_context, false);
    queue->attachments = 1;
    atomic_store(&queue->tag, (uint16_t)queues->last_tag);
    atomic_store(&queue->serial, ++queues->last_serial);
    atomic_store(&queue->life, MTP_QUEUE_ATTACHED);
    atomic_store(&queue->cacheable, queue->owner.reuses);
    mtp_unlock(&queue->lock);
    /* Pairs with the load in mtp_queue_of_tag(). */
    store_release(&load_relaxed(&queues->by_tag)[queues->last_tag], queue);
    *opened = queue;
    return MTPOOL_OK;
}

void mtp_queue_retire(struct mtp_queue *queue)
{
    /* The load and the store pair with those in choose_tag(), which may then reuse the tag. */
    MTP_ASSERT(load_relaxed(&queue->life) == MTP_QUEUE_DETACHED && !queue->oldest);
    store_release(&load_acquire(&queue->queues->by_tag)[load_relaxed(&queue->tag)], NULL);
    atomic_store(&queue->life, MTP_QUEUE_RETIRED);
}

/* ---- Free blocks ---- */

/* Marks the queue as unfenced after a push to its depot. `blocks` is the number of blocks that add
 * to the backlog, which excludes any that were only put back. */
static void note_put_in_depot(struct mtp_queue *queue, unsigned size_class, size_t blocks)
{
    /* Orders the push before the load of `unfenced`. Pairs with the store in take_frees(). */
    ck_pr_fence_atomic_load();
    mtp_owner_note_given(&queue->owner, blocks, blocks * mtp_class_size(size_class));
}

/* Blocks that wait for a stream do not count as handed out. A stalled stream can hold up any number
 * of them, and they would inflate the peak. */
static void count_waiting(struct mtp_slabs *slabs, const struct mtp_shard *own, unsigned size_class,
                          size_t blocks)
{
    mtp_counter_subtract(&slabs->map->handed_out, own->group, blocks * mtp_class_size(size_class));
}

static void count_no_longer_waiting(struct mtp_slabs *slabs, unsigned size_class, size_t blocks)
{
    mtp_counter_add(&slabs->map->handed_out, mtp_shard_here(slabs)->group,
                    blocks * mtp_class_size(size_class));
}

static inline size_t note_taken(struct mtp_queue *queue, size_t taken)
{
    if (taken)
        mtp_changes_note_move(&queue->queues->store->changes);
    return taken;
}

static MTP_NOINLINE size_t take_from_stream(struct mtp_queue *queue, unsigned size_class,
                                            union mtp_word *entries, size_t wanted)
{
    struct mtp_slabs *slabs = queue->queues->slabs;
    size_t taken =
        mtp_depot_take(&queue->depot, slabs, &queue->depot.stacks[size_class], entries, wanted);
    if (!taken)
        return 0;
    /* An epoch may have closed while this thread held the remainder of the magazine, so the queue
     * must be marked as unfenced again. */
    note_put_in_depot(queue, size_class, 0);
    count_no_longer_waiting(slabs, size_class, taken);
    return taken;
}

size_t mtp_queue_take(struct mtp_queue *queue, unsigned size_class, union mtp_word *entries,
                      size_t wanted, enum mtp_effort effort)
{
    size_t taken =
        mtp_queue_is_plain(queue) ? 0 : take_from_stream(queue, size_class, entries, wanted);
    if (!taken)
        taken = mtp_exchange_take(queue->queues->slabs, size_class, entries, wanted, effort);
    return note_taken(queue, taken);
}

size_t mtp_queue_take_fresh(struct mtp_queue *queue, unsigned size_class, struct mtp_span *span,
                            union mtp_word *entries, size_t wanted)
{
    struct mtp_slabs *slabs = queue->queues->slabs;
    if (!span->owner)
        return note_taken(queue, mtp_slabs_take_fresh(slabs, size_class, span, entries, wanted));

    /* The span was a pending extent, which the stream's work may still access. No block may stay
     * free in the slab, where others could take it, so the surplus goes to the stream's depot. */
    size_t blocks = mtp_slab_blocks(size_class);
    struct mtp_shard *own = mtp_shard_here(slabs);
    struct mtp_magazine *magazine = mtp_magazine_create(slabs, own, size_class, blocks);
    if (!magazine)
        return 0;
    size_t waiting = subtract_or_zero(blocks, wanted);
    /* Subtract the surplus first, or taking the whole slab could raise the peak. */
    count_waiting(slabs, own, size_class, waiting);
    if (!mtp_slabs_take_fresh(slabs, size_class, span, magazine->entries, blocks)) {
        count_no_longer_waiting(slabs, size_class, waiting);
        mtp_magazine_destroy(magazine);
        return 0;
    }
    size_t taken = mtp_depot_unload(&queue->depot, slabs, magazine, entries, wanted);
    note_put_in_depot(queue, size_class, 0);
    return note_taken(queue, taken);
}

bool mtp_queue_take_block(struct mtp_queue *queue, const struct mtp_block *block)
{
    struct mtp_slabs *slabs = queue->queues->slabs;
    bool found;
    if (mtp_queue_is_plain(queue)) {
        found = mtp_exchange_take_block(slabs, block);
    } else {
        found = mtp_depot_take_block(&queue->depot, slabs, block);
        note_put_in_depot(queue, block->size_class, 0);
        count_no_longer_waiting(slabs, block->size_class, found);
    }
    mtp_changes_note_move(&queue->queues->store->changes);
    return found;
}

void mtp_strand(struct mtp_queues *queues, mtp_state *state, size_t size)
{
    atomic_fetch_add(&queues->stranded_bytes, size);
    atomic_store(state, MTP_STATE_STRANDED);
}

static MTP_NOINLINE void give_to_stream(struct mtp_queue *queue, unsigned size_class,
                                        const union mtp_word *entries, size_t count)
{
    struct mtp_slabs *slabs = queue->queues->slabs;
    struct mtp_shard *own = mtp_shard_here(slabs);
    MTP_ASSERT(slabs->tracked);
    count_waiting(slabs, own, size_class, count);
    if (mtp_depot_put(&queue->depot, slabs, own, size_class, entries, count)) {
        note_put_in_depot(queue, size_class, count);
        return;
    }
    for (size_t i = 0; i < count; i++)
        mtp_strand(queue->queues, entries[i * MTP_TRACKED_WORDS + 1].state,
                   mtp_class_size(size_class));
}

static MTP_NOINLINE void give_spans(struct mtp_queue *queue, const union mtp_word *entries,
                                    size_t count)
{
    for (size_t i = 0; i < count; i++)
        mtp_queue_give_span(queue, mtp_entry_span(entries + i * MTP_TRACKED_WORDS));
}

void mtp_queue_give(struct mtp_queue *queue, unsigned size_class, union mtp_word *entries,
                    size_t count)
{
    MTP_ASSERT(count);
    if (!mtp_class_is_small(size_class))
        give_spans(queue, entries, count);
    else if (mtp_queue_is_plain(queue))
        mtp_exchange_give(queue->queues->slabs, size_class, entries, count);
    else
        give_to_stream(queue, size_class, entries, count);
}

size_t mtp_queue_small_bytes(struct mtp_queue *queue)
{
    return mtp_queue_is_plain(queue)
               ? mtp_exchange_depot_bytes(queue->queues->slabs)
               : mtp_depot_bytes(&queue->depot) + load_relaxed(&queue->epoch_bytes);
}
