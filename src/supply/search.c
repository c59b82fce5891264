#include "supply/search.h"

#include "base/tuning.h"
#include "supply/neighbours.h"
#include "supply/release.h"
#include "supply/tidy.h"

static enum mtp_outcome try_if(bool changed)
{
    return changed ? MTP_TRY : MTP_NO_CHANGE;
}

/* ---- Before the pool grows ---- */

/* A request can use its own lane's blocks as they are, but no direct chunk that waits there. */
static struct mtp_lane *lane_of_use(const struct mtp_request *request)
{
    mtpool *pool = request->pool;
    return load_relaxed(&pool->store.direct_chunks) ? &pool->lanes.plain : request->source;
}

/* It closes the open epochs even if an older one is about to serve this request. Otherwise a loop
 * would find nothing fenced at its next miss, and grow each time. */
enum mtp_outcome mtp_step_fence_streams(struct mtp_search *search)
{
    const struct mtp_request *request = search->request;
    return try_if(request->pool->has_device &&
                  mtp_lanes_advance_for(lane_of_use(request)).finished);
}

enum mtp_outcome mtp_step_tidy(struct mtp_search *search)
{
    return try_if(search->has_tidied = mtp_tidy(search->request));
}

/* A fence takes microseconds to pass even on an idle stream, and growing takes far longer, so it is
 * worth a few polls. But small blocks that never grew the pool would stay too few, and need a fence
 * for every handful. */
enum mtp_outcome mtp_step_poll_briefly(struct mtp_search *search)
{
    const struct mtp_request *request = search->request;
    if (!request->pool->has_device || request->is_direct || mtp_class_is_small(request->size_class))
        return MTP_NO_CHANGE;
    while (search->running.round < MTP_ROUNDS_OF_SPINNING) {
        struct mtp_poll_result poll =
            mtp_lanes_advance(&request->pool->lanes, MTP_COLLECT, MTP_AT_ONCE);
        if (!poll.awaits_fence)
            return try_if(poll.finished);
        mtp_os_back_off(&search->running.round);
        if (poll.finished)
            return MTP_TRY_AND_GO_ON;
    }
    return MTP_NO_CHANGE;
}

enum mtp_outcome mtp_step_clear_backlog(struct mtp_search *search)
{
    const struct mtp_request *request = search->request;
    mtpool *pool = request->pool;
    return try_if(pool->has_device && mtp_lanes_backlog_is_due(lane_of_use(request)) &&
                  mtp_lanes_wait_for_device(&pool->lanes, MTP_AT_ONCE) == MTPOOL_OK);
}

enum mtp_outcome mtp_step_make_way(struct mtp_search *search)
{
    const struct mtp_request *request = search->request;
    mtpool *pool = request->pool;
    if (search->has_tidied)
        mtp_shift_between_heaps(request);
    if (load_relaxed(&pool->store.direct_chunks) && mtp_request_may_release(request, pool))
        mtp_release_spent(pool);
    return try_if(mtp_request_may_grow(request));
}

/* ---- Once it has run out ---- */

static void note_poll(struct mtp_search *search)
{
    mtp_keep_first_failure(&search->trouble, search->watch.poll.error);
}

/* Each try asks the back end again, which is slow. */
static enum mtp_outcome try_if_moved(const struct mtp_search *search)
{
    return try_if(search->traffic_when_tried !=
                  mtp_traffic_count(&search->watch.pool->store.traffic));
}

enum mtp_outcome mtp_step_empty_caches(struct mtp_search *search)
{
    mtp_reclaim_all(&search->watch);
    search->needs_fence = mtp_undo_drain(&search->watch, search->request->source);
    note_poll(search);
    return try_if_moved(search);
}

bool mtp_threads_are_done(struct mtp_store *store, struct mtp_grace_period *period)
{
    return mtp_grace_is_over(&store->transits, period) && !atomic_load(&store->is_changing_limit);
}

/* A thread that seems to be waiting for the device may be stalled, so this too keeps to its slice.
 */
enum mtp_outcome mtp_step_await_threads(struct mtp_search *search)
{
    struct mtp_watch *watch = &search->watch;
    struct mtp_store *store = &watch->pool->store;
    for (struct mtp_grace_period period = mtp_grace_begin(&store->transits);
         !mtp_threads_are_done(store, &period);) {
        if (atomic_load(&watch->pool->lanes.synchronizers) &&
            !mtp_request_may_wait(search->request, MTP_WAIT_DEVICE)) {
            watch->poll.awaits_device = true;
            break;
        }
        if (!mtp_back_off_until(&search->running.round, watch->deadline))
            break;
    }
    return search->running.round ? MTP_TRY : try_if_moved(search);
}

