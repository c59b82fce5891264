/* Turning a request into an order, and the order's result into a block. */
#include "supply/request.h"

#include "record/trace.h"
#include "stream/graph.h"
#include "stream/ticket.h"
#include "supply/decay.h"
#include "supply/release.h"

/* ---- Classes ---- */

/* The fast paths know a size only to its step, so the class holds the whole step, padded. */
static unsigned class_of_step(const mtpool *pool, size_t step)
{
    if (step >= MTP_CLASS_COUNT)
        return MTP_NO_CLASS;
    size_t size = mtp_padded_size(pool, mtp_step_size(step), mtp_option(pool, MTP_PADDING));
    return mtp_class_of(size);
}

void mtp_tabulate_classes(mtpool *pool)
{
    size_t largest = min_size(mtp_option(pool, MTP_MAX_ALLOC), mtp_option(pool, MTP_DIRECT_ABOVE));
    bool is_simple = !mtp_option(pool, MTP_PADDING) && pool->caches.mode != MTP_KEY_TRACED;
    store_relaxed(&pool->largest_simple, is_simple ? largest : 0);
    size_t quanta = 0;
    for (size_t step = 1; step < MTP_CLASS_COUNT; step++) {
        unsigned size_class = mtp_step_size(step) <= largest ? class_of_step(pool, step) : 0;
        store_relaxed(&pool->class_by_step[step], (uint8_t)size_class);
        if (!mtp_class_is_small(size_class))
            size_class = MTP_NO_CLASS;
        for (; quanta < MTP_SMALL_QUANTA && quanta * MTP_QUANTUM <= mtp_step_size(step); quanta++)
            store_relaxed(&pool->class_by_quanta[quanta], (uint8_t)size_class);
    }
}

/* ---- Drawing up an order ---- */

static unsigned choose_class(const struct mtp_order *order, const mtpool_request *request)
{
    const mtpool *pool = order->pool;
    const struct mtp_shape *exact = &order->exact;
    if (order->is_direct || order->is_captured || exact->size > MTP_MAX_CACHED)
        return MTP_NO_CLASS;
    if (exact->alignment > pool->alignment) {
        size_t size = align_up(exact->size, exact->alignment);
        return size <= MTP_MAX_SMALL ? mtp_class_of(size) : MTP_NO_CLASS;
    }
    if (request->padding || !order->asked)
        return mtp_class_of(exact->size);
    return class_of_step(pool, mtp_step_of(order->asked));
}

static inline void draw_up(struct mtp_order *order, mtpool *pool, size_t size,
                           const mtpool_request *request)
{
    mtpool_stream *stream = request->stream ? request->stream : &pool->lanes.plain;
    mtpool_graph_pool *graph = load_acquire(&stream->capture);
    size_t padding = request->padding ? request->padding : mtp_option(pool, MTP_PADDING);

    order->pool = pool;
    order->stream = stream;
    order->lane = stream->claims.reuses && !graph ? stream : &pool->lanes.plain;
    order->asked = size;
    order->flags = request->flags;
    order->is_captured = graph != NULL;
    order->is_direct = size > mtp_option(pool, MTP_DIRECT_ABOVE);
    order->heap = &pool->heaps[0];
    order->exact = (struct mtp_shape){
        .size = mtp_padded_size(pool, size, padding),
        .alignment = max_size(request->alignment, pool->alignment),
        .claimant = graph ? &stream->capture_claims : mtp_lane_claimant(order->lane),
        .graph_claimant = graph ? &graph->usable : NULL,
    };
    order->shape = order->exact;
    order->size_class = choose_class(order, request);
    order->span = NULL;
    order->fresh = (struct mtp_range){0, 0};
}

/* ---- Filling it ---- */

