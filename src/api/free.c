/* The four frees. They differ only in the queue that the block goes to. */
#include "api/arguments.h"
#include "api/private.h"
#include "pool/classes.h"
#include "pool/hit.h"
#include "profile/samples.h"
#include "record/trace.h"
#include "stream/uses.h"
#include "supply/demand.h"
#include "supply/graph_pool.h"
#include "supply/release.h"

enum manner {
    BY_TAG,
    ON_QUEUE,
    IDLE
};

/* Releasing takes a synchronize where there is one, and no free makes that. */
static inline bool may_release(const mtpool *pool, enum manner manner)
{
    return manner != IDLE && !mtp_release_waits_for_device(pool);
}

MTP_ALWAYS_INLINE void note_free(mtpool *pool, struct mtp_span *span, void *block,
                                 enum manner manner)
{
    mtp_changes_note_free(&pool->store.changes);
    MTP_IF_MEMCHECK(pool->store.red_zone,
                    mtp_memcheck_free(pool, (uintptr_t)block, load_relaxed(&span->block_size)));
    if (!mtp_decay_is_on(pool))
        return;
    if (may_release(pool, manner))
        mtp_decay_run_if_due(pool);
    else
        mtp_decay_note_activity(pool);
}

static void tell_observers(mtpool *pool, struct mtp_queue *queue, struct mtp_span *span,
                           void *block)
{
    if (!load_relaxed(&span->size_class))
        mtp_samples_remove(pool, block);
    if (pool->trace)
        mtp_trace_free(pool->trace, block, load_relaxed(&queue->serial));
}

static MTP_NOINLINE bool free_with_uses(struct mtp_queue *queue, void *address, enum manner manner)
{
    struct mtp_block block;
    mtp_block_find(queue->queues->slabs->map, (uintptr_t)address, &block);
    return mtp_uses_free_block(queue, &block, manner == IDLE, mtp_queue_fence_waiters);
}

/* These two return the bytes that have left the thread. */
static MTP_NOINLINE size_t give_to_cache(mtpool *pool, struct mtp_queue *queue, unsigned size_class,
                                         void *block, mtp_state *state)
{
    union mtp_word entry[] = {{.block = block}, {.state = state}};
    return mtp_cache_give(mtp_pool_cache(pool, queue), queue, size_class, entry);
}

/* A block that was staggered was asked for in the class below. */
static void note_uncached_free(mtpool *pool, struct mtp_queue *queue, size_t size)
{
    struct mtp_cache *cache = mtp_pool_cache(pool, queue);
    mtp_cache_note_uncached_free(cache, mtp_class_of(size));
    if (mtp_staggered_size(pool, size - MTP_STAGGER) == size && size - MTP_STAGGER > MTP_MAX_SMALL)
        mtp_cache_note_uncached_free(cache, mtp_class_of(size - MTP_STAGGER));
}

MTP_ALWAYS_INLINE size_t give_to_heap(mtpool *pool, struct mtp_queue *queue, struct mtp_span *span,
                                      enum manner manner)
{
    size_t size = load_stable(&span->block_size);
    bool is_direct = mtp_span_is_direct(span);
    if (size <= MTP_MAX_CACHED && size > MTP_MAX_SMALL)
        note_uncached_free(pool, queue, size);
    mtp_block_unpublish(&pool->store.map, span);
    mtp_heap_give(mtp_heap_of(span), span, queue == &pool->queues.plain ? NULL : &queue->owner);
    if (unlikely(is_direct) && may_release(pool, manner))
        mtp_release_freed_direct(pool);
    return size;
}

/* For a block that is not in the first place to look, or is no live block. */
static MTP_NOINLINE struct mtp_span *find_slowly(mtpool *pool, void *address, const char *call)
{
    struct mtp_block block;
    if (mtp_find_live_block(pool, address, call, &block) == MTPOOL_OK)
        return block.span;
    add_relaxed(&pool->bad_frees, 1);
    return NULL;
}

