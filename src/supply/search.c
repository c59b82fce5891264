#include "supply/search.h"

#include "base/tuning.h"
#include "chunk/charge.h"
#include "chunk/in_flight.h"
#include "supply/demand.h"
#include "supply/grow.h"
#include "supply/neighbours.h"
#include "supply/reclaim.h"
#include "supply/release.h"
#include "supply/scavenge.h"

/* ---- The ways to try a request ---- */

static bool take_small_block(struct mtp_request *request, enum mtp_effort effort)
{
    return mtp_class_is_small(request->size_class) &&
           mtp_cache_take_small(mtp_pool_cache(request->pool, request->source), request->source,
                                request->size_class, effort, request->entry);
}

static bool take_span(struct mtp_request *request, enum mtp_effort effort)
{
    if (!request->is_direct)
        request->span = mtp_heap_take(request->heap, &request->shape, effort);
    return request->span != NULL;
}

/* `status` may be MTPOOL_OK. */
static void note_trouble(struct mtp_search *search, mtpool_status status)
{
    if (status == MTPOOL_OK || search->has_trouble)
        return;
    search->has_trouble = true;
    search->failure.status = MTPOOL_OK;
    mtp_keep_first_failure(&search->failure, status);
}

static bool note_growth(struct mtp_search *search, mtpool_status status)
{
    if (!mtp_is_shortage(status)) {
        note_trouble(search, status);
        return status == MTPOOL_OK;
    }
    search->refusal = status;
    if (!search->has_trouble)
        search->failure.status = MTPOOL_OK;
    mtp_keep_first_failure(&search->failure, status);
    return false;
}

static bool look(struct mtp_search *search)
{
    return take_small_block(search->request, MTP_THOROUGH) ||
           take_span(search->request, MTP_THOROUGH);
}

static bool grow(struct mtp_search *search)
{
    return note_growth(search, mtp_grow(search->request));
}

static bool look_or_grow(struct mtp_search *search, struct mtp_request *request,
                         enum mtp_effort effort)
{
    mtp_heap_gather(request->heap, &request->shape);
    return take_span(request, effort) ||
           (mtp_request_may_grow(request) && note_growth(search, mtp_grow_sparingly(request)));
}

/* A block of a class settles for a span of its own size. That spares a slab the walk through every
 * hole that is long enough but not aligned. */
static bool look_everywhere(struct mtp_search *search)
{
    struct mtp_request *request = search->request;
    if (request->size_class && (take_small_block(request, MTP_ON_ANY_NODE) ||
                                look_or_grow(search, request, MTP_ON_ANY_NODE)))
        return true;
    struct mtp_request exact = *request;
    exact.size_class = MTP_NO_CLASS;
    exact.shape = request->exact;
    struct mtp_domain *domain = &request->pool->domain;
    /* A small block that finds no room among its like may go among the large ones. */
    exact.heap = request->is_direct ? domain->heaps : mtp_domain_heap_for(domain, exact.shape.size);
    while (!look_or_grow(search, &exact, MTP_EXHAUSTIVE)) {
        if (exact.heap == domain->heaps)
            return false;
        exact.heap = domain->heaps;
    }
    *request = exact;
    return true;
}

static bool attempt(struct mtp_search *search, bool (*way)(struct mtp_search *search))
{
    struct mtp_store *store = &search->request->pool->store;
    struct mtp_in_flight in_flight;
    search->changes_when_tried = mtp_changes_count(&store->changes);
    mtp_in_flight_begin(store, &in_flight);
    bool found = way(search) && (mtp_request_cut_slab(search->request) ||
                                 note_growth(search, MTPOOL_OUT_OF_MEMORY));
    mtp_in_flight_end(&in_flight);
    return found;
}

/* Each attempt of a pool that has run out asks the back end again, which is slow. */
static bool attempt_if_memory_moved(struct mtp_search *search)
{
    return search->changes_when_tried != mtp_changes_count(&search->watch.pool->store.changes) &&
           attempt(search, look_everywhere);
}

/* ---- 1. Search ---- */

bool mtp_step_search(struct mtp_search *search)
{
    return attempt(search, look);
}

/* ---- 2. Collect ---- */

/* A fence takes microseconds to pass even on an idle stream, and growing takes far longer, so it is
 * worth a few polls. But small blocks that never grew the pool would stay too few, and need a fence
 * for every handful. */
