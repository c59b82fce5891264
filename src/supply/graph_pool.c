#include "supply/graph_pool.h"

#include "base/assert.h"
#include "base/nvtx.h"
#include "stream/stranded.h"
#include "stream/uses.h"
#include "supply/grow.h"
#include "supply/placement.h"
#include "supply/pressure.h"
#include "supply/release.h"
#include "supply/shortage.h"
#include "supply/steps.h"

/* A private pool sizes its chunks as its parent does. */
static const enum mtp_option inherited_options[] = {MTP_GROWTH, MTP_MIN_CHUNK, MTP_MAX_OVERHEAD};

static mtpool *parent_of(const mtpool_graph_pool *graph)
{
    return container_of(graph->queues, mtpool, queues);
}

/* Finds the parent's block that serves as the private pool's chunk around an address. Such a block
 * is marked as free, so a call from the program cannot mistake it for the first block inside it. */
static struct mtp_block parent_block_around(const mtpool_graph_pool *graph, uintptr_t address)
{
    struct mtp_block block;
    bool found = mtp_block_find(&graph->queues->store->map, address, &block);
    MTP_ASSERT(found && mtp_graph_of_block(&block) == graph);
    (void)found;
    return block;
}

/* ---- The parent's statistics ---- */

/* The parent counts a whole chunk as one live block. These two functions correct for that: the
 * bytes that are in no live block of the private pool count as `pending` instead of `allocated`,
 * and stay out of the peak. */
static void count_as_free(mtpool_graph_pool *graph, const struct mtp_span *span)
{
    add_relaxed(&graph->queues->free_bytes_in_graphs, span->size);
    mtp_counter_subtract(&graph->queues->store->map.handed_out, mtp_counter_shard_for(span),
                         span->size);
}

static void count_as_live(mtpool_graph_pool *graph, const struct mtp_span *span)
{
    sub_relaxed(&graph->queues->free_bytes_in_graphs, span->size);
    mtp_counter_add(&graph->queues->store->map.handed_out, mtp_counter_shard_for(span), span->size);
}

/* Call this before the parent publishes the span, which could otherwise set a false peak. */
static void adopt_chunk(mtpool_graph_pool *graph, struct mtp_span *span)
{
    store_release(&span->graph, graph);
    count_as_free(graph, span);
}

static void disown_chunk(mtpool_graph_pool *graph, struct mtp_span *span)
{
    store_release(&span->graph, NULL);
    sub_relaxed(&graph->queues->free_bytes_in_graphs, span->size);
    mtp_counter_restore(&graph->queues->store->map.handed_out, mtp_counter_shard_for(span),
                        span->size);
}

/* ---- The private pool's back end ---- */

/* A back end is told only a size, but the parent needs the whole request: its flags, its alignment,
 * and whether a failure counts. So grow() gets the block from the parent first, and leaves it in
 * this variable for the back end to return. */
static MTP_THREAD_LOCAL struct mtp_span *next_chunk;

static mtpool_status take_next_chunk(void *context, size_t size, void **base)
{
    MTP_ASSERT(next_chunk && next_chunk->size == size &&
               load_relaxed(&next_chunk->graph) == context);
    MTP_IF_NVTX(((mtpool_graph_pool *)context)->queues->store->uses_nvtx,
                mtp_nvtx_open_range(next_chunk->base, size));
    *base = (void *)next_chunk->base;
    next_chunk = NULL;
    return MTPOOL_OK;
}

/* Replays may still be running, so this is a deferred free. */
static mtpool_status return_chunk(void *context, void *base, size_t size)
{
    (void)size;
    mtpool_graph_pool *graph = context;
    struct mtp_queues *queues = graph->queues;
    struct mtp_block block = parent_block_around(graph, (uintptr_t)base);
    MTP_IF_NVTX(queues->store->uses_nvtx, mtp_nvtx_close_range((uintptr_t)base));
    disown_chunk(graph, block.span);
    mtp_changes_note_free(&queues->store->changes);
    if (atomic_load(&graph->has_unrecorded_use))
        mtp_uses_strand_block(queues, &block);
    else if (!mtp_uses_free_block(&queues->deferred, &block, true, NULL))
        mtp_queue_give_span(&queues->deferred, block.span);
    return MTPOOL_OK;
}

const mtpool_backend mtp_graph_backend = {.alloc = take_next_chunk, .free = return_chunk};

/* ---- Allocating ---- */

static struct mtp_span *take_from_parent(struct mtp_request request, size_t size, uint64_t flags)
{
    request.flags |= flags;
    request.shape.size = request.exact.size = size;
    if (!request.is_direct) {
        request.heap = mtp_domain_heap_for(&request.pool->domain, size);
        request.span = mtp_heap_take(request.heap, &request.shape, MTP_LOCAL);
    }
    return request.span || mtp_supply(&request) ? request.span : NULL;
}

