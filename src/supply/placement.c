#include "supply/placement.h"

#include "base/assert.h"
#include "chunk/charge.h"
#include "chunk/in_flight.h"
#include "pool/classes.h"
#include "record/trace.h"
#include "stream/graph.h"
#include "supply/decay.h"
#include "supply/demand.h"
#include "supply/grow.h"

/* Takes the span that starts at `address`, and commits any pages that it lacks. `neighbour` is
 * NULL, or a taken span that ends there. The caller is in flight. */
static mtpool_status take_at(mtpool *pool, struct mtp_heap *heap, const struct mtp_shape *shape,
                             uintptr_t address, struct mtp_span *neighbour, bool may_grow,
                             struct mtp_span **span)
{
    MTP_ASSERT(mtp_is_in_flight(&pool->store));
    struct mtp_commit commit;
    struct mtp_range fresh;
    mtpool_status status = MTPOOL_LIMIT_EXCEEDED;
    switch (mtp_heap_begin_commit_at(heap, shape, address, neighbour,
                                     may_grow ? mtp_store_room(&pool->store) : 0, &commit)) {
    case MTP_NO_SITE:
        mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "the addresses after it are not free");
        return MTPOOL_OUT_OF_MEMORY;
    case MTP_COMMIT_BEGUN:
        *span = commit.span;
        status = mtp_commit_pages(pool, heap, &commit, &fresh);
        break;
    case MTP_NO_ROOM:
        break;
    }
    if (status == MTPOOL_LIMIT_EXCEEDED)
        mtp_note_cause(status, "the pool is at its limit");
    return status;
}

/* ---- Preferred blocks ---- */

static bool take_from_queue(mtpool *pool, struct mtp_queue *queue, const struct mtp_block *block)
{
    return mtp_cache_take_block(mtp_pool_cache(pool, queue), block) ||
           (block->slab && mtp_queue_take_block(queue, block));
}

/* Takes a particular free block out of the thread's caches or the depots. */
static bool take_cached_block(struct mtp_request *request, const struct mtp_block *block)
{
    mtpool *pool = request->pool;
    struct mtp_queue *plain = &pool->queues.plain;
    if (!take_from_queue(pool, request->source, block) &&
        (request->source == plain || !take_from_queue(pool, plain, block)))
        return false;
    /* The block's slab may have been replaced by another of the same class since the caller looked
     * it up, so look up the block's state again. */
    struct mtp_block taken;
    mtp_block_find(&pool->store.map, block->address, &taken);
    request->entry[0].block = (void *)taken.address;
    request->entry[1].state = taken.state;
    return true;
}

static bool take_preferred(struct mtp_request *request, uintptr_t address)
{
    struct mtp_block block;
    if ((request->is_direct && !request->is_whole_chunk) || address % request->exact.alignment)
        return false;
    if (mtp_block_find(&request->pool->store.map, address, &block))
        return !request->is_whole_chunk && block.address == address && block.size_class &&
               block.size >= request->exact.size && take_cached_block(request, &block);

    struct mtp_span *span;
    struct mtp_heap *heap = request->is_whole_chunk
                                ? request->heap
                                : mtp_domain_heap_for(&request->pool->domain, request->exact.size);
    if (take_at(request->pool, heap, &request->exact, address, NULL, mtp_request_may_grow(request),
                &span) != MTPOOL_OK)
        return false;
    if (request->is_whole_chunk && span->size != mtp_range_size(span->chunk->usable)) {
        mtp_heap_give(heap, span, span->owner);
        return false;
    }
    request->span = span;
    request->size_class = MTP_NO_CLASS;
    return true;
}

bool mtp_take_preferred(struct mtp_request *request, const void *preferred)
{
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(&request->pool->store, &in_flight);
    bool found = take_preferred(request, (uintptr_t)preferred);
    mtp_in_flight_end(&in_flight);
    return found;
}

/* ---- Resizing ---- */

/* Frees the block's tail where that is possible. It is not yet known which streams use the block,
 * so on a device the tail waits for the whole device. */
static void shrink(mtpool *pool, const struct mtp_block *block, size_t size)
{
    /* A block that reaches the end of its first page must go on doing so: see heap/block.h. */
    size = max_size(size, align_up(mtp_page_end(block->address) - block->address, pool->alignment));
    if (block->slab || mtp_graph_of_block(block) || size >= block->size ||
        mtp_block_state(block) & MTP_STATE_HAS_USES || mtp_store_is_capturing(&pool->store))
        return;
    struct mtp_owner *owner = pool->has_device ? &pool->queues.deferred.owner : NULL;
    mtp_changes_note_free(&pool->store.changes);
    /* Publish the new size first, so that no query mistakes the tail's next block for this one. */
    mtp_block_republish(&pool->store.map, block->span, size);
    if (!mtp_heap_shorten(mtp_heap_of(block->span), block->span, size, owner)) {
        mtp_block_republish(&pool->store.map, block->span, block->size);
        return;
    }
    mtp_decay_note_activity(pool);
    mtp_demand_after_free(pool, block->size - size, !mtp_release_waits_for_device(pool));
}

static mtpool_status enlarge(mtpool *pool, const struct mtp_block *block, size_t size)
{
    MTP_ASSERT(size > block->size);
    if (block->slab)
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "it is one of a slab of equal blocks");
    if (mtp_graph_of_block(block))
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "it belongs to a graph pool");
    /* Only holes may be used, and not even the pending extents of the block's own stream. The block
     * may later be freed on another stream, which the program has ordered after the allocation but
     * not after this resize. */
    const struct mtp_shape shape = {.size = size - block->size, .alignment = pool->alignment};
    struct mtp_span *extra;
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(&pool->store, &in_flight);
    mtpool_status status = take_at(pool, mtp_heap_of(block->span), &shape,
                                   block->address + block->size, block->span, true, &extra);
    mtp_in_flight_end(&in_flight);
    if (status != MTPOOL_OK)
        return status;
    mtp_heap_extend(mtp_heap_of(block->span), block->span, extra);
    mtp_block_republish(&pool->store.map, block->span, size);
    return MTPOOL_OK;
}

mtpool_status mtp_resize(mtpool *pool, const struct mtp_block *block, size_t asked)
{
    if (asked > block->size && asked > mtp_option(pool, MTP_MAX_ALLOC))
        return mtp_note_cause(MTPOOL_LIMIT_EXCEEDED, "that is above max_alloc");
    size_t size = mtp_exact_size(pool, asked, mtp_option(pool, MTP_PADDING), 0);
    mtpool_status status = MTPOOL_OK;
    if (size > block->size)
        status = enlarge(pool, block, size);
    MTP_IF_MEMCHECK(pool->store.red_zone && status == MTPOOL_OK,
                    mtp_memcheck_resize(pool, block->address, asked, max_size(size, block->size)));
    if (size <= block->size)
        shrink(pool, block, size);
    if (status == MTPOOL_OK && pool->trace) {
        unsigned tag = mtp_state_tag(mtp_block_state(block));
        uint64_t stream = load_relaxed(&mtp_queue_of_tag(&pool->queues, tag)->serial);
        mtp_trace_free(pool->trace, (void *)block->address, stream);
        mtp_trace_alloc(pool->trace, (void *)block->address, asked, stream);
    }
    return status;
}