static bool poll_briefly(struct mtp_search *search)
{
    const struct mtp_request *request = search->request;
    if (request->is_direct || mtp_class_is_small(request->size_class))
        return false;
    struct mtp_poll_result poll = {.awaits_fence = true};
    for (unsigned round = 0; poll.awaits_fence && round < MTP_ROUNDS_OF_SPINNING;
         mtp_os_back_off(&round)) {
        poll = mtp_queues_advance(&request->pool->queues, MTP_COLLECT, MTP_AT_ONCE);
        if (poll.finished && attempt(search, look))
            return true;
    }
    return false;
}

bool mtp_step_collect(struct mtp_search *search)
{
    const struct mtp_request *request = search->request;
    mtpool *pool = request->pool;
    /* A request can use its own queue's blocks as they are, but no direct chunk that waits there.
     */
    struct mtp_queue *own =
        load_relaxed(&pool->store.direct_chunks) ? &pool->queues.plain : request->source;
    /* This closes the open epochs even if an older one is about to serve the request. Otherwise a
     * loop would find nothing fenced at its next miss, and grow each time. */
    if (pool->has_device && mtp_queues_advance_for(own).finished && attempt(search, look))
        return true;
    if ((search->has_scavenged = mtp_scavenge(request)) && attempt(search, look))
        return true;
    if (!pool->has_device)
        return false;
    return poll_briefly(search) ||
           (mtp_request_may_wait(request, MTP_WAIT_DEVICE) && mtp_queues_backlog_is_due(own) &&
            mtp_queues_wait_for_device(&pool->queues, MTP_AT_ONCE) == MTPOOL_OK &&
            attempt(search, look));
}

/* ---- 3. Grow ---- */

bool mtp_step_grow(struct mtp_search *search)
{
    const struct mtp_request *request = search->request;
    mtpool *pool = request->pool;
    if (search->has_scavenged)
        mtp_demand_before_growth(request);
    if (load_relaxed(&pool->store.direct_chunks) && mtp_request_may_release(request, pool))
        mtp_release_freed_direct(pool);
    return mtp_request_may_grow(request) && attempt(search, grow);
}

/* ---- 4. Flush ---- */

static void note_poll(struct mtp_search *search)
{
    note_trouble(search, search->watch.poll.error);
}

static void fence_everything(struct mtp_search *search)
{
    mtp_collect(&search->watch, MTP_CLOSE_AND_COLLECT);
    note_poll(search);
}

static void empty_caches(struct mtp_search *search)
{
    mtp_collect_all(&search->watch);
    note_poll(search);
    mtp_undo_drain(&search->watch, search->request->source);
}

bool mtp_threads_are_done(struct mtp_store *store, struct mtp_grace_period *period)
{
    return mtp_grace_is_over(&store->threads_in_flight, period) &&
           !atomic_load(&store->is_changing_limit);
}

/* Returns whether it had to wait. A thread that seems to be waiting for the device may be stalled,
 * so this too keeps to its slice. */
static bool await_threads(struct mtp_search *search)
{
    struct mtp_watch *watch = &search->watch;
    struct mtp_store *store = &watch->pool->store;
    unsigned round = 0;
    for (struct mtp_grace_period period = mtp_grace_begin(&store->threads_in_flight);
         !mtp_threads_are_done(store, &period);) {
        if (atomic_load(&watch->pool->queues.synchronizers) &&
            !mtp_request_may_wait(search->request, MTP_WAIT_DEVICE)) {
            watch->poll.awaits_device = true;
            break;
        }
        if (!mtp_back_off_until(&round, watch->deadline))
            break;
    }
    return round != 0;
}

bool mtp_step_flush(struct mtp_search *search)
{
    if (attempt(search, look_everywhere))
        return true;
    empty_caches(search);
    return attempt_if_memory_moved(search) ||
           (await_threads(search) ? attempt(search, look_everywhere)
                                  : attempt_if_memory_moved(search));
}

/* ---- 5. Release ---- */

static void release(struct mtp_search *search)
{
    mtpool *pool = search->request->pool;
    if (!mtp_request_may_release(search->request, pool))
        return;
    uint64_t began = mtp_waiting_time();
    /* A purge looks at every slab, so it is only for a request that it might make room for. */
    size_t shortfall =
        subtract_or_zero(subtract_or_zero(search->request->exact.size, mtp_unused_bytes(pool)),
                         mtp_store_room(&pool->store));
    const struct mtp_reclaim reclaim = {.manner = MTP_THOROUGHLY,
                                        .watch = &search->watch,
                                        .wanted = SIZE_MAX,
                                        .purges = mtp_idle_bytes_in_slabs(pool) >=
                                                  max_size(shortfall, MTP_SMALLEST_PAGE),
                                        .ignores_old_refusals = true};
    note_trouble(search, mtp_reclaim(pool, reclaim).status);
    if (mtp_release_waits_for_device(pool))
        search->watch.deadline = mtp_deadline_put_off(search->watch.deadline, began);
}

