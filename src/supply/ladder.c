/* The out-of-memory ladder: what a request does when the pool cannot grow. Each rung frees more
 * memory at a higher price, and the request is tried again after every one. */
#include "base/os.h"
#include "pool/census.h"
#include "pool/registry.h"
#include "supply/release.h"
#include "supply/request.h"

#include <stdio.h>
#include <string.h>

enum {
    /* Other threads may take what a climb has freed, or free more; it is repeated meanwhile. */
    MOST_CLIMBS = 48,
    ROUNDS_FOR_A_MAGAZINE = 30,
    MOST_PRESSURE_CALLS = 16
};

/* Polling serves whichever stream finishes first, so it comes before a synchronize. */
#define PATIENCE_WITH_FENCES (100 * MTP_MILLISECOND)

/* A slab's holder may have vanished in a fork. */
#define PATIENCE_WITH_THREADS MTP_SECOND

struct climb {
    struct mtp_order *order;
    struct mtp_order ideal;
    mtpool_status refusal; /* of the latest attempt to grow */
    mtpool_status trouble; /* of a wait or a release; it explains more than a refusal does */
    char cause[MTP_CAUSE_SIZE];
    struct mtp_poll_result poll;
    bool freed_something;
};

static MTP_THREAD_LOCAL bool is_in_pressure_callback;

static void note_trouble(struct climb *climb, mtpool_status status)
{
    if (status == MTPOOL_OK || climb->trouble != MTPOOL_OK)
        return;
    climb->trouble = status;
    snprintf(climb->cause, sizeof climb->cause, "%s", mtp_cause());
}

/* ---- Trying again ---- */

static bool search(struct mtp_order *order)
{
    if (order->is_direct)
        return false;
    mtp_heap_settle(order->heap);
    mtp_heap_gather(order->heap, true);
    order->span = mtp_heap_take(order->heap, &order->shape, MTP_EXHAUSTIVE);
    return order->span != NULL;
}

static bool search_or_grow(struct climb *climb)
{
    if (search(climb->order))
        return true;
    if (climb->order->flags & MTPOOL_NO_GROW)
        return false;
    /* With growth=0 the program has asked for chunks of a known size. */
    mtpool *pool = climb->order->pool;
    bool takes_the_rest = climb->refusal == MTPOOL_LIMIT_EXCEEDED && !pool->is_virtual &&
                          mtp_option(pool, MTP_GROWTH);
    mtpool_status status =
        takes_the_rest ? mtp_grow(climb->order, MTP_TO_THE_LIMIT) : climb->refusal;
    if (mtp_is_shortage(status))
        status = mtp_grow(climb->order, MTP_EXACTLY_ANYWHERE);
    if (!mtp_is_shortage(status)) {
        note_trouble(climb, status);
    } else if (climb->trouble == MTPOOL_OK) {
        climb->refusal = status;
        snprintf(climb->cause, sizeof climb->cause, "%s", mtp_cause());
    }
    return status == MTPOOL_OK;
}

/* A release in flight may itself be waiting for the device. */
static void await_memory_in_transit(struct climb *climb)
{
    mtpool *pool = climb->order->pool;
    bool may_wait = mtp_order_may_wait(climb->order, MTP_WAIT_DEVICE);
    for (unsigned round = 0; atomic_load(&pool->store.transit.inside); mtp_os_back_off(&round)) {
        if (!may_wait && atomic_load(&pool->lanes.synchronizers)) {
            climb->poll.awaits_device = true;
            return;
        }
    }
}

static bool retry(struct climb *climb)
{
    struct mtp_order *order = climb->order;
    await_memory_in_transit(climb);
    *order = climb->ideal;
    if (mtp_class_is_small(order->size_class) &&
        mtp_lane_take(order->lane, order->size_class, order->entry, 1))
        return true;
    if (search_or_grow(climb))
        return true;
    if (!order->size_class)
        return false;
    order->size_class = MTP_NO_CLASS;
    order->heap = &order->pool->heaps[0];
    order->shape = order->exact;
    return search_or_grow(climb);
}

/* ---- The rungs; each says whether it may have freed something ---- */

static void note_outlook(struct climb *climb, struct mtp_poll_result poll)
{
    climb->poll = poll;
    note_trouble(climb, poll.error);
}

static bool empty_every_cache(struct climb *climb)
{
    struct mtp_reclaimed reclaimed = mtp_reclaim(climb->order->pool, MTP_ALL_CACHES);
    note_outlook(climb, reclaimed.poll);
    climb->freed_something |= reclaimed.caches.bytes || reclaimed.poll.finished;
    return true;
}

static void collect(struct climb *climb)
{
    mtpool *pool = climb->order->pool;
    note_outlook(climb, mtp_lanes_advance(&pool->lanes, MTP_CLOSE_AND_COLLECT, true));
    mtp_flush_depot(pool);
}

