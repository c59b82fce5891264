/* The four public calls that free. They differ mainly in which queue receives the block, and so in
 * what the block's next user must wait for. A live block's state holds a "tag", which is the number
 * of the queue that it was allocated on.
 *
 * All but mtpool_free_deferred() first try to push the block into the thread's cache (pool/hit.h).
 * If that fails, free_any() checks the pointer and sends the block to one of these:
 *
 * - its graph pool, if it came from one;
 * - stream/uses.h, if it must wait for more than its own queue;
 * - the thread's cache, if it has a size class;
 * - otherwise the heap. There it becomes a hole if the queue is the plain one, and a pending extent
 *   that the queue owns if not. */
#include "api/arguments.h"
#include "api/private.h"
#include "base/assert.h"
#include "pool/classes.h"
#include "pool/hit.h"
#include "profile/samples.h"
#include "record/trace.h"
#include "stream/uses.h"
#include "supply/demand.h"
#include "supply/graph_pool.h"
#include "supply/release.h"

enum free_mode {
    BY_TAG,   /* to the queue that the block was allocated on */
    ON_QUEUE, /* to the queue that the caller names */
    IDLE      /* to the plain queue, without any driver call */
};

/* Whether this free may return memory to the back end. Releasing device memory needs a
 * synchronize, which a free never makes. An idle free must not call the back end at all. */
static inline bool may_release(const mtpool *pool, enum free_mode mode)
{
    return mode != IDLE && !mtp_release_waits_for_device(pool);
}

/* Tells waiting requests, memory checkers and decay about a free. */
MTP_ALWAYS_INLINE void note_free(mtpool *pool, struct mtp_span *span, void *block,
                                 enum free_mode mode)
{
    mtp_changes_note_free(&pool->store.changes);
    MTP_IF_MEMCHECK(pool->store.red_zone,
                    mtp_memcheck_free(pool, (uintptr_t)block, load_relaxed(&span->block_size)));
    if (!mtp_decay_is_on(pool))
        return;
    if (may_release(pool, mode))
        mtp_decay_run_if_due(pool);
    else
        mtp_decay_note_activity(pool);
}

/* Tells the heap profile and the trace about a free. */
static void notify_observers(mtpool *pool, struct mtp_queue *queue, struct mtp_span *span,
                             void *block)
{
    /* A sampled block never has a size class, so other blocks need no lookup. */
    if (!load_relaxed(&span->size_class))
        mtp_samples_remove(pool, block);
    if (pool->trace)
        mtp_trace_free(pool->trace, block, load_relaxed(&queue->serial));
}

/* Frees a block that other streams or a graph may still use, or that lies in addresses which are
 * being emptied to meet a lower limit (supply/drain.h). Returns false if the caller should free it
 * in the ordinary way after all. */
static MTP_NOINLINE bool free_with_uses(struct mtp_queue *queue, void *address, enum free_mode mode)
{
    struct mtp_block block;
    mtp_block_find(queue->queues->slabs->map, (uintptr_t)address, &block);
    return mtp_uses_free_block(queue, &block, mode == IDLE, mtp_queue_fence_waiters);
}

/* This function and give_to_heap() return the bytes that went from the thread to the shared
 * pool. */
static MTP_NOINLINE size_t give_to_cache(mtpool *pool, struct mtp_queue *queue, unsigned size_class,
                                         void *block, mtp_state *state)
{
    union mtp_word entry[] = {{.block = block}, {.state = state}};
    return mtp_cache_give(mtp_pool_cache(pool, queue), queue, size_class, entry);
}

/* Counts a free that bypassed the cache, so that the size is cached if it keeps recurring. The
 * drop-in malloc adds MTP_STAGGER bytes to some requests (see mtp_staggered_size()). If this may be
 * such a block, the class of the original request is counted too. */
static void note_uncached_free(mtpool *pool, struct mtp_queue *queue, size_t size)
{
    struct mtp_cache *cache = mtp_pool_cache(pool, queue);
    mtp_cache_note_uncached_free(cache, mtp_class_of(size));
    if (mtp_staggered_size(pool, size - MTP_STAGGER) == size && size - MTP_STAGGER > MTP_MAX_SMALL)
        mtp_cache_note_uncached_free(cache, mtp_class_of(size - MTP_STAGGER));
}

/* Frees a block that has no size class. A "direct" block has a chunk of its own that is never
 * reused (see the option `direct_above`), so that chunk is released now if this free may do so. */
