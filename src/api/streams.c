/* Attaching and detaching streams, and recording their uses of blocks. */
#include "api/streams.h"

#include "api/arguments.h"
#include "stream/epoch.h"
#include "stream/ticket.h"
#include "supply/decay.h"
#include "supply/graph_pool.h"

enum {
    /* Without fences, only a synchronize retires a detached stream. */
    MOST_DETACHED_UNFENCED = 64,
    /* Handles that CUDA and HIP give a meaning. */
    LEGACY_STREAM = 1,
    PER_THREAD_STREAM = 2
};

mtpool_status mtp_lock_for_stream(struct mtp_lane *lane, const char *call)
{
    mtpool_status status = mtp_check_stream(lane, call);
    if (status == MTPOOL_OK)
        pthread_mutex_lock(&mtp_pool_of(lane)->control);
    return status;
}

mtpool_status mtp_unlock_and_conclude(mtpool *pool, const char *call, mtpool_status status)
{
    mtp_decay_stir(pool);
    pthread_mutex_unlock(&pool->control);
    return mtp_conclude(pool, call, status);
}

mtpool_status mtp_stream_close_caches(struct mtp_lane *lane)
{
    atomic_store(&lane->cacheable, false);
    if (mtp_caches_reclaim(&mtp_pool_of(lane)->caches, lane, MTP_ALL_CACHES, MTP_NEVER).incomplete)
        return mtp_note_cause(
            MTPOOL_UNAVAILABLE,
            "other threads have caches for the stream, and the kernel denies both "
            "membarrier and sched_setaffinity; use cache=0");
    return MTPOOL_OK;
}

void mtp_stream_allow_caches(struct mtp_lane *lane)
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
        mtp_unlock_and_conclude(pool, __func__, attach(pool, native_stream, &lane));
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
        mtp_unlock_and_conclude(pool, __func__, attach_weak(pool, native_stream, &lane));
    }
    return (mtpool_stream *)lane;
}

mtpool_stream *mtpool_stream_attach_unnamed(mtpool *pool)
{
    struct mtp_lane *lane = NULL;
    if (mtp_check_pool(pool, __func__) == MTPOOL_OK) {
        pthread_mutex_lock(&pool->control);
        mtp_unlock_and_conclude(pool, __func__, open_unnamed(pool, NULL, 0, &lane));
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
        mtpool_status status = mtp_stream_close_caches(lane);
        if (status == MTPOOL_OK)
            status = mtp_lane_detach(lane);
        if (status != MTPOOL_OK) {
            mtp_stream_allow_caches(lane);
            return status;
        }
    }
    lane->attachments--;
    return MTPOOL_OK;
}

mtpool_status mtpool_stream_detach(mtpool_stream *stream)
{
    struct mtp_lane *lane = mtp_lane_of(stream);
    mtpool_status status = mtp_lock_for_stream(lane, __func__);
    return status == MTPOOL_OK ? mtp_unlock_and_conclude(mtp_pool_of(lane), __func__, detach(lane))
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
    if (!mtp_lanes_find_block(&pool->lanes, (uintptr_t)address, &block) ||
        !mtp_block_is_live(&block))
        return mtp_fail(MTPOOL_BAD_POINTER, "%s: %p is in no live block of pool \"%s\"", __func__,
                        address, pool->name);
    mtp_lane_note_context(lane);
    /* Another thread may have freed what this one recorded earlier, and could not fence it. */
    if (!mtp_inbox_is_empty(&lane->waiters) && mtp_lane_is_callers_own(lane))
        mtp_lane_fence_waiters(lane);
    bool is_recorded = mtp_graph_of_block(&block) ? mtp_graph_record_use(lane, block.span)
                                                  : mtp_ticket_add_use(lane, &block);
    return mtp_conclude(pool, __func__, is_recorded ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY);
}
