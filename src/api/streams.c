/* The calls on streams and graph pools, apart from allocating and freeing. */
#include "pool/pool.h"
#include "stream/epoch.h"
#include "stream/graph.h"
#include "stream/ticket.h"

enum {
    /* Without fences, only a synchronize retires a detached stream. */
    MOST_DETACHED_UNFENCED = 64
};

static mtpool_status lock_for_stream(mtpool_stream *stream, const char *call)
{
    mtpool_status status = mtp_check_stream(stream, call);
    if (status == MTPOOL_OK)
        pthread_mutex_lock(&mtp_pool_of(stream)->control);
    return status;
}

static mtpool_status unlock_and_conclude(mtpool *pool, const char *call, mtpool_status status)
{
    pthread_mutex_unlock(&pool->control);
    return mtp_conclude(pool, call, status);
}

/* Stops every thread from caching for a stream, and moves what they have to its lane. */
static mtpool_status close_caches(mtpool_stream *stream)
{
    atomic_store(&stream->cacheable, false);
    if (mtp_caches_reclaim(&mtp_pool_of(stream)->caches, stream, MTP_ALL_CACHES).incomplete)
        return mtp_note_cause(
            MTPOOL_UNAVAILABLE,
            "other threads have caches for the stream, and the kernel denies both "
            "membarrier and sched_setaffinity; use cache=0");
    return MTPOOL_OK;
}

static void allow_caches(mtpool_stream *stream)
{
    atomic_store(&stream->cacheable, stream->claims.reuses);
}

/* ---- Attaching ---- */

static mtpool_stream *find_attached(struct mtp_lanes *lanes, const void *native)
{
    for (mtpool_stream *lane = &lanes->deferred; (lane = mtp_lane_next(lanes, lane));)
        if (lane->attachments && lane->native == native)
            return lane;
    return NULL;
}

/* Polls until it has one lane to use again, so that the cost stays flat. */
static void retire_detached(struct mtp_lanes *lanes)
{
    size_t detached = 0;
    for (mtpool_stream *lane = &lanes->deferred; (lane = mtp_lane_next(lanes, lane));) {
        if (atomic_load(&lane->life) == MTP_LANE_DETACHED)
            mtp_lane_advance(lane, MTP_CLOSE_AND_COLLECT, false, &(struct mtp_poll_result){0});
        if (atomic_load(&lane->life) == MTP_LANE_RETIRED)
            return;
        detached += !lane->attachments;
    }
    if (detached >= MOST_DETACHED_UNFENCED && !lanes->store->backend.fence_record)
        mtp_lanes_wait_for_device(lanes, true);
}

static mtpool_status attach(mtpool *pool, void *native, mtpool_stream **stream)
{
    if (!pool->has_device)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "%s has no streams: its back end has neither fences nor synchronize",
                              pool->place);
    if ((*stream = find_attached(&pool->lanes, native))) {
        (*stream)->attachments++;
        return MTPOOL_OK;
    }
    if (pool->store.backend.stream_check) {
        mtpool_status status = MTP_STORE_CALL(&pool->store, stream_check, native);
        if (status != MTPOOL_OK)
            return status;
    }
    retire_detached(&pool->lanes);
    return mtp_lane_open(&pool->lanes, native, stream);
}

mtpool_stream *mtpool_stream_attach(mtpool *pool, void *native_stream)
{
    mtpool_stream *stream = NULL;
    if (mtp_check_pool(pool, __func__) == MTPOOL_OK) {
        pthread_mutex_lock(&pool->control);
        unlock_and_conclude(pool, __func__, attach(pool, native_stream, &stream));
    }
    return stream;
}

static mtpool_status detach(mtpool_stream *stream)
{
    if (!stream->attachments)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the stream has been detached");
    if (stream->attachments == 1) {
        if (load_relaxed(&stream->capture))
            return mtp_note_cause(MTPOOL_NOT_READY,
                                  "the stream is capturing; call mtpool_capture_end first");
        mtpool_status status = close_caches(stream);
        if (status == MTPOOL_OK)
            status = mtp_lane_detach(stream);
        if (status != MTPOOL_OK) {
            allow_caches(stream);
            return status;
        }
    }
    stream->attachments--;
    return MTPOOL_OK;
}

