/* Attaching and detaching streams, and recording which blocks they use. Except for is_per_thread(),
 * the static functions here need the pool's control lock. */
#include "api/streams.h"

#include "api/arguments.h"
#include "stream/epoch.h"
#include "stream/uses.h"
#include "supply/decay.h"
#include "supply/graph_pool.h"

enum {
    /* A detached queue that cannot be fenced is retired only by a synchronize. An attach forces one
     * when this many have accumulated. */
    MOST_DETACHED_UNFENCED = 64,
    /* The special stream handles of CUDA and HIP. */
    LEGACY_STREAM = 1,
    PER_THREAD_STREAM = 2
};

mtpool_status mtp_lock_for_stream(struct mtp_queue *queue, const char *call)
{
    mtpool_status status = mtp_check_stream(queue, call);
    if (status == MTPOOL_OK)
        pthread_mutex_lock(&mtp_pool_of(queue)->control);
    return status;
}

mtpool_status mtp_unlock_and_set_last_error(mtpool *pool, const char *call, mtpool_status status)
{
    mtp_decay_note_activity(pool);
    pthread_mutex_unlock(&pool->control);
    return mtp_set_last_error(pool, call, status);
}

mtpool_status mtp_stream_close_caches(struct mtp_queue *queue)
{
    atomic_store(&queue->cacheable, false);
    if (mtp_caches_reclaim(&mtp_pool_of(queue)->caches, queue, MTP_ALL_CACHES, MTP_NEVER)
            .incomplete)
        return mtp_note_cause(
            MTPOOL_UNAVAILABLE,
            "other threads have caches for the stream, and the kernel denies both "
            "membarrier and sched_setaffinity; use cache=0");
    return MTPOOL_OK;
}

void mtp_stream_allow_caches(struct mtp_queue *queue)
{
    atomic_store(&queue->cacheable, queue->owner.reuses);
}

/* ---- Attaching ---- */

/* Returns the queue of an attached stream, or NULL. `thread` is the owner's serial number for a
 * per-thread handle, and 0 for any other handle. */
static struct mtp_queue *find_attached(struct mtp_queues *queues, const void *native,
                                       uint64_t thread)
{
    for (struct mtp_queue *queue = &queues->deferred; (queue = mtp_queue_next(queues, queue));)
        if (queue->attachments && load_relaxed(&queue->native) == native &&
            load_relaxed(&queue->thread) == thread && queue->is_unnamed == (thread != 0))
            return queue;
    return NULL;
}

/* Polls detached queues so that one can be reused. It stops at the first retired queue, so that an
 * attach does not get slower as queues accumulate. */
static void retire_detached(struct mtp_queues *queues, bool is_unnamed)
{
    size_t unfenced = 0;
    for (struct mtp_queue *queue = &queues->deferred; (queue = mtp_queue_next(queues, queue));) {
        if (queue->is_unnamed != is_unnamed)
            continue;
        if (atomic_load(&queue->life) == MTP_QUEUE_DETACHED)
            mtp_queue_advance(queue, MTP_CLOSE_AND_COLLECT, MTP_AT_ONCE,
                              &(struct mtp_poll_result){0});
        if (atomic_load(&queue->life) == MTP_QUEUE_RETIRED)
            return;
        unfenced += atomic_load(&queue->life) == MTP_QUEUE_DETACHED &&
                    (!mtp_queue_can_fence(queue) || mtp_queue_keeps_blocks(queue));
    }
    if (unfenced >= MOST_DETACHED_UNFENCED)
        mtp_queues_wait_for_device(queues, MTP_NEVER);
}

/* Opens a queue whose blocks wait for the whole device, and not for a fence on `native`. */
static mtpool_status open_unnamed(mtpool *pool, void *native, uint64_t thread,
                                  struct mtp_queue **queue)
{
    if (!pool->store.backend.synchronize && !pool->store.backend.fence_record_device)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "%s cannot wait for a whole device",
                              pool->place);
    retire_detached(&pool->queues, true);
    mtpool_status status = mtp_queue_open(&pool->queues, native, true, queue);
    if (status == MTPOOL_OK)
        atomic_store(&(*queue)->thread, thread);
    return status;
}

/* With cross_stream_reuse=off, the per-thread streams of successive threads count as one stream, so
 * that the blocks of a thread that has ended are not lost. The departing thread records a fence and
 * leaves its queue open for a later thread. Returns false if the queue must be detached
 * normally. */
static bool leave_for_next_thread(struct mtp_queue *queue)
{
    struct mtp_store *store = queue->queues->store;
    if (!mtp_queue_keeps_blocks(queue) || !mtp_queue_is_callers_own(queue) ||
        !store->backend.fence_record)
        return false;
    void *fence = NULL;
    if (MTP_STORE_CALL(store, fence_record, load_relaxed(&queue->native), &fence) != MTPOOL_OK)
        return false;
    queue->handoff_fence = fence;
    queue->has_handoff_fence = true;
    atomic_store(&queue->thread, 0);
    return true;
}