/* NULL in a slab that keeps none. */
static inline mtp_state *state_in(struct mtp_span *span, size_t index)
{
    mtp_state *states = load_relaxed(&span->states);
    return states ? states + index : NULL;
}

/* The caller owns a live block, so what its span has published cannot change. */
MTP_ALWAYS_INLINE mtpool_status free_any(mtpool *pool, struct mtp_queue *queue, void *block,
                                         enum manner manner, bool is_observed, const char *call)
{
    if (unlikely(!block || pool->is_lost_to_fork))
        return MTPOOL_OK;
    size_t index;
    struct mtp_span *span = mtp_hit_span(pool, block, &index);
    mtp_state *state = span ? state_in(span, index) : NULL;
    unsigned tag = state ? load_relaxed(state) : MTP_TAG_PLAIN;
    bool is_in_graph = false;
    if (unlikely(!span || !mtp_state_is_tag(mtp_state_tag(tag)))) {
        if (!(span = find_slowly(pool, block, call)))
            return MTPOOL_BAD_POINTER;
        index = ((uintptr_t)block - load_relaxed(&span->address)) / load_relaxed(&span->block_size);
        state = state_in(span, index);
        tag = state ? load_relaxed(state) : MTP_TAG_PLAIN;
        is_in_graph = load_relaxed(&span->graph) != NULL;
    }
    if (manner == BY_TAG)
        queue = mtp_queue_of_tag(&pool->queues, mtp_state_tag(tag));
    if (is_observed)
        tell_observers(pool, queue, span, block);
    note_free(pool, span, block, manner);
    if (queue != &pool->queues.plain)
        mtp_queue_note_context(queue);

    if (unlikely(is_in_graph)) {
        mtp_graph_free(queue, span);
        return MTPOOL_OK;
    }
    if (unlikely(tag & MTP_STATE_HAS_USES || load_relaxed(&queue->capture) ||
                 mtp_queue_may_help_drain(queue)) &&
        free_with_uses(queue, block, manner))
        return MTPOOL_OK;
    if (state)
        store_relaxed(state, MTP_STATE_FREE);
    unsigned size_class = load_relaxed(&span->size_class);
    /* A stream is not likely to ask again for a block that it did not allocate. */
    if (manner == ON_QUEUE && !queue->owner.counts_backlog && queue != &pool->queues.plain &&
        mtp_state_tag(tag) != load_relaxed(&queue->tag) && !mtp_class_is_small(size_class) &&
        !pool->queues.streams_keep_blocks)
        mtp_owner_add_backlog(&queue->owner, 1, load_stable(&span->block_size));
    size_t bytes = size_class ? give_to_cache(pool, queue, size_class, block, state)
                              : give_to_heap(pool, queue, span, manner);
    if (queue != &pool->queues.plain && (size_class || load_relaxed(&queue->owner.backlog_bytes)))
        mtp_queue_fence_if_due(queue, size_class);
    if ((is_observed || pool->serves_libc) && bytes)
        mtp_demand_after_free(pool, bytes, may_release(pool, manner));
    return MTPOOL_OK;
}

static MTP_NOINLINE mtpool_status free_observed(mtpool *pool, struct mtp_queue *queue, void *block,
                                                enum manner manner, const char *call)
{
    return free_any(pool, queue, block, manner, true, call);
}

MTP_ALWAYS_INLINE mtpool_status free_block(mtpool *pool, struct mtp_queue *queue, void *block,
                                           enum manner manner, const char *call)
{
    return unlikely(load_relaxed(&pool->is_observed))
               ? free_observed(pool, queue, block, manner, call)
               : free_any(pool, queue, block, manner, false, call);
}

/* ---- mtpool_free ---- */

/* The block may be from the stream that this thread used last. */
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

/* ---- The others ---- */

static MTP_NOINLINE mtpool_status free_to_queue(mtpool *pool, struct mtp_queue *queue, void *block,
                                                enum manner manner, const char *call)
{
    mtp_notice_fork();
    /* Spelled so that the compiler drops the code for BY_TAG. */
    return free_block(pool, queue, block, manner == IDLE ? IDLE : ON_QUEUE, call);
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