/* The cache had nothing: a small class needs a slab, and a large one a block of its own. */
static void shape_for_class(struct mtp_order *order, const struct mtp_cache *cache)
{
    if (mtp_class_is_small(order->size_class)) {
        order->heap = order->pool->slabs.heap;
        order->shape.size = mtp_slab_size(order->size_class);
        order->shape.alignment = MTP_PAGE;
    } else if (mtp_cache_wants(cache, order->size_class)) {
        order->shape.size = mtp_class_size(order->size_class);
    } else {
        order->size_class = MTP_NO_CLASS;
    }
}

/* Turns the order's span into its entry. */
static inline bool cut_span(struct mtp_order *order)
{
    mtpool *pool = order->pool;
    struct mtp_span *span = order->span;
    if (mtp_class_is_small(order->size_class)) {
        order->fresh = (struct mtp_range){0, 0};
        return mtp_cache_take_fresh(mtp_pool_cache(pool, order->lane), order->lane,
                                    order->size_class, span, order->entry);
    }
    order->entry[0].block = (void *)span->base;
    order->entry[1].state = &span->own_state;
    return mtp_block_publish(&pool->store.map, &pool->meta, span, order->size_class);
}

static MTP_NOINLINE bool join_graph(struct mtp_order *order)
{
    struct mtp_block block;
    mtp_span_view(order->span, &block);
    if (mtp_ticket_add_use(order->stream, &block, true))
        return true;
    mtp_ticket_forget_uses(order->stream->lanes, &block);
    mtp_block_unpublish(&order->pool->store.map, order->span);
    return false;
}

static inline bool find_memory(struct mtp_order *order, const mtpool_request *request)
{
    if (unlikely(request->preferred) && mtp_take_preferred(order, request->preferred))
        return true;
    if (order->size_class) {
        struct mtp_cache *cache = mtp_pool_cache(order->pool, order->lane);
        if (mtp_cache_take(cache, order->lane, order->size_class, order->entry))
            return true;
        shape_for_class(order, cache);
    }
    if (likely(!order->is_direct))
        order->span = mtp_heap_take(order->heap, &order->shape, MTP_AT_HOME);
    return likely(order->span) || mtp_supply(order) == MTPOOL_OK;
}

static inline void *fill(struct mtp_order *order, const mtpool_request *request)
{
    if (unlikely(!find_memory(order, request)))
        return NULL;
    struct mtp_span *span = order->span;
    if (span && unlikely(!cut_span(order) || (order->is_captured && !join_graph(order)))) {
        mtp_heap_give(order->heap, span, span->claimant);
        mtp_explain_shortage(order, MTPOOL_OUT_OF_MEMORY, false);
        return NULL;
    }
    if (order->entry[1].state)
        store_relaxed(order->entry[1].state, load_relaxed(&order->stream->tag) |
                                                 (order->is_captured ? MTP_STATE_HAS_USES : 0));
    return order->entry[0].block;
}

static MTP_NOINLINE void *refuse_size(mtpool *pool, size_t size)
{
    add_relaxed(&pool->failed_allocs, 1);
    mtp_fail(MTPOOL_LIMIT_EXCEEDED, "pool \"%s\" refuses %zu bytes: its max_alloc is %zu",
             pool->name, size, (size_t)mtp_option(pool, MTP_MAX_ALLOC));
    return NULL;
}

void *mtp_alloc_by_order(mtpool *pool, size_t size, const mtpool_request *request,
                         struct mtp_range *fresh)
{
    if (unlikely(size > mtp_option(pool, MTP_MAX_ALLOC)))
        return refuse_size(pool, size);
    struct mtp_order order;
    draw_up(&order, pool, size, request);
    void *block = fill(&order, request);
    if (fresh)
        *fresh = order.fresh;
    MTP_IF_WATCHED(pool->store.red_zone && block, mtp_watch_alloc(pool, (uintptr_t)block, size));
    if (unlikely(pool->trace) && block)
        mtp_trace_alloc(pool->trace, block, size, load_relaxed(&order.stream->serial));
    mtp_end_lull(pool);
    /* Decay may wait for the device, and calls the back end. */
    if (mtp_decay_is_on(pool) && block && !request->flags)
        mtp_decay_after_alloc(pool);
    return block;
}
