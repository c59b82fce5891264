/* The public calls for graph pools and captures. */
#include "api/arguments.h"
#include "api/create.h"
#include "api/streams.h"
#include "stream/epoch.h"
#include "supply/graph_pool.h"

#include <string.h>

static mtpool_status check_graph(const mtpool_graph_pool *graph)
{
    return mtp_graph_is_alive(graph)
               ? MTPOOL_OK
               : mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the graph pool has been destroyed");
}

/* Creates the private pool behind a new graph pool. Needs the parent's control lock. */
static mtpool_status create_graph(mtpool *parent, mtpool_graph_pool **created)
{
    mtpool_graph_pool *graph = mtp_meta_alloc(&parent->meta, sizeof *graph);
    if (!graph)
        return MTPOOL_OUT_OF_MEMORY;
    struct mtp_place place = {
        .backend = mtp_graph_backend, .context = graph, .is_private = true, .is_graph_pool = true};
    place.backend.name = parent->place;
    place.backend.alignment = parent->alignment;
    struct mtp_options options = mtp_default_options;
    strcpy(options.name, "graph pool");
    mtpool_status status = mtp_pool_create_on(&place, &options, &graph->private_pool);
    if (status != MTPOOL_OK) {
        mtp_meta_free(&parent->meta, graph, sizeof *graph);
        return status;
    }
    graph->queues = &parent->queues;
    graph->private_map = &graph->private_pool->store.map;
    mtp_graph_start(graph);
    mtp_append_list_add(&parent->queues.graphs, &graph->link);
    *created = graph;
    return MTPOOL_OK;
}

mtpool_graph_pool *mtpool_graph_pool_create(mtpool *pool)
{
    if (mtp_check_pool(pool, __func__) != MTPOOL_OK)
        return NULL;
    if (!pool->has_device) {
        mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: pool \"%s\" has no streams to capture", __func__,
                 pool->name);
        return NULL;
    }
    pthread_mutex_lock(&pool->control);
    mtpool_graph_pool *graph = mtp_graph_reuse(&pool->queues);
    mtp_unlock_and_set_last_error(pool, __func__, graph ? MTPOOL_OK : create_graph(pool, &graph));
    return graph;
}

/* Needs the pool's control lock. On success the capture gates stay closed until the capture
 * ends. */
static mtpool_status begin_capture(struct mtp_queue *queue, mtpool_graph_pool *graph)
{
    if (!graph)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the graph pool is NULL");
    if (graph->queues != queue->queues)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the graph pool belongs to another pool");
    if (load_relaxed(&queue->capture))
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the stream is already capturing");
    mtpool_status status = check_graph(graph);
    if (status != MTPOOL_OK)
        return status;

    /* Once the capture gate is closed, no thread may synchronize the device or fence its default
     * stream. This is therefore the last chance to recover the blocks that wait for either. */
    if (mtp_option(mtp_pool_of(queue), MTP_OOM_WAIT) >= MTP_WAIT_DEVICE &&
        mtp_queues_backlog_is_due(&queue->queues->plain))
        mtp_queues_wait_for_device(queue->queues, MTP_NEVER);
    mtp_queues_advance(queue->queues, MTP_CLOSE_AND_COLLECT, MTP_NEVER);
    queue->gates_closed = mtp_store_reach(queue->queues->store);
    mtp_capture_gates_close(queue->gates_closed);
    struct mtp_poll_result poll = {.error = mtp_stream_close_caches(queue)};
    if (poll.error == MTPOOL_OK)
        mtp_queue_advance(queue, MTP_CLOSE_AND_COLLECT, MTP_NEVER, &poll);
    if (poll.error == MTPOOL_OK) {
        /* Blocks of this graph pool that were freed since its last capture may be idle by now. */
        mtp_queues_advance(queue->queues, MTP_CLOSE_AND_COLLECT, MTP_NEVER);
        if (mtp_graph_begin_capture(graph, queue))
            return MTPOOL_OK;
        poll.error = MTPOOL_OUT_OF_MEMORY;
    }
    mtp_stream_allow_caches(queue);
    mtp_capture_gates_open(queue->gates_closed);
    return poll.error;
}

mtpool_status mtpool_capture_begin(mtpool_stream *stream, mtpool_graph_pool *graph_pool)
{
    struct mtp_queue *queue = mtp_queue_of(stream);
    mtpool_status status = mtp_lock_for_stream(queue, __func__);
    if (status != MTPOOL_OK)
        return status;
    return mtp_unlock_and_set_last_error(mtp_pool_of(queue), __func__,
                                         begin_capture(queue, graph_pool));
}

mtpool_status mtpool_capture_end(mtpool_stream *stream)
{
    struct mtp_queue *queue = mtp_queue_of(stream);
    mtpool_status status = mtp_lock_for_stream(queue, __func__);
    if (status != MTPOOL_OK)
        return status;
    struct mtp_capture *capture = load_relaxed(&queue->capture);
    if (capture) {
        mtp_graph_end_capture(queue);
        mtp_stream_allow_caches(queue);
        mtp_capture_gates_open(queue->gates_closed);
        /* Fence the waiting blocks now, so that they may be ready when the next capture begins. */
        if (!mtp_mpsc_stack_is_empty(&capture->graph->waiting_blocks))
            mtp_queues_advance(queue->queues, MTP_CLOSE_AND_COLLECT, MTP_AT_ONCE);
    } else {
        status = mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the stream is not capturing");
    }
    return mtp_unlock_and_set_last_error(mtp_pool_of(queue), __func__, status);
}

static mtp_device_set own_devices(const mtpool *pool)
{
    return pool->store.devices ? pool->store.devices->own : MTP_ANY_DEVICE;
}

mtpool_status mtpool_capture_gate_close(mtpool *pool)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    pthread_mutex_lock(&pool->control);
    pool->queues.gate_closings++;
    mtp_capture_gates_close(own_devices(pool));
    return mtp_unlock_and_set_last_error(pool, __func__, MTPOOL_OK);
}

mtpool_status mtpool_capture_gate_open(mtpool *pool)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    pthread_mutex_lock(&pool->control);
    if (pool->queues.gate_closings) {
        pool->queues.gate_closings--;
        mtp_capture_gates_open(own_devices(pool));
    } else {
        status = mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the pool has not closed the gate");
    }
    return mtp_unlock_and_set_last_error(pool, __func__, status);
}

mtpool_status mtpool_graph_pool_destroy(mtpool_graph_pool *graph_pool)
{
    if (!graph_pool)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: the graph pool is NULL", __func__);
    mtpool *pool = container_of(graph_pool->queues, mtpool, queues);
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    pthread_mutex_lock(&pool->control);
    status = check_graph(graph_pool);
    if (status == MTPOOL_OK && graph_pool->open_captures)
        status = mtp_note_cause(MTPOOL_NOT_READY, "a capture into the graph pool is still open");
    if (status == MTPOOL_OK)
        mtp_graph_destroy(graph_pool);
    return mtp_unlock_and_set_last_error(pool, __func__, status);
}