MTP_ALWAYS_INLINE size_t give_to_heap(mtpool *pool, struct mtp_queue *queue, struct mtp_span *span,
                                      enum free_mode mode)
{
    size_t size = load_stable(&span->block_size);
    bool is_direct = mtp_span_is_direct(span);
    if (size <= MTP_MAX_CACHED && size > MTP_MAX_SMALL)
        note_uncached_free(pool, queue, size);
    mtp_block_unpublish(&pool->store.map, span);
    mtp_heap_give(mtp_heap_of(span), span, queue == &pool->queues.plain ? NULL : &queue->owner);
    if (unlikely(is_direct) && may_release(pool, mode))
        mtp_release_freed_direct(pool);
    return size;
}

/* Finds a block's span when the quick lookup has failed. If the address is not a live block, counts
 * a bad free, sets the last error and returns NULL. */
static MTP_NOINLINE struct mtp_span *find_slowly(mtpool *pool, void *address, const char *call)
{
    struct mtp_block block;
    if (mtp_find_live_block(pool, address, call, &block) == MTPOOL_OK)
        return block.span;
    add_relaxed(&pool->bad_frees, 1);
    return NULL;
}

/* Returns a block's state word, or NULL if its slab does not track states. */
static inline mtp_state *state_in(struct mtp_span *span, size_t index)
{
    mtp_state *states = load_relaxed(&span->states);
    return states ? states + index : NULL;
}

/* The slow path of every free. `queue` is NULL for BY_TAG. `is_observed` says that the pool has a
 * trace, a profile or a soft limit; it is a constant, so that other pools get a copy without that
 * code. Relaxed loads of the span are enough, because the caller owns a live block, and so the
 * span's published fields cannot change. */
MTP_ALWAYS_INLINE mtpool_status free_any(mtpool *pool, struct mtp_queue *queue, void *block,
                                         enum free_mode mode, bool is_observed, const char *call)
{
    MTP_ASSERT((queue == NULL) == (mode == BY_TAG));
    if (unlikely(!block || pool->is_lost_to_fork))
        return MTPOOL_OK;
    size_t index;
    struct mtp_span *span = mtp_hit_span(pool, block, &index);
    mtp_state *state = span ? state_in(span, index) : NULL;
    unsigned tag = state ? load_relaxed(state) : MTP_TAG_PLAIN;
    bool is_in_graph = false;
    if (unlikely(!span || !mtp_state_is_tag(tag))) {
        if (!(span = find_slowly(pool, block, call)))
            return MTPOOL_BAD_POINTER;
        index = ((uintptr_t)block - load_relaxed(&span->address)) / load_relaxed(&span->block_size);
        state = state_in(span, index);
        tag = state ? load_relaxed(state) : MTP_TAG_PLAIN;
        is_in_graph = load_relaxed(&span->graph) != NULL;
    }
    if (mode == BY_TAG)
        queue = mtp_queue_of_tag(&pool->queues, mtp_state_tag(tag));
    if (is_observed)
        notify_observers(pool, queue, span, block);
    note_free(pool, span, block, mode);
    if (queue != &pool->queues.plain)
        mtp_queue_note_context(queue);

    if (unlikely(is_in_graph)) {
        mtp_graph_free(queue, span);
        return MTPOOL_OK;
    }
    if (unlikely(tag & MTP_STATE_HAS_USES || load_relaxed(&queue->capture) ||
                 mtp_queue_may_help_drain(queue)) &&
        free_with_uses(queue, block, mode))
        return MTPOOL_OK;
    if (state)
        store_relaxed(state, MTP_STATE_FREE);
    unsigned size_class = load_relaxed(&span->size_class);
    /* A stream is unlikely to reuse a large block that it did not allocate. So count the block in
     * the queue's backlog, the bytes that are only waiting for a fence. A large backlog makes
     * mtp_queue_fence_if_due() record that fence. An owner with `counts_backlog` already counts
     * every span that it is given. */
    if (mode == ON_QUEUE && !queue->owner.counts_backlog && queue != &pool->queues.plain &&
        mtp_state_tag(tag) != load_relaxed(&queue->tag) && !mtp_class_is_small(size_class) &&
        !pool->queues.streams_keep_blocks)
        mtp_owner_add_backlog(&queue->owner, 1, load_stable(&span->block_size));
    size_t bytes = size_class ? give_to_cache(pool, queue, size_class, block, state)
                              : give_to_heap(pool, queue, span, mode);
    if (queue != &pool->queues.plain && (size_class || load_relaxed(&queue->owner.backlog_bytes)))
        mtp_queue_fence_if_due(queue, size_class);
    if ((is_observed || pool->serves_libc) && bytes)
        mtp_demand_after_free(pool, bytes, may_release(pool, mode));
    return MTPOOL_OK;
}