static bool may_synchronize(const struct climb *climb, const mtpool *pool)
{
    return pool->store.backend.synchronize && mtp_order_may_wait(climb->order, MTP_WAIT_DEVICE);
}

static bool may_release(const struct climb *climb, const mtpool *pool)
{
    return !(climb->order->flags & MTPOOL_NO_GROW) &&
           (!pool->store.backend.synchronize || may_synchronize(climb, pool));
}

static bool release_unused(struct climb *climb)
{
    mtpool *pool = climb->order->pool;
    uint64_t frees = load_relaxed(&pool->store.frees);
    if (!may_release(climb, pool))
        return false;
    for (size_t i = 0; i < pool->heap_count; i++) {
        mtp_heap_settle(&pool->heaps[i]);
        mtp_heap_gather(&pool->heaps[i], true);
    }
    note_trouble(climb, mtp_release_unused(pool, MTP_UNUSED_ANY, SIZE_MAX, true));
    climb->freed_something |= frees != load_relaxed(&pool->store.frees);
    return true;
}

static bool release_without_waiting(struct climb *climb)
{
    return !climb->order->pool->store.backend.synchronize && release_unused(climb);
}

/* Returns when some fence has finished, or none will. */
static bool wait_for_a_fence(struct climb *climb, uint64_t deadline)
{
    mtpool *pool = climb->order->pool;
    for (unsigned round = 0; climb->poll.awaits_fence && mtp_os_coarse_time() < deadline;) {
        mtp_os_back_off(&round);
        note_outlook(climb, mtp_lanes_advance(&pool->lanes, MTP_COLLECT, true));
        if (climb->poll.finished || !climb->poll.awaits_fence) {
            mtp_flush_depot(pool);
            return true;
        }
    }
    return false;
}

static bool wait_for_fences_and_retry(struct climb *climb)
{
    if (!mtp_order_may_wait(climb->order, MTP_WAIT_FENCES))
        return false;
    bool has_more_rungs =
        may_synchronize(climb, climb->order->pool) && !atomic_load(&mtp_capture_gate.closers);
    uint64_t deadline = has_more_rungs ? mtp_os_coarse_time() + PATIENCE_WITH_FENCES : UINT64_MAX;
    while (wait_for_a_fence(climb, deadline))
        if (retry(climb) || (release_without_waiting(climb) && retry(climb)))
            return true;
    return false;
}

static bool wait_for_device(struct climb *climb)
{
    mtpool *pool = climb->order->pool;
    if (!mtp_order_may_wait(climb->order, MTP_WAIT_DEVICE) ||
        !(mtp_poll_result_is_pending(&climb->poll) || climb->poll.error ||
          load_relaxed(&pool->lanes.stranded_bytes)))
        return false;
    note_trouble(climb, mtp_wait_for_device(pool));
    collect(climb);
    return true;
}

static bool shares_place(const mtpool *a, const mtpool *b)
{
    return a->store.backend.alloc == b->store.backend.alloc && strcmp(a->place, b->place) == 0;
}

/* The limit is the pool's own, so other pools help only when the back end is out of memory. */
static bool release_from_neighbours(struct climb *climb)
{
    mtpool *pool = climb->order->pool;
    if (climb->refusal != MTPOOL_OUT_OF_MEMORY)
        return false;
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *other; (other = mtp_registry_next(&cursor));) {
        if (other == pool || !shares_place(pool, other) || !may_release(climb, other))
            continue;
        if (mtp_order_may_wait(climb->order, MTP_WAIT_DEVICE)) {
            mtp_trim(other, 0);
        } else {
            mtp_reclaim(other, MTP_ALL_CACHES);
            mtp_release_unused(other, MTP_UNUSED_ANY, SIZE_MAX, true);
        }
    }
    return true;
}

/* Work on another device may hold this one's memory, or be what its streams are waiting for. */
static bool synchronize_other_devices(struct climb *climb)
{
    mtpool *pool = climb->order->pool;
    if (!mtp_order_may_wait(climb->order, MTP_WAIT_ALL))
        return false;
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *other; (other = mtp_registry_next(&cursor));)
        if (other != pool && other->store.backend.synchronize && !other->is_forked_away)
            mtp_lanes_wait_for_device(&other->lanes, true);
    empty_every_cache(climb);
    release_unused(climb);
    return true;
}

/* A thread that takes some blocks from a slab or a magazine hides the rest for a moment. */
static bool wait_for_hidden_blocks_and_retry(struct climb *climb)
{
    unsigned size_class = climb->ideal.size_class;
    uint64_t deadline = mtp_os_coarse_time() + PATIENCE_WITH_THREADS;
    for (unsigned round = 0; mtp_class_is_small(size_class) && mtp_os_coarse_time() < deadline &&
                             mtp_has_free_block(climb->order->pool, size_class);
         mtp_os_back_off(&round))
        if (retry(climb))
            return true;
    return false;
}