static bool release_at_no_cost(struct mtp_search *search)
{
    if (!mtp_release_waits_for_device(search->request->pool))
        release(search);
    return attempt_if_memory_moved(search);
}

static bool awaits_fence_up_to(const struct mtp_watch *watch, uint64_t last_epoch)
{
    return watch->poll.awaits_fence && watch->poll.oldest_awaited <= last_epoch;
}

/* Other threads keep closing epochs, so it waits only for those that are closed now. */
static bool poll_fences(struct mtp_search *search, mtp_deadline end)
{
    struct mtp_watch *watch = &search->watch;
    uint64_t last_epoch = atomic_load(&watch->pool->queues.closings);
    uint64_t began = mtp_waiting_time();
    for (unsigned round = 0;
         awaits_fence_up_to(watch, last_epoch) && mtp_back_off_until(&round, end);) {
        watch->deadline = mtp_deadline_put_off(watch->deadline, began);
        mtp_collect(watch, MTP_COLLECT);
        note_poll(search);
        if (watch->poll.finished || !awaits_fence_up_to(watch, last_epoch)) {
            if (attempt(search, look_everywhere) || release_at_no_cost(search))
                return true;
            round = 0;
        }
        began = mtp_waiting_time();
    }
    return false;
}

/* Memory can lose its fence while the request looks for it: by leaving a drain, by moving to
 * another arena, or by passing from an ended graph's streams to the whole device. */
static bool has_lost_a_fence(const struct mtp_request *request)
{
    return atomic_load(&request->source->owner.unfenced) ||
           atomic_load(&request->pool->queues.deferred.owner.unfenced);
}

/* Polling serves whichever stream finishes first, so it comes before a synchronize. */
static bool await_fences(struct mtp_search *search)
{
    mtpool *pool = search->request->pool;
    bool can_synchronize = pool->store.backend.synchronize &&
                           mtp_request_may_wait(search->request, MTP_WAIT_DEVICE) &&
                           !mtp_store_is_capturing(&pool->store);
    mtp_deadline end = can_synchronize ? mtp_deadline_in(MTP_FENCE_POLL_TIMEOUT) : MTP_NEVER;
    if (search->pass > 0)
        end = min_size(end, search->deadline);
    for (int round = 0; round < 2; round++) {
        if (has_lost_a_fence(search->request)) {
            fence_everything(search);
            if (release_at_no_cost(search))
                return true;
        }
        if (poll_fences(search, end))
            return true;
    }
    return false;
}

bool mtp_step_release(struct mtp_search *search)
{
    const struct mtp_request *request = search->request;
    if (release_at_no_cost(search))
        return true;
    if (request->pool->has_device && mtp_request_may_wait(request, MTP_WAIT_FENCES) &&
        await_fences(search))
        return true;
    if (!mtp_request_may_wait(request, MTP_WAIT_DEVICE))
        return false;
    if (mtp_awaits_device(&search->watch)) {
        note_trouble(search, mtp_wait_for_device(&search->watch));
        fence_everything(search);
        if (attempt(search, look_everywhere))
            return true;
    }
    if (mtp_release_waits_for_device(request->pool))
        release(search);
    return attempt_if_memory_moved(search);
}

/* ---- 6. Other pools ---- */

bool mtp_step_other_pools(struct mtp_search *search)
{
    const struct mtp_request *request = search->request;
    if (mtp_trim_neighbours(request, search->refusal, search->watch.deadline) &&
        attempt(search, look_everywhere))
        return true;
    if (mtp_request_may_wait(request, MTP_WAIT_ALL)) {
        mtp_synchronize_other_devices(request, search->watch.deadline);
        empty_caches(search);
        release(search);
    }
    /* A thread that takes from a slab or a magazine hides the rest, and says so in the traffic only
     * afterwards. It is inside its cache or in flight, so this waits for it before a verdict. */
    empty_caches(search);
    await_threads(search);
    return attempt(search, look_everywhere);
}
