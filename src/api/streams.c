/* The calls on streams and graph pools, apart from allocating and freeing. */
#include "api/arguments.h"
#include "stream/epoch.h"
#include "stream/graph.h"
#include "stream/ticket.h"
#include "supply/decay.h"

enum {
    /* Without fences, only a synchronize retires a detached stream. */
    MOST_DETACHED_UNFENCED = 64,
    /* Handles that CUDA and HIP give a meaning. */
    LEGACY_STREAM = 1,
    PER_THREAD_STREAM = 2
};

static mtpool_status lock_for_stream(struct mtp_lane *lane, const char *call)
{
    mtpool_status status = mtp_check_stream(lane, call);
    if (status == MTPOOL_OK)
        pthread_mutex_lock(&mtp_pool_of(lane)->control);
    return status;
}

static mtpool_status unlock_and_conclude(mtpool *pool, const char *call, mtpool_status status)
{
    mtp_decay_stir(pool);
    pthread_mutex_unlock(&pool->control);
    return mtp_conclude(pool, call, status);
}

/* Stops every thread from caching for a stream, and moves what they have to its lane. */
static mtpool_status close_caches(struct mtp_lane *lane)
{
    atomic_store(&lane->cacheable, false);
    if (mtp_caches_reclaim(&mtp_pool_of(lane)->caches, lane, MTP_ALL_CACHES, MTP_NEVER).incomplete)
        return mtp_note_cause(
            MTPOOL_UNAVAILABLE,
            "other threads have caches for the stream, and the kernel denies both "
            "membarrier and sched_setaffinity; use cache=0");
    return MTPOOL_OK;
}

static void allow_caches(struct mtp_lane *lane)
{
    atomic_store(&lane->cacheable, lane->claims.reuses);
}

/* ---- Attaching ---- */

/* `thread` is 0 for a handle that means the same on all. */
static struct mtp_lane *find_attached(struct mtp_lanes *lanes, const void *native, uint64_t thread)
{
    for (struct mtp_lane *lane = &lanes->deferred; (lane = mtp_lane_next(lanes, lane));)
        if (lane->attachments && load_relaxed(&lane->native) == native &&
            load_relaxed(&lane->thread) == thread && lane->is_unnamed == (thread != 0))
            return lane;
    return NULL;
}

/* Polls until it has one lane to use again, so that the cost stays flat. */
static void retire_detached(struct mtp_lanes *lanes, bool is_unnamed)
{
    size_t unfenced = 0;
    for (struct mtp_lane *lane = &lanes->deferred; (lane = mtp_lane_next(lanes, lane));) {
        if (lane->is_unnamed != is_unnamed)
            continue;
        if (atomic_load(&lane->life) == MTP_LANE_DETACHED)
            mtp_lane_advance(lane, MTP_CLOSE_AND_COLLECT, MTP_AT_ONCE,
                             &(struct mtp_poll_result){0});
        if (atomic_load(&lane->life) == MTP_LANE_RETIRED)
            return;
        unfenced += atomic_load(&lane->life) == MTP_LANE_DETACHED &&
                    (!mtp_lane_can_fence(lane) || mtp_lane_keeps_blocks(lane));
    }
    if (unfenced >= MOST_DETACHED_UNFENCED)
        mtp_lanes_wait_for_device(lanes, MTP_NEVER);
}

static mtpool_status open_unnamed(mtpool *pool, void *native, uint64_t thread,
                                  struct mtp_lane **lane)
{
    if (!pool->store.backend.synchronize && !pool->store.backend.fence_record_device)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "%s cannot wait for a whole device",
                              pool->place);
    retire_detached(&pool->lanes, true);
    mtpool_status status = mtp_lane_open(&pool->lanes, native, true, lane);
    if (status == MTPOOL_OK)
        atomic_store(&(*lane)->thread, thread);
    return status;
}

/* Where streams keep their blocks, the per-thread streams of all threads pass for one stream. So a
 * thread leaves its lane attached, behind a fence, and a later thread takes it over. */
static bool leave_for_next_thread(struct mtp_lane *lane)
{
    struct mtp_store *store = lane->lanes->store;
    if (!mtp_lane_keeps_blocks(lane) || !mtp_lane_is_callers_own(lane) ||
        !store->backend.fence_record)
        return false;
    void *fence = NULL;
    if (MTP_STORE_CALL(store, fence_record, load_relaxed(&lane->native), &fence) != MTPOOL_OK)
        return false;
    lane->parting_fence = fence;
    lane->has_parting_fence = true;
    atomic_store(&lane->thread, 0);
    return true;
}

