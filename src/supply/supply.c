/* What a request tries when its own arena has no room, before the pool grows. Nothing here waits
 * for another thread beyond a short bound. */
#include "base/os.h"
#include "stream/epoch.h"
#include "supply/release.h"
#include "supply/request.h"

enum {
    /* Tidying visits every cache, so it happens once for each such part of the pool's size. */
    TIDYING_DIVISOR = 32,
    LEAST_GROWTH_A_TIDYING = 1 << 20,
    /* A pool that gets by only by emptying caches again and again is too small for them. */
    MOST_TIDYINGS_IN_A_ROW = 3,

    /* With room for this many more of a request, threads go on borrowing from each other. */
    SPARE_REQUESTS = 32,

    /* A batch of frees that is worth a synchronize. */
    UNFENCED_BLOCKS = 32,
    UNFENCED_BYTES = 64 << 20
};

static bool search(struct mtp_order *order)
{
    if (mtp_class_is_small(order->size_class) &&
        mtp_lane_take(order->lane, order->size_class, order->entry, 1))
        return true;
    order->span = order->is_direct ? NULL : mtp_heap_take(order->heap, &order->shape, MTP_THOROUGH);
    return order->span != NULL;
}

static size_t unused_bytes(mtpool *pool)
{
    size_t bytes = load_relaxed(&pool->store.reserved);
    for (size_t i = 0; i < pool->heap_count; i++)
        bytes = subtract_or_zero(bytes, mtp_heap_taken_bytes(&pool->heaps[i]));
    return bytes;
}

static bool is_mostly_free(mtpool *pool)
{
    return unused_bytes(pool) > load_relaxed(&pool->store.reserved) / 2;
}

static bool is_time_to_tidy(const struct mtp_order *order)
{
    mtpool *pool = order->pool;
    size_t growth = load_relaxed(&pool->growth_since_tidying);
    size_t interval =
        max_size(load_relaxed(&pool->store.reserved) / TIDYING_DIVISOR, LEAST_GROWTH_A_TIDYING);
    /* Asking a driver for memory costs far more than tidying does, but the kernel is cheap. */
    if (pool->is_host_memory && growth + order->shape.size < interval)
        return false;

    if (growth)
        store_relaxed(&pool->tidyings_in_a_row, 0);
    if (add_relaxed(&pool->tidyings_in_a_row, 1) >= MOST_TIDYINGS_IN_A_ROW)
        return false;
    store_relaxed(&pool->growth_since_tidying, 0);
    return true;
}

/* Pages that one heap has no use for make up for those that the other is about to take. */
static void shift_between_heaps(const struct mtp_order *order)
{
    mtpool *pool = order->pool;
    size_t reserved = load_relaxed(&pool->store.reserved);
    if (unused_bytes(pool) > max_size(reserved / 4, 8 * LEAST_GROWTH_A_TIDYING))
        mtp_release_from_heap(pool, &pool->heaps[order->heap == &pool->heaps[0]],
                              max_size(order->shape.size, reserved / (TIDYING_DIVISOR / 2)));
}

static bool tidy_and_search(struct mtp_order *order)
{
    mtpool *pool = order->pool;
    if (!is_time_to_tidy(order))
        return false;
    mtp_reclaim_for(order->lane);
    if (is_mostly_free(pool))
        mtp_heap_gather(order->heap, false);
    if (search(order))
        return true;
    if (pool->heap_count > 1 && !(order->flags & MTPOOL_NO_GROW))
        shift_between_heaps(order);
    return false;
}

static bool synchronize_and_search(struct mtp_order *order)
{
    mtpool *pool = order->pool;
    if ((load_relaxed(&pool->unfenced_blocks) < UNFENCED_BLOCKS &&
         load_relaxed(&pool->unfenced_bytes) < UNFENCED_BYTES) ||
        !mtp_order_may_wait(order, MTP_WAIT_DEVICE))
        return false;
    store_relaxed(&pool->unfenced_blocks, 0);
    store_relaxed(&pool->unfenced_bytes, 0);
    return mtp_lanes_wait_for_device(&pool->lanes, false) == MTPOOL_OK && search(order);
}

/* The lane that needs no fence: the request's own, unless a direct chunk may be waiting there. */
static mtpool_stream *open_lane(const struct mtp_order *order)
{
    return load_relaxed(&order->pool->direct_chunks) ? &order->pool->lanes.plain : order->lane;
}

/* A fence takes microseconds to pass even on an idle stream, and growing takes far longer.
 * Small blocks would circulate with a fence for every few, so for them the pool does grow. */
static bool poll_and_search(struct mtp_order *order)
{
    bool awaits_fence =
        order->pool->has_device && !order->is_direct && !mtp_class_is_small(order->size_class);
    for (unsigned round = 0; awaits_fence && round < MTP_ROUNDS_OF_SPINNING;) {
        struct mtp_poll_result poll = mtp_lanes_advance(&order->pool->lanes, MTP_COLLECT, false);
        if (poll.finished && search(order))
            return true;
        if ((awaits_fence = poll.awaits_fence))
            mtp_os_back_off(&round);
    }
    return false;
}

/* Threads that keep borrowing from each other contend until one of them grows. That is worth it
 * only while the free memory is little beside the request. */
static bool would_rather_grow(const struct mtp_order *order)
{
    mtpool *pool = order->pool;
    return mtp_heap_home_is_short(order->heap) && !(order->flags & MTPOOL_NO_GROW) &&
           mtp_option(pool, MTP_LIMIT) == MTP_NO_BOUND && !is_mostly_free(pool) &&
           unused_bytes(pool) / SPARE_REQUESTS < order->shape.size;
}

static bool find_in_pool(struct mtp_order *order)
{
    mtpool *pool = order->pool;
    if (would_rather_grow(order))
        return false;
    if (search(order) || (mtp_heap_outwait_preemption(order->heap) && search(order)))
        return true;
    /* Closing even when an older epoch serves this request is what keeps a loop bounded: the new
     * one is done by the time that memory runs out. */
    if (pool->has_device && mtp_lanes_advance_for(open_lane(order)).finished && search(order))
        return true;
    return tidy_and_search(order) || poll_and_search(order) || synchronize_and_search(order);
}

static mtpool_status grow(struct mtp_order *order)
{
    mtpool *pool = order->pool;
    if (order->flags & MTPOOL_NO_GROW)
        return MTPOOL_OUT_OF_MEMORY;
    if (load_relaxed(&pool->direct_chunks) &&
        (!pool->store.backend.synchronize || mtp_order_may_wait(order, MTP_WAIT_DEVICE)))
        mtp_release_unused(pool, MTP_UNUSED_SPENT, 0, false);
    mtpool_status status = mtp_grow(order, MTP_BY_POLICY);
    return mtp_is_shortage(status) ? mtp_grow(order, MTP_EXACTLY) : status;
}

mtpool_status mtp_supply(struct mtp_order *order)
{
    order->entry[1].state = NULL;
    mtpool_status status = find_in_pool(order) ? MTPOOL_OK : grow(order);
    if (mtp_is_shortage(status))
        status = mtp_climb_ladder(order);
    else if (status != MTPOOL_OK)
        mtp_explain_shortage(order, status, false);
    return status;
}