static enum mtp_outcome release(struct mtp_search *search)
{
    mtpool *pool = search->request->pool;
    if (!mtp_request_may_release(search->request, pool))
        return MTP_NO_CHANGE;
    mtp_domain_gather(&pool->domain);
    uint64_t began = mtp_waiting_time();
    mtp_keep_first_failure(&search->trouble,
                           mtp_release(pool, (struct mtp_release){.choice = MTP_UNUSED_ANY,
                                                                  .wanted = SIZE_MAX,
                                                                  .watch = &search->watch,
                                                                  .ignores_old_refusals = true}));
    if (mtp_release_waits_for_device(pool))
        search->watch.deadline = mtp_deadline_put_off(search->watch.deadline, began);
    return try_if_moved(search);
}

enum mtp_outcome mtp_step_release_at_no_cost(struct mtp_search *search)
{
    return mtp_release_waits_for_device(search->request->pool) ? MTP_NO_CHANGE : release(search);
}

enum mtp_outcome mtp_step_release_from_device(struct mtp_search *search)
{
    return mtp_release_waits_for_device(search->request->pool) ? release(search) : MTP_NO_CHANGE;
}

static bool awaits_earlier_fence(const struct mtp_search *search)
{
    const struct mtp_poll_result *poll = &search->watch.poll;
    return poll->awaits_fence && poll->oldest_awaited <= search->last_awaited_epoch;
}

static void fence_everything(struct mtp_search *search)
{
    mtp_collect(&search->watch, MTP_CLOSE_AND_COLLECT);
    note_poll(search);
    search->last_awaited_epoch = atomic_load(&search->watch.pool->lanes.closings);
}

/* Returns true when some fence has finished, or false when none is left to wait for. */
static bool poll_for_a_fence(struct mtp_search *search)
{
    struct mtp_watch *watch = &search->watch;
    uint64_t began = mtp_waiting_time();
    bool finished = false;
    for (unsigned round = 0; !finished && awaits_earlier_fence(search) &&
                             mtp_back_off_until(&round, search->end_of_polling);) {
        watch->deadline = mtp_deadline_put_off(watch->deadline, began);
        began = mtp_waiting_time();
        mtp_collect(watch, MTP_COLLECT);
        note_poll(search);
        finished = watch->poll.finished || !awaits_earlier_fence(search);
    }
    return finished;
}

/* Other threads keep closing epochs, so it waits only for those that were closed when it began. It
 * begins twice, because a block of an ended graph waits for its streams and then for the device. */
enum mtp_outcome mtp_step_await_fences(struct mtp_search *search)
{
    struct mtp_running_step *running = &search->running;
    mtpool *pool = search->request->pool;
    if (!pool->has_device)
        return MTP_NO_CHANGE;
    if (!running->beginnings) {
        bool can_synchronize = pool->store.backend.synchronize &&
                               mtp_request_may_wait(search->request, MTP_WAIT_DEVICE) &&
                               !mtp_store_is_capturing(&pool->store);
        search->end_of_polling =
            can_synchronize ? mtp_deadline_in(MTP_PATIENCE_WITH_FENCES) : MTP_NEVER;
        if (search->pass > 0)
            search->end_of_polling = min_size(search->end_of_polling, search->deadline);
        if (search->needs_fence)
            fence_everything(search);
        search->last_awaited_epoch = atomic_load(&pool->lanes.closings);
        running->beginnings = 1;
    }
    if (running->may_release) {
        running->may_release = false;
        if (mtp_step_release_at_no_cost(search) != MTP_NO_CHANGE)
            return MTP_TRY_AND_GO_ON;
    }
    if (!poll_for_a_fence(search)) {
        if (running->beginnings == 2 || !atomic_load(&pool->lanes.deferred.claims.unfenced))
            return MTP_NO_CHANGE;
        running->beginnings++;
        fence_everything(search);
    }
    running->may_release = true;
    return MTP_TRY_AND_GO_ON;
}

enum mtp_outcome mtp_step_await_device(struct mtp_search *search)
{
    if (!mtp_awaits_device(&search->watch))
        return MTP_NO_CHANGE;
    mtp_keep_first_failure(&search->trouble, mtp_wait_for_device(&search->watch));
    mtp_collect(&search->watch, MTP_CLOSE_AND_COLLECT);
    note_poll(search);
    return MTP_TRY;
}

enum mtp_outcome mtp_step_trim_neighbours(struct mtp_search *search)
{
    return try_if(
        mtp_trim_neighbours(search->request, search->refusal.status, search->watch.deadline));
}

enum mtp_outcome mtp_step_await_other_devices(struct mtp_search *search)
{
    mtp_synchronize_other_devices(search->request, search->watch.deadline);
    mtp_step_empty_caches(search);
    release(search);
    return MTP_TRY;
}

/* A thread that takes from a slab or a magazine hides the rest, and says so in the traffic only
 * afterwards. It is inside its cache or in transit, so this waits for it before a verdict. */
enum mtp_outcome mtp_step_await_takers(struct mtp_search *search)
{
    mtp_step_empty_caches(search);
    mtp_step_await_threads(search);
    return MTP_TRY;
}