static struct mtp_lane *take_over_from_earlier_thread(struct mtp_lanes *lanes, uint64_t thread)
{
    for (struct mtp_lane *lane = &lanes->deferred; (lane = mtp_lane_next(lanes, lane));) {
        if (lane->has_parting_fence &&
            MTP_BACKEND_CALL(lanes->store, fence_query, lane->parting_fence) == MTPOOL_OK) {
            MTP_BACKEND_CALL(lanes->store, fence_destroy, lane->parting_fence);
            lane->has_parting_fence = false;
            lane->attachments = 1;
            atomic_store(&lane->thread, thread);
            return lane;
        }
    }
    return NULL;
}

static bool is_per_thread(struct mtp_store *store, void *native)
{
    return store->backend.stream_is_per_thread &&
           MTP_BACKEND_CALL(store, stream_is_per_thread, native);
}

static mtpool_status check_native(struct mtp_store *store, void *native)
{
    return store->backend.stream_check ? MTP_STORE_CALL(store, stream_check, native) : MTPOOL_OK;
}

static mtpool_status attach(mtpool *pool, void *native, struct mtp_lane **lane)
{
    struct mtp_store *store = &pool->store;
    if (!pool->has_device)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "%s has no streams: its back end has neither fences nor synchronize",
                              pool->place);
    uint64_t thread = is_per_thread(store, native) ? mtp_thread_serial() : 0;
    if ((*lane = find_attached(&pool->lanes, native, thread))) {
        (*lane)->attachments++;
        return MTPOOL_OK;
    }
    /* Other threads fence a lane too, and have no way to name this thread's stream. */
    if (thread)
        return (*lane = take_over_from_earlier_thread(&pool->lanes, thread))
                   ? MTPOOL_OK
                   : open_unnamed(pool, native, thread, lane);
    mtpool_status status = check_native(store, native);
    if (status != MTPOOL_OK)
        return status;
    retire_detached(&pool->lanes, false);
    status = mtp_lane_open(&pool->lanes, native, false, lane);
    /* Where streams keep their blocks, no thread fences the work of another. */
    if (status == MTPOOL_OK && (uintptr_t)native <= LEGACY_STREAM && store->devices &&
        store->devices->note_context && !mtp_lane_keeps_blocks(*lane))
        atomic_store(&(*lane)->watches_context, true);
    return status;
}

static mtpool_status attach_weak(mtpool *pool, void *native, struct mtp_lane **lane)
{
    if (is_per_thread(&pool->store, native))
        return open_unnamed(pool, native, 0, lane);
    mtpool_status status = check_native(&pool->store, native);
    if (status == MTPOOL_OK)
        status = open_unnamed(pool, native, 0, lane);
    if (status == MTPOOL_OK)
        atomic_store(&(*lane)->is_weak, pool->store.backend.fence_record != NULL);
    return status;
}

mtpool_stream *mtpool_stream_attach(mtpool *pool, void *native_stream)
{
    struct mtp_lane *lane = NULL;
    if (mtp_check_pool(pool, __func__) == MTPOOL_OK) {
        pthread_mutex_lock(&pool->control);
        unlock_and_conclude(pool, __func__, attach(pool, native_stream, &lane));
    }
    return (mtpool_stream *)lane;
}

mtpool_stream *mtpool_stream_attach_per_thread(mtpool *pool, void *native_stream)
{
    void *own = (void *)PER_THREAD_STREAM;
    if (!pool) {
        mtp_refuse_pool(pool, __func__);
        return NULL;
    }
    if (!native_stream && is_per_thread(&pool->store, own))
        native_stream = own;
    return mtpool_stream_attach(pool, native_stream);
}

mtpool_stream *mtpool_stream_attach_weak(mtpool *pool, void *native_stream)
{
    struct mtp_lane *lane = NULL;
    if (mtp_check_pool(pool, __func__) == MTPOOL_OK) {
        pthread_mutex_lock(&pool->control);
        unlock_and_conclude(pool, __func__, attach_weak(pool, native_stream, &lane));
    }
    return (mtpool_stream *)lane;
}