/* The parent aligns the chunk for the request, so it needs no slack for that. */
static size_t preferred_chunk_size(struct mtp_request own)
{
    own.shape.alignment = own.pool->alignment;
    return align_down(mtp_next_chunk_size(&own), own.pool->alignment);
}

/* Adds a chunk, and serves `own` from it. `request` is the program's request to the parent, and
 * `own` is the same request to the private pool. A chunk with room to spare is tried first, but
 * without waiting. A failure sets the thread's last error, and is not counted. */
static bool grow(mtpool_graph_pool *graph, struct mtp_request request, struct mtp_request *own)
{
    mtpool *parent = request.pool;
    request.flags |= MTP_SPECULATIVE;
    size_t least = request.exact.size;
    size_t preferred_size = request.is_direct ? least : preferred_chunk_size(*own);
    struct mtp_span *span = preferred_size > least ? take_from_parent(request, preferred_size,
                                                                      MTPOOL_NO_WAIT | MTP_SILENT)
                                                   : NULL;
    if (!span && !(span = take_from_parent(request, least, 0)))
        return false;

    adopt_chunk(graph, span);
    if (mtp_block_publish(&parent->store.map, &parent->meta, span, MTP_NO_CLASS)) {
        store_relaxed(&span->own_state, MTP_STATE_FREE);
        next_chunk = span;
        if (mtp_grow_by(own, span->size) == MTPOOL_OK)
            return true;
        if (next_chunk) { /* otherwise the private pool has already returned it */
            disown_chunk(graph, span);
            mtp_queue_give_span(&parent->queues.plain, span);
        }
        next_chunk = NULL;
    } else {
        disown_chunk(graph, span);
        mtp_heap_give(mtp_heap_of(span), span, NULL);
    }
    mtp_explain_shortage(&request, MTPOOL_OUT_OF_MEMORY, false);
    return false;
}

static bool take_free_span(struct mtp_request *own)
{
    if (!own->is_direct)
        own->span = mtp_heap_take(own->heap, &own->shape, MTP_EXHAUSTIVE);
    return own->span != NULL;
}

/* The parent cannot see what the pressure callback or another thread frees in the private pool. So
 * the callback is called from here, and the private pool is searched again after each failure. */
static bool grow_under_pressure(mtpool_graph_pool *graph, const struct mtp_request *request,
                                struct mtp_request *own)
{
    struct mtp_last_error earlier;
    mtp_save_last_error(&earlier);
    for (unsigned attempt = 0; !grow(graph, *request, own) && !take_free_span(own); attempt++) {
        struct mtp_last_error failure;
        mtp_save_last_error(&failure);
        if (!mtp_report_pressure(request, failure.status, attempt)) {
            add_relaxed(&request->pool->failed_allocs, !(request->flags & MTP_SPECULATIVE));
            mtp_restore_last_error(&failure);
            return false;
        }
        if (take_free_span(own))
            break;
    }
    mtp_restore_last_error(&earlier);
    return true;
}

struct mtp_span *mtp_graph_alloc(struct mtp_capture *capture, struct mtp_request *request,
                                 const void *preferred)
{
    mtpool_graph_pool *graph = capture->graph;
    mtpool *pool = graph->private_pool;
    MTP_ASSERT(mtp_queue_is_plain(request->source));
    request->is_captured = true;
    request->size_class = MTP_NO_CLASS;
    struct mtp_request own = {.pool = pool,
                              .source = &pool->queues.plain,
                              .is_direct = request->is_direct,
                              .heap = mtp_pool_heap(pool),
                              .exact = request->exact};
    own.exact.owner = &capture->owner;
    own.shape = own.exact;
    if (!(preferred && mtp_take_preferred(&own, preferred)) && !take_free_span(&own) &&
        !grow_under_pressure(graph, request, &own))
        return NULL;

    struct mtp_span *span = own.span;
    store_release(&span->graph, graph);
    if (!mtp_block_publish(graph->private_map, &pool->meta, span, MTP_NO_CLASS)) {
        mtp_heap_give(own.heap, span, &capture->owner);
        mtp_explain_shortage(request, MTPOOL_OUT_OF_MEMORY, false);
        return NULL;
    }
    /* When the block is freed, these two members tell which capture allocated it. */
    span->owner = &capture->owner;
    span->epoch = atomic_load(&capture->owner.open_epoch);
    count_as_live(graph, span);
    return span;
}

/* ---- Using and freeing ---- */

/* Whether the stream is still in the capture in which it allocated the block. */
static bool is_in_blocks_capture(struct mtp_queue *queue, const struct mtp_span *span)
{
    struct mtp_capture *capture = atomic_load(&queue->capture);
    return capture && span->owner == &capture->owner &&
           span->epoch == atomic_load(&capture->owner.open_epoch);
}