static MTP_NOINLINE mtpool_status free_observed(mtpool *pool, struct mtp_queue *queue, void *block,
                                                enum free_mode mode, const char *call)
{
    return free_any(pool, queue, block, mode, true, call);
}

MTP_ALWAYS_INLINE mtpool_status free_block(mtpool *pool, struct mtp_queue *queue, void *block,
                                           enum free_mode mode, const char *call)
{
    return unlikely(load_relaxed(&pool->is_observed))
               ? free_observed(pool, queue, block, mode, call)
               : free_any(pool, queue, block, mode, false, call);
}

/* ---- mtpool_free ---- */

/* Tries to free the block into the cache of the stream that this thread used last, since the block
 * may have been allocated there. */
static inline bool hit_recent_stream(mtpool *pool, void *block)
{
    struct mtp_cache *cache = mtpool_private_recent[MTP_SLOT_STREAM];
    return load_relaxed(&cache->caches) == &pool->caches &&
           mtp_hit_free(load_relaxed(&cache->queue), MTP_SLOT_STREAM, MTP_HIT_TRACKED, MTP_OWN_TAG,
                        block);
}

MTP_NOINLINE mtpool_status mtpool_private_free(mtpool *pool, void *block)
{
    if (unlikely(!pool))
        return mtp_refuse_pool(pool, "mtpool_free");
    if (pool->has_device && hit_recent_stream(pool, block))
        return MTPOOL_OK;
    mtp_notice_fork();
    if (mtp_pool_switch_cache(pool, &pool->queues.plain))
        return mtpool_free(pool, block);
    return free_block(pool, NULL, block, BY_TAG, "mtpool_free");
}

mtpool_status mtpool_free(mtpool *pool, void *block)
{
    bool hit =
        mtp_hit_free(mtp_plain_queue(pool), MTP_SLOT_POOL, MTP_HIT_EITHER, MTP_OWN_TAG, block);
    return likely(hit) ? MTPOOL_OK : mtpool_private_free(pool, block);
}

/* ---- mtpool_free_idle, mtpool_free_deferred and mtpool_free_async ---- */

static MTP_NOINLINE mtpool_status free_to_queue(mtpool *pool, struct mtp_queue *queue, void *block,
                                                enum free_mode mode, const char *call)
{
    mtp_notice_fork();
    /* The conditional shows the compiler that the code for BY_TAG is not needed here. */
    return free_block(pool, queue, block, mode == IDLE ? IDLE : ON_QUEUE, call);
}

mtpool_status mtpool_free_idle(mtpool *pool, void *block)
{
    if (likely(
            mtp_hit_free(mtp_plain_queue(pool), MTP_SLOT_POOL, MTP_HIT_EITHER, MTP_ANY_TAG, block)))
        return MTPOOL_OK;
    return pool ? free_to_queue(pool, &pool->queues.plain, block, IDLE, __func__)
                : mtp_refuse_pool(pool, __func__);
}

mtpool_status mtpool_free_deferred(mtpool *pool, void *block)
{
    if (!pool)
        return mtp_refuse_pool(pool, __func__);
    struct mtp_queue *queue = pool->has_device ? &pool->queues.deferred : &pool->queues.plain;
    return free_to_queue(pool, queue, block, ON_QUEUE, __func__);
}

static MTP_NOINLINE mtpool_status free_async_after_miss(mtpool_stream *stream, void *block)
{
    struct mtp_queue *queue = mtp_queue_of(stream);
    mtp_notice_fork();
    if (!queue || !load_relaxed(&queue->serial))
        return mtp_refuse_stream(queue, "mtpool_free_async");
    mtpool *pool = mtp_pool_of(queue);
    if (mtp_pool_switch_cache(pool, queue))
        return mtpool_free_async(stream, block);
    return free_block(pool, queue, block, ON_QUEUE, "mtpool_free_async");
}

mtpool_status mtpool_free_async(mtpool_stream *stream, void *block)
{
    bool hit =
        mtp_hit_free(mtp_queue_of(stream), MTP_SLOT_STREAM, MTP_HIT_TRACKED, MTP_ANY_TAG, block);
    return likely(hit) ? MTPOOL_OK : free_async_after_miss(stream, block);
}