/* Adopts a queue from leave_for_next_thread() whose fence has passed, or returns NULL. */
static struct mtp_queue *take_over_from_earlier_thread(struct mtp_queues *queues, uint64_t thread)
{
    for (struct mtp_queue *queue = &queues->deferred; (queue = mtp_queue_next(queues, queue));) {
        if (queue->has_handoff_fence &&
            MTP_BACKEND_CALL(queues->store, fence_query, queue->handoff_fence) == MTPOOL_OK) {
            MTP_BACKEND_CALL(queues->store, fence_destroy, queue->handoff_fence);
            queue->has_handoff_fence = false;
            queue->attachments = 1;
            atomic_store(&queue->thread, thread);
            return queue;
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

static mtpool_status attach(mtpool *pool, void *native, struct mtp_queue **queue)
{
    struct mtp_store *store = &pool->store;
    if (!pool->has_device)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "%s has no streams: its back end has neither fences nor synchronize",
                              pool->place);
    uint64_t thread = is_per_thread(store, native) ? mtp_thread_serial() : 0;
    if ((*queue = find_attached(&pool->queues, native, thread))) {
        (*queue)->attachments++;
        return MTPOOL_OK;
    }
    /* Any thread may need to fence a queue, but no other thread can name this thread's stream. A
     * per-thread stream is therefore treated as unnamed. */
    if (thread)
        return (*queue = take_over_from_earlier_thread(&pool->queues, thread))
                   ? MTPOOL_OK
                   : open_unnamed(pool, native, thread, queue);
    mtpool_status status = check_native(store, native);
    if (status != MTPOOL_OK)
        return status;
    retire_detached(&pool->queues, false);
    status = mtp_queue_open(&pool->queues, native, false, queue);
    /* A default stream belongs to the current context, so other threads must know that context to
     * fence it. With cross_stream_reuse=off, no thread fences another's work. */
    if (status == MTPOOL_OK && (uintptr_t)native <= LEGACY_STREAM && store->devices &&
        store->devices->note_context && !mtp_queue_keeps_blocks(*queue))
        atomic_store(&(*queue)->tracks_context, true);
    return status;
}

static mtpool_status attach_weak(mtpool *pool, void *native, struct mtp_queue **queue)
{
    if (is_per_thread(&pool->store, native))
        return open_unnamed(pool, native, 0, queue);
    mtpool_status status = check_native(&pool->store, native);
    if (status == MTPOOL_OK)
        status = open_unnamed(pool, native, 0, queue);
    if (status == MTPOOL_OK)
        atomic_store(&(*queue)->is_weak, pool->store.backend.fence_record != NULL);
    return status;
}

mtpool_stream *mtpool_stream_attach(mtpool *pool, void *native_stream)
{
    struct mtp_queue *queue = NULL;
    if (mtp_check_pool(pool, __func__) == MTPOOL_OK) {
        pthread_mutex_lock(&pool->control);
        mtp_unlock_and_set_last_error(pool, __func__, attach(pool, native_stream, &queue));
    }
    return (mtpool_stream *)queue;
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
    struct mtp_queue *queue = NULL;
    if (mtp_check_pool(pool, __func__) == MTPOOL_OK) {
        pthread_mutex_lock(&pool->control);
        mtp_unlock_and_set_last_error(pool, __func__, attach_weak(pool, native_stream, &queue));
    }
    return (mtpool_stream *)queue;
}

mtpool_stream *mtpool_stream_attach_unnamed(mtpool *pool)
{
    struct mtp_queue *queue = NULL;
    if (mtp_check_pool(pool, __func__) == MTPOOL_OK) {
        pthread_mutex_lock(&pool->control);
        mtp_unlock_and_set_last_error(pool, __func__, open_unnamed(pool, NULL, 0, &queue));
    }
    return (mtpool_stream *)queue;
}

static mtpool_status detach(struct mtp_queue *queue)
{
    if (!queue->attachments)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the stream has been detached");
    if (queue->attachments == 1) {
        if (load_relaxed(&queue->capture))
            return mtp_note_cause(MTPOOL_NOT_READY,
                                  "the stream is capturing; call mtpool_capture_end first");
        if (leave_for_next_thread(queue)) {
            queue->attachments = 0;
            return MTPOOL_OK;
        }
        mtpool_status status = mtp_stream_close_caches(queue);
        if (status == MTPOOL_OK)
            status = mtp_queue_detach(queue);
        if (status != MTPOOL_OK) {
            mtp_stream_allow_caches(queue);
            return status;
        }
    }
    queue->attachments--;
    return MTPOOL_OK;
}

mtpool_status mtpool_stream_detach(mtpool_stream *stream)
{
    struct mtp_queue *queue = mtp_queue_of(stream);
    mtpool_status status = mtp_lock_for_stream(queue, __func__);
    return status == MTPOOL_OK
               ? mtp_unlock_and_set_last_error(mtp_pool_of(queue), __func__, detach(queue))
               : status;
}

mtpool_status mtpool_record_use(mtpool_stream *stream, const void *address)
{
    struct mtp_queue *queue = mtp_queue_of(stream);
    mtpool_status status = mtp_check_stream(queue, __func__);
    if (status != MTPOOL_OK)
        return status;
    mtpool *pool = mtp_pool_of(queue);
    struct mtp_block block;
    if (!mtp_queues_find_block(&pool->queues, (uintptr_t)address, &block) ||
        !mtp_block_is_live(&block))
        return mtp_fail(MTPOOL_BAD_POINTER, "%s: %p is in no live block of pool \"%s\"", __func__,
                        address, pool->name);
    if (load_relaxed(&block.span->is_lent))
        return mtp_refuse_lent_block(pool, address, __func__);
    mtp_queue_note_context(queue);
    /* Another thread may have freed a block that this thread recorded earlier. That thread could
     * not fence this thread's own stream, so do it now. */
    if (!mtp_mpsc_stack_is_empty(&queue->waiters) && mtp_queue_is_callers_own(queue))
        mtp_queue_fence_waiters(queue);
    bool is_recorded = mtp_graph_of_block(&block) ? mtp_graph_record_use(queue, block.span)
                                                  : mtp_uses_add(queue, &block);
    return mtp_set_last_error(pool, __func__, is_recorded ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY);
}
