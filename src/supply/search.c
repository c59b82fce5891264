#include "supply/search.h"

#include "base/assert.h"
#include "base/tuning.h"
#include "chunk/charge.h"
#include "chunk/in_flight.h"
#include "supply/demand.h"
#include "supply/grow.h"
#include "supply/neighbours.h"
#include "supply/reclaim.h"
#include "supply/release.h"
#include "supply/scavenge.h"

/* ---- Attempts to serve the request ---- */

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

/* Records the first error that is not a shortage. Does nothing for MTPOOL_OK. */
static void note_error(struct mtp_search *search, mtpool_status status)
{
    if (status == MTPOOL_OK || search->has_error)
        return;
    search->has_error = true;
    search->failure.status = MTPOOL_OK;
    mtp_keep_first_failure(&search->failure, status);
}

/* Records the outcome of a growth, and returns whether it succeeded. */
static bool note_growth(struct mtp_search *search, mtpool_status status)
{
    if (!mtp_is_shortage(status)) {
        note_error(search, status);
        return status == MTPOOL_OK;
    }
    search->refusal = status;
    if (!search->has_error)
        search->failure.status = MTPOOL_OK;
    mtp_keep_first_failure(&search->failure, status);
    return false;
}

static bool search_node(struct mtp_search *search)
{
    return take_small_block(search->request, MTP_THOROUGH) ||
           take_span(search->request, MTP_THOROUGH);
}

static bool grow(struct mtp_search *search)
{
    return note_growth(search, mtp_grow(search->request));
}

/* Merges the free memory of the arenas and looks there. Failing that, it grows by the least
 * amount. */
static bool take_or_grow(struct mtp_search *search, struct mtp_request *request,
                         enum mtp_effort effort)
{
    mtp_heap_gather(request->heap, &request->shape);
    return take_span(request, effort) ||
           (mtp_request_may_grow(request) && note_growth(search, mtp_grow_sparingly(request)));
}

/* A hole in the heap for small blocks is a poor place for any other block, but better than failing.
 * Such a hole cannot be released if it shares a page or a chunk with a live block. */
static bool take_from_any_heap(struct mtp_request *request)
{
    if (request->is_direct)
        return false;
    MTP_FOR_EACH_HEAP (heap, &request->pool->domain) {
        if (heap != request->heap &&
            (request->span = mtp_heap_take(heap, &request->shape, MTP_EXHAUSTIVE))) {
            request->heap = heap;
            return true;
        }
    }
    return false;
}

/* The attempt of a pool that has run out. A request with a size class tries its usual shape first,
 * and then falls back to a span of its exact size. Only the fallback searches exhaustively, which
 * saves a slab from walking through every hole that is long enough but misaligned. */
static bool search_everywhere(struct mtp_search *search)
{
    struct mtp_request *request = search->request;
    if (request->size_class && (take_small_block(request, MTP_ON_ANY_NODE) ||
                                take_or_grow(search, request, MTP_ON_ANY_NODE)))
        return true;
    struct mtp_request exact = *request;
    exact.size_class = MTP_NO_CLASS;
    exact.shape = request->exact;
    struct mtp_domain *domain = &request->pool->domain;
    /* If the heap for small blocks has no room, the block may go in the main heap. */
    exact.heap = request->is_direct ? domain->heaps : mtp_domain_heap_for(domain, exact.shape.size);
    while (!take_or_grow(search, &exact, MTP_EXHAUSTIVE)) {
        if (exact.heap != domain->heaps)
            exact.heap = domain->heaps;
        else if (take_from_any_heap(&exact))
            break;
        else
            return false;
    }
    *request = exact;
    return true;
}

/* Runs `method` with the thread in flight, and makes a slab of the result if the class is small. */
static bool attempt(struct mtp_search *search, bool (*method)(struct mtp_search *search))
{
    struct mtp_store *store = &search->request->pool->store;
    struct mtp_in_flight in_flight;
    search->changes_when_tried = mtp_changes_count(&store->changes);
    mtp_in_flight_begin(store, &in_flight);
    bool found = method(search) && (mtp_request_cut_slab(search->request) ||
                                    note_growth(search, MTPOOL_OUT_OF_MEMORY));
    mtp_in_flight_end(&in_flight);
    return found;
}

/* An attempt asks the back end again, which is slow, so this skips it if nothing has changed. */
static bool attempt_if_memory_moved(struct mtp_search *search)
{
    MTP_ASSERT(search->watch.pool == search->request->pool);
    return search->changes_when_tried != mtp_changes_count(&search->watch.pool->store.changes) &&
           attempt(search, search_everywhere);
}

/* ---- 1. Search ---- */

bool mtp_step_search(struct mtp_search *search)
{
    return attempt(search, search_node);
}

/* ---- 2. Collect ---- */

/* A fence takes microseconds to pass even on an idle stream. Growing takes far longer, so a few
 * polls are worthwhile. Small requests do not poll: if they never grew the pool, there would be so
 * few small blocks that every handful of frees would need a fence. */
static bool poll_briefly(struct mtp_search *search)
{
    const struct mtp_request *request = search->request;
    if (request->is_direct || mtp_class_is_small(request->size_class))
        return false;
    struct mtp_poll_result poll = {.awaits_fence = true};
    for (unsigned round = 0; poll.awaits_fence && round < MTP_ROUNDS_OF_SPINNING;
         mtp_os_back_off(&round)) {
        poll = mtp_queues_advance(&request->pool->queues, MTP_COLLECT, MTP_AT_ONCE);
        if (poll.finished && attempt(search, search_node))
            return true;
    }
    return false;
}

