/* The calls on graph pools and captures. */
#include "api/arguments.h"
#include "api/create.h"
#include "api/streams.h"
#include "stream/epoch.h"
#include "supply/graph_pool.h"

#include <string.h>

/* A graph pool's private pool sizes its chunks as the parent does. */
static const enum mtp_option inherited_options[] = {MTP_GROWTH, MTP_MIN_CHUNK, MTP_MAX_OVERHEAD};

static mtpool_status check_graph(const mtpool_graph_pool *graph)
{
    return mtp_graph_is_alive(graph)
               ? MTPOOL_OK
               : mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the graph pool has been destroyed");
}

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
    for (size_t i = 0; i < countof(inherited_options); i++)
        options.values[inherited_options[i]] = mtp_option(parent, inherited_options[i]);
    mtpool_status status = mtp_pool_create_on(&place, &options, &graph->private_pool);
    if (status != MTPOOL_OK) {
        mtp_meta_free(&parent->meta, graph, sizeof *graph);
        return status;
    }
    graph->lanes = &parent->lanes;
    graph->private_map = &graph->private_pool->store.map;
    mtp_graph_start(graph);
    mtp_roster_add(&parent->lanes.graphs, &graph->link);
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
    mtpool_graph_pool *graph = mtp_graph_reuse(&pool->lanes);
    mtp_unlock_and_conclude(pool, __func__, graph ? MTPOOL_OK : create_graph(pool, &graph));
    return graph;
}

static mtpool_status begin_capture(struct mtp_lane *lane, mtpool_graph_pool *graph)
{
    if (!graph)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the graph pool is NULL");
    if (graph->lanes != lane->lanes)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the graph pool belongs to another pool");
    if (load_relaxed(&lane->capture))
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the stream is already capturing");
    mtpool_status status = check_graph(graph);
    if (status != MTPOOL_OK)
        return status;

    /* The last chance to bring deferred frees back, and to fence a device's default stream. */
    if (mtp_option(mtp_pool_of(lane), MTP_OOM_WAIT) >= MTP_WAIT_DEVICE &&
        mtp_lanes_backlog_is_due(&lane->lanes->plain))
        mtp_lanes_wait_for_device(lane->lanes, MTP_NEVER);
    mtp_lanes_advance(lane->lanes, MTP_CLOSE_AND_COLLECT, MTP_NEVER);
    lane->gates_closed = mtp_store_reach(lane->lanes->store);
    mtp_capture_gates_close(lane->gates_closed);
    struct mtp_poll_result poll = {.error = mtp_stream_close_caches(lane)};
    if (poll.error == MTPOOL_OK)
        mtp_lane_advance(lane, MTP_CLOSE_AND_COLLECT, MTP_NEVER, &poll);
    if (poll.error == MTPOOL_OK) {
        /* Blocks of this graph pool that were freed since its last capture may be idle by now. */
        mtp_lanes_advance(lane->lanes, MTP_CLOSE_AND_COLLECT, MTP_NEVER);
        if (mtp_graph_begin_capture(graph, lane))
            return MTPOOL_OK;
        poll.error = MTPOOL_OUT_OF_MEMORY;
    }
    mtp_stream_allow_caches(lane);
    mtp_capture_gates_open(lane->gates_closed);
    return poll.error;
}

mtpool_status mtpool_capture_begin(mtpool_stream *stream, mtpool_graph_pool *graph_pool)
{
    struct mtp_lane *lane = mtp_lane_of(stream);
    mtpool_status status = mtp_lock_for_stream(lane, __func__);
    if (status != MTPOOL_OK)
        return status;
    return mtp_unlock_and_conclude(mtp_pool_of(lane), __func__, begin_capture(lane, graph_pool));
}

mtpool_status mtpool_capture_end(mtpool_stream *stream)
{
    struct mtp_lane *lane = mtp_lane_of(stream);
    mtpool_status status = mtp_lock_for_stream(lane, __func__);
    if (status != MTPOOL_OK)
        return status;
    struct mtp_capture *capture = load_relaxed(&lane->capture);
    if (capture) {
        mtp_graph_end_capture(lane);
        mtp_stream_allow_caches(lane);
        mtp_capture_gates_open(lane->gates_closed);
        /* A fence that is recorded now will have passed when the next capture needs the blocks. */
        if (!mtp_inbox_is_empty(&capture->graph->waiting_blocks))
            mtp_lane_advance(&lane->lanes->deferred, MTP_CLOSE_AND_COLLECT, MTP_AT_ONCE,
                             &(struct mtp_poll_result){0});
    } else {
        status = mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the stream is not capturing");
    }
    return mtp_unlock_and_conclude(mtp_pool_of(lane), __func__, status);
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
    pool->lanes.gate_closings++;
    mtp_capture_gates_close(own_devices(pool));
    return mtp_unlock_and_conclude(pool, __func__, MTPOOL_OK);
}

mtpool_status mtpool_capture_gate_open(mtpool *pool)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    pthread_mutex_lock(&pool->control);
    if (pool->lanes.gate_closings) {
        pool->lanes.gate_closings--;
        mtp_capture_gates_open(own_devices(pool));
    } else {
        status = mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the pool has not closed the gate");
    }
    return mtp_unlock_and_conclude(pool, __func__, status);
}

mtpool_status mtpool_graph_pool_destroy(mtpool_graph_pool *graph_pool)
{
    if (!graph_pool)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: the graph pool is NULL", __func__);
    mtpool *pool = container_of(graph_pool->lanes, mtpool, lanes);
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    pthread_mutex_lock(&pool->control);
    status = check_graph(graph_pool);
    if (status == MTPOOL_OK && graph_pool->open_captures)
        status = mtp_note_cause(MTPOOL_NOT_READY, "a capture into the graph pool is still open");
    if (status == MTPOOL_OK)
        mtp_graph_destroy(graph_pool);
    return mtp_unlock_and_conclude(pool, __func__, status);
}
