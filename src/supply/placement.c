/* Blocks at addresses that the caller chooses: a preferred one, and a resize. */
#include "api/private.h"
#include "record/trace.h"
#include "supply/request.h"

static mtpool_status take_at(mtpool *pool, const struct mtp_shape *shape, uintptr_t address,
                             struct mtp_span *neighbour, bool may_grow, struct mtp_span **span)
{
    struct mtp_heap *heap = &pool->heaps[0];
    struct mtp_lease lease;
    if (!mtp_heap_lease_at(heap, shape, address, neighbour, &lease)) {
        mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "the addresses after it are not free");
        return MTPOOL_OUT_OF_MEMORY;
    }
    *span = lease.span;
    bool is_backed = !mtp_chunk_bytes_in(mtp_span_chunk(lease.span), MTP_VACANT, lease.range);
    if (is_backed || !may_grow) {
        mtp_heap_end_lease(heap, &lease, is_backed);
        return is_backed ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
    }
    struct mtp_range fresh;
    mtp_gate_enter(&pool->store.transit);
    mtpool_status status = mtp_commit_lease(pool, heap, &lease, &fresh);
    mtp_gate_leave(&pool->store.transit);
    add_relaxed(&pool->growth_since_tidying, mtp_range_size(fresh));
    return status == MTPOOL_LIMIT_EXCEEDED ? mtp_note_cause(status, "the pool is at its limit")
                                           : status;
}

/* ---- Preferred blocks ---- */

static bool take_from_lane(mtpool *pool, mtpool_stream *lane, const struct mtp_block *block)
{
    return mtp_cache_take_block(mtp_pool_cache(pool, lane), block) ||
           (block->slab && mtp_lane_take_block(lane, block));
}

static bool take_kept_block(struct mtp_order *order, const struct mtp_block *block)
{
    mtpool *pool = order->pool;
    mtpool_stream *plain = &pool->lanes.plain;
    if (!take_from_lane(pool, order->lane, block) &&
        (order->lane == plain || !take_from_lane(pool, plain, block)) &&
        !(block->slab && mtp_slabs_take_block(&pool->slabs, block)))
        return false;
    /* Its slab may have been made anew since we looked, though for the same class. */
    struct mtp_block taken;
    mtp_block_find(&pool->store.map, block->address, &taken);
    order->entry[0].block = (void *)taken.address;
    order->entry[1].state = taken.state;
    return true;
}

bool mtp_take_preferred(struct mtp_order *order, const void *preferred)
{
    uintptr_t address = (uintptr_t)preferred;
    struct mtp_block block;
    if (order->is_direct || address % order->exact.alignment)
        return false;
    if (mtp_block_find(&order->pool->store.map, address, &block))
        return block.address == address && block.size_class && block.size >= order->exact.size &&
               !order->is_captured && take_kept_block(order, &block);

    struct mtp_span *span;
    if (take_at(order->pool, &order->exact, address, NULL, !(order->flags & MTPOOL_NO_GROW),
                &span) != MTPOOL_OK)
        return false;
    order->span = span;
    order->size_class = MTP_NO_CLASS;
    return true;
}

/* ---- Resizing ---- */

/* Nothing says yet which work the block's free will wait for, so the tail waits for all of it. */
static void shrink(mtpool *pool, const struct mtp_block *block, size_t size)
{
    /* A block that reaches the end of its first page must go on doing so: see block.h. */
    size = max_size(size, align_up(mtp_page_end(block->address) - block->address, pool->alignment));
    if (block->slab || size >= block->size || mtp_block_state(block) & MTP_STATE_HAS_USES ||
        atomic_load(&mtp_capture_gate.closers))
        return;
    struct mtp_claimant *claimant = pool->has_device ? &pool->lanes.deferred.claims : NULL;
    /* Published first, so that no inspector takes the tail's next owner for this block. */
    mtp_block_republish(&pool->store.map, block->span, size);
    if (!mtp_heap_shorten(&pool->heaps[0], block->span, size, claimant))
        mtp_block_republish(&pool->store.map, block->span, block->size);
}

static mtpool_status enlarge(mtpool *pool, const struct mtp_block *block, size_t size)
{
    if (block->slab)
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "it is one of a slab of equal blocks");
    unsigned state = mtp_block_state(block);
    mtpool_stream *lane = mtp_lane_of_tag(&pool->lanes, mtp_state_tag(state));
    /* The stream's own freed memory will do only if no other stream has access to the block. */
    bool is_ordered =
        lane->claims.reuses && !(state & MTP_STATE_HAS_USES) && !load_relaxed(&lane->capture);
    const struct mtp_shape shape = {.size = size - block->size,
                                    .alignment = pool->alignment,
                                    .claimant = is_ordered ? mtp_lane_claimant(lane) : NULL};
    struct mtp_span *extra;
    mtpool_status status =
        take_at(pool, &shape, block->address + block->size, block->span, true, &extra);
    if (status != MTPOOL_OK)
        return status;
    if (!mtp_heap_extend(&pool->heaps[0], block->span, extra)) {
        mtp_heap_give(&pool->heaps[0], extra, extra->claimant);
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "another thread holds its part of the heap");
    }
    mtp_block_republish(&pool->store.map, block->span, size);
    return MTPOOL_OK;
}

static mtpool_status resize(mtpool *pool, const struct mtp_block *block, size_t asked)
{
    if (asked > block->size && asked > mtp_option(pool, MTP_MAX_ALLOC))
        return mtp_note_cause(MTPOOL_LIMIT_EXCEEDED, "that is above max_alloc");
    size_t size = mtp_padded_size(pool, asked, mtp_option(pool, MTP_PADDING));
    mtpool_status status = MTPOOL_OK;
    if (size > block->size)
        status = enlarge(pool, block, size);
    MTP_IF_WATCHED(pool->store.red_zone && status == MTPOOL_OK,
                   mtp_watch_resize(pool, block->address, asked, max_size(size, block->size)));
    if (size <= block->size)
        shrink(pool, block, size);
    if (status == MTPOOL_OK && pool->trace) {
        unsigned tag = mtp_state_tag(mtp_block_state(block));
        uint64_t stream = load_relaxed(&mtp_lane_of_tag(&pool->lanes, tag)->serial);
        mtp_trace_free(pool->trace, (void *)block->address, stream);
        mtp_trace_alloc(pool->trace, (void *)block->address, asked, stream);
    }
    return status;
}

bool mtpool_private_try_resize(mtpool *pool, void *block, size_t size)
{
    struct mtp_block found;
    return mtp_block_find(&pool->store.map, (uintptr_t)block, &found) &&
           resize(pool, &found, size) == MTPOOL_OK;
}

mtpool_status mtpool_resize(mtpool *pool, void *block, size_t size)
{
    struct mtp_block found;
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status == MTPOOL_OK)
        status = mtp_find_live_block(pool, block, __func__, &found);
    if (status != MTPOOL_OK || (status = resize(pool, &found, size)) == MTPOOL_OK)
        return status;
    return mtp_fail(status,
                    "%s: the block at %p of pool \"%s\" cannot grow from %zu to %zu bytes: %s",
                    __func__, block, pool->name, found.size, size, mtp_cause());
}