mtpool_status mtpool_stream_detach(mtpool_stream *stream)
{
    mtpool_status status = lock_for_stream(stream, __func__);
    return status == MTPOOL_OK ? unlock_and_conclude(mtp_pool_of(stream), __func__, detach(stream))
                               : status;
}

mtpool_status mtpool_record_use(mtpool_stream *stream, const void *address)
{
    mtpool_status status = mtp_check_stream(stream, __func__);
    if (status != MTPOOL_OK)
        return status;
    mtpool *pool = mtp_pool_of(stream);
    struct mtp_block block;
    if (!mtp_block_find(&pool->store.map, (uintptr_t)address, &block) || !mtp_block_is_live(&block))
        return mtp_fail(MTPOOL_BAD_POINTER, "%s: %p is in no live block of pool \"%s\"", __func__,
                        address, pool->name);
    return mtp_conclude(pool, __func__,
                        mtp_ticket_add_use(stream, &block, false) ? MTPOOL_OK
                                                                  : MTPOOL_OUT_OF_MEMORY);
}

/* ---- Capturing ---- */

static mtpool_status check_graph(const mtpool_graph_pool *graph)
{
    return graph->alive
               ? MTPOOL_OK
               : mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the graph pool has been destroyed");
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
    mtpool_graph_pool *graph = mtp_graph_create(&pool->lanes);
    unlock_and_conclude(pool, __func__, graph ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY);
    return graph;
}

static mtpool_status begin_capture(mtpool_stream *stream, mtpool_graph_pool *graph)
{
    if (!graph)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the graph pool is NULL");
    if (graph->lanes != stream->lanes)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the graph pool belongs to another pool");
    if (load_relaxed(&stream->capture))
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the stream is already capturing");
    mtpool_status status = check_graph(graph);
    if (status != MTPOOL_OK)
        return status;

    /* The last chance to fence deferred frees, and a device's default stream. */
    mtp_lanes_advance(stream->lanes, MTP_CLOSE_AND_COLLECT, true);
    mtp_gate_close(&mtp_capture_gate);
    struct mtp_poll_result poll = {.error = close_caches(stream)};
    if (poll.error == MTPOOL_OK)
        mtp_lane_advance(stream, MTP_CLOSE_AND_COLLECT, true, &poll);
    if (poll.error != MTPOOL_OK) {
        allow_caches(stream);
        mtp_gate_open(&mtp_capture_gate);
        return poll.error;
    }
    /* Blocks of this graph pool that were freed elsewhere may have finished waiting. */
    mtp_lanes_advance(stream->lanes, MTP_CLOSE_AND_COLLECT, true);
    mtp_graph_begin_capture(graph, stream);
    return MTPOOL_OK;
}

mtpool_status mtpool_capture_begin(mtpool_stream *stream, mtpool_graph_pool *graph_pool)
{
    mtpool_status status = lock_for_stream(stream, __func__);
    if (status != MTPOOL_OK)
        return status;
    return unlock_and_conclude(mtp_pool_of(stream), __func__, begin_capture(stream, graph_pool));
}

mtpool_status mtpool_capture_end(mtpool_stream *stream)
{
    mtpool_status status = lock_for_stream(stream, __func__);
    if (status != MTPOOL_OK)
        return status;
    if (load_relaxed(&stream->capture)) {
        mtp_graph_end_capture(stream);
        allow_caches(stream);
        mtp_gate_open(&mtp_capture_gate);
    } else {
        status = mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the stream is not capturing");
    }
    return unlock_and_conclude(mtp_pool_of(stream), __func__, status);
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
    if (status == MTPOOL_OK && graph_pool->captures)
        status = mtp_note_cause(MTPOOL_NOT_READY, "a capture into the graph pool is still open");
    if (status == MTPOOL_OK)
        mtp_waiters_wake(&pool->lanes, mtp_graph_end(graph_pool));
    return unlock_and_conclude(pool, __func__, status);
}