/* Records a use by a capture into another graph pool. That graph pool may outlive this one, so the
 * use goes on the use list of the whole chunk. The block itself has no use list, and its `detail`
 * only records that there was such a use. Returns false for lack of metadata. */
static bool record_use_by_other_graph(struct mtp_queue *queue, struct mtp_span *span)
{
    mtpool_graph_pool *graph = load_relaxed(&span->graph);
    mtpool_graph_pool *user = mtp_graph_capturing(queue).graph;
    if (!user || user == graph)
        return true;
    atomic_store(&span->detail, user);
    struct mtp_block chunk = parent_block_around(graph, span->base);
    return mtp_uses_add(queue, &chunk);
}

bool mtp_graph_record_use(struct mtp_queue *queue, struct mtp_span *span)
{
    if (!is_in_blocks_capture(queue, span))
        atomic_fetch_or(&span->own_state, MTP_STATE_HAS_USES);
    return record_use_by_other_graph(queue, span);
}

static bool may_serve_another_capture(mtpool_graph_pool *graph, const struct mtp_span *span)
{
    return !(graph->queues->store->backend.flags & MTPOOL_BACKEND_CPU_ACCESS) &&
           !atomic_load(&span->detail);
}

/* Chooses the queue whose work a freed block must wait for. A block's users are not listed, so a
 * block with several waits for the whole device. So does a block of a stream that keeps its blocks,
 * since no fence ends that stream's epochs. */
static struct mtp_queue *queue_to_wait_for(struct mtp_queue *freeing, unsigned state)
{
    bool is_only_user = mtp_queue_is_plain(freeing) ? !(state & MTP_STATE_HAS_USES)
                                                    : state == load_relaxed(&freeing->tag);
    return is_only_user && !mtp_queue_keeps_blocks(freeing) ? freeing : &freeing->queues->deferred;
}

/* The block joins the open epoch of one of the parent's queues, so the fence or synchronize that
 * ends that epoch also ends its wait. As in mtp_owner_join_open_epoch(), the epoch is read
 * before the queue is marked as unfenced. */
static void wait_for_queue(mtpool_graph_pool *graph, struct mtp_span *span, struct mtp_queue *queue)
{
    span->owner = mtp_queue_owner(queue);
    if (span->owner) {
        span->epoch = atomic_load(&span->owner->open_epoch);
        mtp_owner_note_given(span->owner, 1, span->size);
    }
    mtp_mpsc_stack_push(&graph->waiting_blocks, &span->link);
}

/* The caller is a reader of the grace period `graph->frees`, or holds the parent's control lock. */
static void release_empty_chunks(mtpool_graph_pool *graph)
{
    mtp_domain_gather(&graph->private_pool->domain);
    mtp_release(graph->private_pool,
                (struct mtp_release){.choice = MTP_UNUSED_ANY, .wanted = SIZE_MAX});
}

void mtp_graph_free(struct mtp_queue *queue, struct mtp_span *span)
{
    mtpool_graph_pool *graph = load_relaxed(&span->graph);
    if (!record_use_by_other_graph(queue, span))
        atomic_store(&graph->has_unrecorded_use, true);
    unsigned state = atomic_exchange(&span->own_state, MTP_STATE_FREE);
    mtp_block_unpublish(graph->private_map, span);
    count_as_free(graph, span);

    unsigned side = mtp_grace_enter(&graph->frees);
    bool is_alive = mtp_graph_is_alive(graph);
    mtp_race_point();
    if (!is_alive) {
        mtp_heap_give(mtp_heap_of(span), span, NULL);
        release_empty_chunks(graph);
    } else if (!may_serve_another_capture(graph, span)) {
        mtp_mpsc_stack_push(&graph->retired_blocks, &span->link);
    } else if (!(state & MTP_STATE_HAS_USES) && is_in_blocks_capture(queue, span)) {
        /* If the capture ends first, a later one inherits the pending extent. That is safe, because
         * only captured work has used the block. */
        mtp_heap_give(mtp_heap_of(span), span, span->owner);
    } else {
        wait_for_queue(graph, span, queue_to_wait_for(queue, state));
    }
    mtp_grace_leave(&graph->frees, side);
}

void mtp_graphs_release_destroyed(struct mtp_queues *queues)
{
    for (mtpool_graph_pool *graph = NULL; (graph = mtp_graph_next(queues, graph));) {
        unsigned side = mtp_grace_enter(&graph->frees);
        if (!mtp_graph_is_alive(graph) && atomic_load(&graph->private_pool->store.chunks))
            release_empty_chunks(graph);
        mtp_grace_leave(&graph->frees, side);
    }
}

/* ---- Captures ---- */

/* Returns the listed blocks to the private pool's heap. With `only_finished`, a block whose epoch
 * is not done stays on the list. */