mtpool_stream *mtpool_stream_attach_unnamed(mtpool *pool)
{
    struct mtp_lane *lane = NULL;
    if (mtp_check_pool(pool, __func__) == MTPOOL_OK) {
        pthread_mutex_lock(&pool->control);
        unlock_and_conclude(pool, __func__, open_unnamed(pool, NULL, 0, &lane));
    }
    return (mtpool_stream *)lane;
}

static mtpool_status detach(struct mtp_lane *lane)
{
    if (!lane->attachments)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the stream has been detached");
    if (lane->attachments == 1) {
        if (load_relaxed(&lane->capture))
            return mtp_note_cause(MTPOOL_NOT_READY,
                                  "the stream is capturing; call mtpool_capture_end first");
        if (leave_for_next_thread(lane)) {
            lane->attachments = 0;
            return MTPOOL_OK;
        }
        mtpool_status status = close_caches(lane);
        if (status == MTPOOL_OK)
            status = mtp_lane_detach(lane);
        if (status != MTPOOL_OK) {
            allow_caches(lane);
            return status;
        }
    }
    lane->attachments--;
    return MTPOOL_OK;
}

mtpool_status mtpool_stream_detach(mtpool_stream *stream)
{
    struct mtp_lane *lane = mtp_lane_of(stream);
    mtpool_status status = lock_for_stream(lane, __func__);
    return status == MTPOOL_OK ? unlock_and_conclude(mtp_pool_of(lane), __func__, detach(lane))
                               : status;
}

mtpool_status mtpool_record_use(mtpool_stream *stream, const void *address)
{
    struct mtp_lane *lane = mtp_lane_of(stream);
    mtpool_status status = mtp_check_stream(lane, __func__);
    if (status != MTPOOL_OK)
        return status;
    mtpool *pool = mtp_pool_of(lane);
    struct mtp_block block;
    if (!mtp_block_find(&pool->store.map, (uintptr_t)address, &block) || !mtp_block_is_live(&block))
        return mtp_fail(MTPOOL_BAD_POINTER, "%s: %p is in no live block of pool \"%s\"", __func__,
                        address, pool->name);
    mtp_lane_note_context(lane);
    /* Another thread may have freed what this one recorded earlier, and could not fence it. */
    if (!mtp_inbox_is_empty(&lane->waiters) && mtp_lane_is_callers_own(lane))
        mtp_lane_fence_waiters(lane);
    return mtp_conclude(pool, __func__,
                        mtp_ticket_add_use(lane, &block, false) ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY);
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
    struct mtp_poll_result poll = {.error = close_caches(lane)};
    if (poll.error == MTPOOL_OK)
        mtp_lane_advance(lane, MTP_CLOSE_AND_COLLECT, MTP_NEVER, &poll);
    if (poll.error != MTPOOL_OK) {
        allow_caches(lane);
        mtp_capture_gates_open(lane->gates_closed);
        return poll.error;
    }
    /* Blocks of this graph pool that were freed elsewhere may have finished waiting. */
    mtp_lanes_advance(lane->lanes, MTP_CLOSE_AND_COLLECT, MTP_NEVER);
    mtp_graph_begin_capture(graph, lane);
    return MTPOOL_OK;
}

mtpool_status mtpool_capture_begin(mtpool_stream *stream, mtpool_graph_pool *graph_pool)
{
    struct mtp_lane *lane = mtp_lane_of(stream);
    mtpool_status status = lock_for_stream(lane, __func__);
    if (status != MTPOOL_OK)
        return status;
    return unlock_and_conclude(mtp_pool_of(lane), __func__, begin_capture(lane, graph_pool));
}

mtpool_status mtpool_capture_end(mtpool_stream *stream)
{
    struct mtp_lane *lane = mtp_lane_of(stream);
    mtpool_status status = lock_for_stream(lane, __func__);
    if (status != MTPOOL_OK)
        return status;
    if (load_relaxed(&lane->capture)) {
        mtp_graph_end_capture(lane);
        allow_caches(lane);
        mtp_capture_gates_open(lane->gates_closed);
    } else {
        status = mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the stream is not capturing");
    }
    return unlock_and_conclude(mtp_pool_of(lane), __func__, status);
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
    return unlock_and_conclude(pool, __func__, MTPOOL_OK);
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
    return unlock_and_conclude(pool, __func__, status);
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