/* ---- Climbing ---- */

static bool climb_once(struct climb *climb)
{
    return (empty_every_cache(climb) && retry(climb)) || wait_for_hidden_blocks_and_retry(climb) ||
           (release_without_waiting(climb) && retry(climb)) || wait_for_fences_and_retry(climb) ||
           (wait_for_device(climb) && retry(climb)) || (release_unused(climb) && retry(climb)) ||
           (release_from_neighbours(climb) && retry(climb)) ||
           (synchronize_other_devices(climb) && retry(climb));
}

/* Changes when another thread allocates or frees, once a climb has closed the caches. */
static uint64_t signs_of_others(mtpool *pool)
{
    uint64_t signs = atomic_load(&pool->lulls_ended) + load_relaxed(&pool->store.allocs) +
                     load_relaxed(&pool->store.frees);
    for (size_t i = 0; i < pool->heap_count; i++)
        signs += mtp_heap_taken_bytes(&pool->heaps[i]);
    return signs;
}

/* A climb has emptied the depots, so what they still count is a magazine in some thread's hands. */
static bool waited_for_magazine(mtpool *pool)
{
    unsigned round = 0;
    struct mtp_lanes *lanes = &pool->lanes;
    bool is_in_hand = mtp_depot_bytes(&lanes->plain.depot) != 0;
    for (mtpool_stream *lane = NULL; (lane = mtp_lane_next(lanes, lane));)
        is_in_hand |= !load_relaxed(&lane->capture) && mtp_depot_bytes(&lane->depot);
    while (is_in_hand && round < ROUNDS_FOR_A_MAGAZINE)
        mtp_os_back_off(&round);
    return is_in_hand;
}

static bool climb_while_memory_moves(struct climb *climb)
{
    mtpool *pool = climb->order->pool;
    atomic_fetch_add(&pool->caches.starving, 1);
    bool found = retry(climb);
    bool moves = true;
    for (unsigned climbs = 0;
         moves && !found && climb->trouble == MTPOOL_OK && climbs < MOST_CLIMBS; climbs++) {
        uint64_t signs = signs_of_others(pool);
        climb->freed_something = false;
        found = climb_once(climb);
        moves = !found && (climb->freed_something || waited_for_magazine(pool) ||
                           signs != signs_of_others(pool));
    }
    atomic_fetch_sub(&pool->caches.starving, 1);
    return found;
}

static bool has_pending(const struct climb *climb)
{
    return mtp_poll_result_is_pending(&climb->poll);
}

static mtpool_status verdict(const struct climb *climb)
{
    if (climb->trouble != MTPOOL_OK)
        return climb->trouble;
    return climb->order->flags & MTPOOL_NO_WAIT && has_pending(climb) ? MTPOOL_NOT_READY
                                                                      : climb->refusal;
}

static bool ask_program(const struct climb *climb, unsigned attempt)
{
    mtpool *pool = climb->order->pool;
    mtpool_status cause = verdict(climb);
    if (is_in_pressure_callback || climb->order->flags || attempt == MOST_PRESSURE_CALLS ||
        cause == MTPOOL_DRIVER_ERROR)
        return false;
    pthread_mutex_lock(&pool->control);
    mtpool_pressure_fn *callback = pool->on_pressure;
    void *context = pool->pressure_context;
    pthread_mutex_unlock(&pool->control);
    if (!callback)
        return false;

    const mtpool_pressure pressure = {sizeof pressure, pool, climb->order->asked, cause, attempt};
    is_in_pressure_callback = true;
    bool again = callback(context, &pressure) != 0;
    is_in_pressure_callback = false;
    return again;
}

mtpool_status mtp_climb_ladder(struct mtp_order *order)
{
    const struct mtp_order ideal = *order;
    for (unsigned attempt = 0;; attempt++) {
        struct climb climb = {.order = order, .ideal = ideal, .refusal = MTPOOL_OUT_OF_MEMORY};
        if (climb_while_memory_moves(&climb))
            return MTPOOL_OK;
        if (!ask_program(&climb, attempt)) {
            mtpool_status status = verdict(&climb);
            mtp_note_cause(status, "%s", climb.cause);
            mtp_explain_shortage(order, status, has_pending(&climb));
            return status;
        }
    }
}

mtpool_status mtpool_on_pressure(mtpool *pool, mtpool_pressure_fn *callback, void *context)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    pthread_mutex_lock(&pool->control);
    pool->on_pressure = callback;
    pool->pressure_context = context;
    pthread_mutex_unlock(&pool->control);
    return MTPOOL_OK;
}