static void give_back_blocks(struct mtp_mpsc_stack *list, bool only_finished)
{
    struct mtp_link *blocks = mtp_mpsc_stack_take_all(list);
    for (struct mtp_link *link; (link = mtp_list_pop(&blocks));) {
        struct mtp_span *span = container_of(link, struct mtp_span, link);
        if (only_finished && span->owner && !mtp_epoch_is_done(span->owner, span->epoch))
            mtp_mpsc_stack_push(list, link);
        else
            mtp_heap_give(mtp_heap_of(span), span, NULL);
    }
}

static void free_pending_extents(struct mtp_capture *capture)
{
    mtp_heap_finish_epoch(mtp_pool_heap(capture->graph->private_pool), &capture->owner,
                          mtp_owner_close_epoch(&capture->owner));
}

bool mtp_graph_begin_capture(mtpool_graph_pool *graph, struct mtp_queue *queue)
{
    MTP_ASSERT(mtp_graph_is_alive(graph) && !atomic_load(&queue->capture));
    struct mtp_link *spare = mtp_list_pop(&graph->spare_captures);
    struct mtp_capture *capture = spare ? container_of(spare, struct mtp_capture, link)
                                        : mtp_meta_alloc(&parent_of(graph)->meta, sizeof *capture);
    if (!capture)
        return false;
    if (!spare) {
        capture->graph = graph;
        capture->owner.reuses = true;
    }
    mtp_list_push(&graph->used_captures, &capture->link);
    if (graph->open_captures++ == 0)
        give_back_blocks(&graph->waiting_blocks, true);
    /* Taking the lock waits for any thread that is recording a fence on the stream. */
    mtp_lock_until(&queue->lock, MTP_NEVER);
    atomic_store(&queue->capture, capture);
    mtp_unlock(&queue->lock);
    return true;
}

void mtp_graph_end_capture(struct mtp_queue *queue)
{
    MTP_ASSERT(atomic_load(&queue->capture));
    mtp_lock_until(&queue->lock, MTP_NEVER);
    mtpool_graph_pool *graph = atomic_exchange(&queue->capture, NULL)->graph;
    mtp_unlock(&queue->lock);
    MTP_ASSERT(graph->open_captures > 0);
    if (--graph->open_captures)
        return;
    for (struct mtp_link *link; (link = mtp_list_pop(&graph->used_captures));) {
        free_pending_extents(container_of(link, struct mtp_capture, link));
        mtp_list_push(&graph->spare_captures, link);
    }
}

/* ---- Starting and destroying ---- */

mtpool_graph_pool *mtp_graph_reuse(struct mtp_queues *queues)
{
    mtp_graphs_release_destroyed(queues);
    for (mtpool_graph_pool *graph = NULL; (graph = mtp_graph_next(queues, graph));) {
        if (!mtp_graph_is_alive(graph) && !atomic_load(&graph->private_pool->store.chunks)) {
            mtp_graph_start(graph);
            return graph;
        }
    }
    return NULL;
}

void mtp_graph_start(mtpool_graph_pool *graph)
{
    MTP_ASSERT(!mtp_graph_is_alive(graph));
    atomic_fetch_add(&graph->queues->live_graphs, 1);
    atomic_fetch_add(&graph->generation, 1);
    /* A free may still be releasing the chunks of the graph pool that was destroyed. It must finish
     * before the new one gets any. */
    mtp_grace_await(&graph->frees, MTP_NEVER);
    atomic_store(&graph->has_unrecorded_use, false);
    for (size_t i = 0; i < countof(inherited_options); i++)
        store_relaxed(&graph->private_pool->options[inherited_options[i]],
                      mtp_option(parent_of(graph), inherited_options[i]));
}

static void free_extents_of_captures(mtpool_graph_pool *graph)
{
    for (struct mtp_link *link = graph->spare_captures; link; link = link->next)
        free_pending_extents(container_of(link, struct mtp_capture, link));
}

void mtp_graph_destroy(mtpool_graph_pool *graph)
{
    MTP_ASSERT(mtp_graph_is_alive(graph) && !graph->open_captures);
    atomic_fetch_add(&graph->generation, 1);
    mtp_grace_await(&graph->frees, MTP_NEVER);
    give_back_blocks(&graph->waiting_blocks, false);
    give_back_blocks(&graph->retired_blocks, false);
    free_extents_of_captures(graph);
    /* A thread that was finishing a delayed free may have found its epoch not yet done, and then
     * adds the block to the next epoch. */
    mtp_grace_await(&graph->private_pool->store.threads_in_flight, MTP_NEVER);
    free_extents_of_captures(graph);
    release_empty_chunks(graph);
    atomic_fetch_sub(&graph->queues->live_graphs, 1);
    mtp_waiters_wake(graph->queues, mtp_mpsc_stack_take_all(&graph->waiters));
}
