/* The four frees. They differ only in the lane that the block goes to. */
#include "api/private.h"
#include "pool/hit.h"
#include "record/trace.h"
#include "stream/epoch.h"
#include "stream/ticket.h"
#include "supply/decay.h"
#include "supply/release.h"

enum manner {
    BY_TAG,
    ON_LANE,
    IDLE
};

/* What happens rarely, after a block has gone to a lane that is not the plain one. */
static void tend_lane(mtpool *pool, mtpool_stream *lane, const struct mtp_block *block,
                      bool is_direct)
{
    if (!mtp_lane_can_fence(lane)) {
        if (!lane->claims.reuses || is_direct) {
            add_relaxed(&pool->unfenced_blocks, 1);
            add_relaxed(&pool->unfenced_bytes, block->size);
        }
    } else if (block->slab && mtp_depot_is_crowded(&lane->depot, block->size_class)) {
        mtp_lane_advance(lane, MTP_CLOSE_AND_COLLECT, false, &(struct mtp_poll_result){0});
    }
}

static inline void give(mtpool *pool, mtpool_stream *lane, const struct mtp_block *block)
{
    if (block->state)
        store_relaxed(block->state, MTP_STATE_FREE);
    if (block->size_class) {
        const union mtp_word entry[] = {{.block = (void *)block->address}, {.state = block->state}};
        mtp_cache_give(mtp_pool_cache(pool, lane), lane, block->size_class, entry);
        return;
    }
    if (block->size > MTP_MAX_SMALL && block->size <= MTP_MAX_CACHED)
        mtp_cache_note_uncached_free(mtp_pool_cache(pool, lane), mtp_class_of(block->size));
    mtp_lane_give_span(lane, block->span);
}

/* The caller owns a live block, so what its span has published cannot change. */
static inline bool find_quickly(mtpool *pool, void *address, struct mtp_block *block)
{
    size_t index;
    struct mtp_span *span = mtp_hit_span(pool, address, &index);
    if (unlikely(!span))
        return false;
    mtp_state *states = load_relaxed(&span->states);
    block->span = span;
    block->address = (uintptr_t)address;
    block->size = load_relaxed(&span->block_size);
    block->size_class = load_relaxed(&span->size_class);
    block->state = states ? states + index : NULL;
    block->slab = mtp_class_is_small(block->size_class) ? load_relaxed(&span->detail) : NULL;
    block->chunk = mtp_span_chunk(span);
    block->index = (uint32_t)index;
    return !states || mtp_state_is_tag(mtp_state_tag(load_relaxed(block->state)));
}

static MTP_NOINLINE mtpool_status free_block(mtpool *pool, mtpool_stream *lane, void *address,
                                             enum manner manner, const char *call)
{
    struct mtp_block block;
    if (unlikely(!address || pool->is_forked_away))
        return MTPOOL_OK;
    if (unlikely(!find_quickly(pool, address, &block)) &&
        mtp_find_live_block(pool, address, call, &block) != MTPOOL_OK) {
        add_relaxed(&pool->bad_frees, 1);
        return MTPOOL_BAD_POINTER;
    }
    mtp_end_lull(pool);
    unsigned state = block.state ? load_relaxed(block.state) : MTP_TAG_PLAIN;
    if (manner == BY_TAG)
        lane = mtp_lane_of_tag(&pool->lanes, mtp_state_tag(state));
    MTP_IF_WATCHED(pool->store.red_zone, mtp_watch_free(pool, block.address, block.size));
    if (unlikely(pool->trace))
        mtp_trace_free(pool->trace, address, load_relaxed(&lane->serial));

    /* Releasing takes a synchronize where there is one, and no free makes that. */
    bool may_release = manner != IDLE && !pool->store.backend.synchronize;
    bool is_direct = !block.slab && block.span->flags & MTP_SPAN_DIRECT;
    if (mtp_decay_is_on(pool) && may_release)
        mtp_decay_before_free(pool);

    if (unlikely(state & MTP_STATE_HAS_USES || load_relaxed(&lane->capture)) &&
        mtp_ticket_free_block(lane, &block, manner == IDLE))
        return MTPOOL_OK;
    give(pool, lane, &block);
    mtp_end_lull(pool);
    if (lane != &pool->lanes.plain)
        tend_lane(pool, lane, &block, is_direct);
    if (unlikely(is_direct) && may_release)
        mtp_release_unused(pool, MTP_UNUSED_SPENT, 0, false);
    return MTPOOL_OK;
}