bool mtp_step_collect(struct mtp_search *search)
{
    const struct mtp_request *request = search->request;
    mtpool *pool = request->pool;
    /* The request can reuse the blocks of its own queue without a fence, so that queue is normally
     * left open. A freed direct chunk cannot be reused, so if there may be any, every stream is
     * fenced. */
    struct mtp_queue *own =
        load_relaxed(&pool->store.direct_chunks) ? &pool->queues.plain : request->source;
    /* This closes the open epochs even if an older epoch is about to serve the request. Otherwise a
     * loop would find nothing fenced at its next miss, and would grow the pool each time. */
    if (pool->has_device && mtp_queues_advance_for(own).finished && attempt(search, search_node))
        return true;
    if ((search->has_scavenged = mtp_scavenge(request)) && attempt(search, search_node))
        return true;
    if (!pool->has_device)
        return false;
    return poll_briefly(search) ||
           (mtp_request_may_wait(request, MTP_WAIT_DEVICE) && mtp_queues_backlog_is_due(own) &&
            mtp_queues_wait_for_device(&pool->queues, MTP_AT_ONCE) == MTPOOL_OK &&
            attempt(search, search_node));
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
    note_error(search, search->watch.poll.error);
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

/* Waits for the threads that are in flight now, and returns whether it had to wait. A thread that
 * seems to be waiting for the device may be stalled instead, so this wait also ends with the
 * slice. */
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
    if (attempt(search, search_everywhere))
        return true;
    empty_caches(search);
    return attempt_if_memory_moved(search) ||
           (await_threads(search) ? attempt(search, search_everywhere)
                                  : attempt_if_memory_moved(search));
}

/* ---- 5. Release ---- */

/* Gives all unused memory to the back end, so that the pool can get it again in one piece. */
static void release(struct mtp_search *search)
{
    mtpool *pool = search->request->pool;
    if (!mtp_request_may_release(search->request, pool))
        return;
    uint64_t began = mtp_waiting_time();
    /* A purge visits every slab, so it runs only if it might make enough room for the request. */
    size_t shortfall =
        subtract_or_zero(subtract_or_zero(search->request->exact.size, mtp_unused_bytes(pool)),
                         mtp_store_room(&pool->store));
    const struct mtp_reclaim reclaim = {.mode = MTP_RECLAIM_THOROUGH,
                                        .watch = &search->watch,
                                        .wanted = SIZE_MAX,
                                        .purges = mtp_idle_bytes_in_slabs(pool) >=
                                                  max_size(shortfall, MTP_SMALLEST_PAGE),
                                        .ignores_old_refusals = true};
    note_error(search, mtp_reclaim(pool, reclaim).status);
    if (mtp_release_waits_for_device(pool))
        search->watch.deadline = mtp_deadline_put_off(search->watch.deadline, began);
}

/* Releases memory if that needs no synchronize, and then tries the request again. */
static bool release_without_synchronize(struct mtp_search *search)
{
    if (!mtp_release_waits_for_device(search->request->pool))
        release(search);
    return attempt_if_memory_moved(search);
}

static bool awaits_fence_up_to(const struct mtp_watch *watch, uint64_t last_epoch)
{
    return watch->poll.awaits_fence && watch->poll.oldest_awaited <= last_epoch;
}

/* Polls fences until `end`, and tries the request whenever an epoch finishes. Other threads keep
 * closing new epochs, so this waits only for the epochs that are closed now. */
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
            if (attempt(search, search_everywhere) || release_without_synchronize(search))
                return true;
            round = 0;
        }
        began = mtp_waiting_time();
    }
    return false;
}

/* Pending memory can come to need a new fence during the search: when it leaves a drain, moves to
 * another arena, or passes from an ended graph's streams to the queue for the whole device. */
static bool needs_new_fence(const struct mtp_request *request)
{
    return atomic_load(&request->source->owner.unfenced) ||
           atomic_load(&request->pool->queues.deferred.owner.unfenced);
}

/* A synchronize waits for the slowest stream, while polling succeeds as soon as any stream frees
 * enough. So polling comes first, for a limited time if a synchronize can follow. */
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
        if (needs_new_fence(search->request)) {
            fence_everything(search);
            if (release_without_synchronize(search))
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
    if (release_without_synchronize(search))
        return true;
    if (request->pool->has_device && mtp_request_may_wait(request, MTP_WAIT_FENCES) &&
        await_fences(search))
        return true;
    if (!mtp_request_may_wait(request, MTP_WAIT_DEVICE))
        return false;
    if (mtp_awaits_device(&search->watch)) {
        note_error(search, mtp_wait_for_device(&search->watch));
        fence_everything(search);
        if (attempt(search, search_everywhere))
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
        attempt(search, search_everywhere))
        return true;
    if (mtp_request_may_wait(request, MTP_WAIT_ALL)) {
        mtp_synchronize_other_devices(request, search->watch.deadline);
        empty_caches(search);
        release(search);
    }
    /* A thread that takes blocks from a slab or a magazine hides the remaining ones for a moment,
     * and updates the change counter only afterwards. Meanwhile it is inside its cache or in
     * flight, so wait for both kinds of thread before the last attempt. */
    empty_caches(search);
    await_threads(search);
    return attempt(search, search_everywhere);
}