/* The counterpart of alloc_simple_large(). With no lane, it goes by the block's tag. */
MTP_ALWAYS_INLINE bool free_simple_large(mtpool *pool, mtpool_stream *lane, void *block)
{
    size_t index;
    struct mtp_span *span = mtp_hit_span(pool, block, &index);
    if (!span || load_stable(&span->block_size) <= MTP_MAX_CACHED ||
        !load_relaxed(&pool->largest_simple))
        return false;
    unsigned state = load_relaxed(&span->own_state);
    if (unlikely(!mtp_state_is_tag(state) || span->flags))
        return false;
    if (!lane)
        lane = mtp_lane_of_tag(&pool->lanes, state);
    if (unlikely(!load_relaxed(&lane->cacheable)))
        return false;
    mtp_end_lull(pool);
    if (mtp_decay_is_on(pool) && !pool->store.backend.synchronize)
        mtp_decay_before_free(pool);
    store_relaxed(&span->own_state, MTP_STATE_FREE);
    mtp_block_unpublish(&pool->store.map, span);
    mtp_heap_give(&pool->heaps[0], span, lane == &pool->lanes.plain ? NULL : &lane->claims);
    return true;
}

/* The block may be from the stream that this thread used last. */
static inline bool hit_stream_cache(mtpool *pool, void *block)
{
    struct mtp_cache *cache = mtpool_private_recent[MTP_SLOT_STREAM];
    uintptr_t key = mtp_cache_enter(cache);
    bool hit = load_relaxed(&cache->caches) == &pool->caches &&
               key == (uintptr_t)load_relaxed(&cache->lane) + MTP_KEY_TRACKED &&
               mtp_hit_free_tracked(pool, cache, block, MTP_OWN_TAG);
    mtp_cache_leave(cache);
    return hit;
}

MTP_NOINLINE mtpool_status mtpool_private_free(mtpool *pool, void *block)
{
    if (unlikely(!pool))
        return mtp_refuse_pool(pool, "mtpool_free");
    if (pool->has_device && hit_stream_cache(pool, block))
        return MTPOOL_OK;
    if (mtp_pool_switch_cache(pool, &pool->lanes.plain))
        return mtpool_free(pool, block);
    return free_simple_large(pool, NULL, block)
               ? MTPOOL_OK
               : free_block(pool, NULL, block, BY_TAG, "mtpool_free");
}

MTP_ALWAYS_INLINE bool hit_plain_cache(mtpool *pool, void *block, enum mtp_accepted_tags accepted)
{
    struct mtp_cache *cache = mtpool_private_recent[MTP_SLOT_POOL];
    uintptr_t key = mtp_cache_enter(cache);
    bool hit = false;
    if (likely(key == (uintptr_t)pool + MTP_KEY_TRACKED))
        hit = mtp_hit_free_tracked(pool, cache, block, accepted);
    else if (key == (uintptr_t)pool + MTP_KEY_UNTRACKED)
        hit = mtp_hit_free_untracked(pool, cache, block);
    mtp_cache_leave(cache);
    return hit;
}

mtpool_status mtpool_free(mtpool *pool, void *block)
{
    return likely(hit_plain_cache(pool, block, MTP_OWN_TAG)) ? MTPOOL_OK
                                                             : mtpool_private_free(pool, block);
}

mtpool_status mtpool_free_idle(mtpool *pool, void *block)
{
    if (likely(hit_plain_cache(pool, block, MTP_ANY_TAG)))
        return MTPOOL_OK;
    return pool ? free_block(pool, &pool->lanes.plain, block, IDLE, __func__)
                : mtp_refuse_pool(pool, __func__);
}

mtpool_status mtpool_free_deferred(mtpool *pool, void *block)
{
    if (!pool)
        return mtp_refuse_pool(pool, __func__);
    mtpool_stream *lane = pool->has_device ? &pool->lanes.deferred : &pool->lanes.plain;
    return free_block(pool, lane, block, ON_LANE, __func__);
}

static MTP_NOINLINE mtpool_status free_async_after_miss(mtpool_stream *stream, void *block)
{
    if (!stream || !load_relaxed(&stream->serial))
        return mtp_refuse_stream(stream, "mtpool_free_async");
    mtpool *pool = mtp_pool_of(stream);
    if (mtp_pool_switch_cache(pool, stream))
        return mtpool_free_async(stream, block);
    return free_simple_large(pool, stream, block)
               ? MTPOOL_OK
               : free_block(pool, stream, block, ON_LANE, "mtpool_free_async");
}

mtpool_status mtpool_free_async(mtpool_stream *stream, void *block)
{
    struct mtp_cache *cache = mtpool_private_recent[MTP_SLOT_STREAM];
    bool hit = likely(mtp_cache_enter(cache) == (uintptr_t)stream + MTP_KEY_TRACKED) &&
               mtp_hit_free_tracked(mtp_pool_of(stream), cache, block, MTP_ANY_TAG);
    mtp_cache_leave(cache);
    return likely(hit) ? MTPOOL_OK : free_async_after_miss(stream, block);
}
