/* The steps run in order of cost. The first three run once. The last three make up a "pass", which
 * may have to be repeated, because other threads can take or hide memory as fast as a pass finds
 * it. Three rules bound the time that this takes:
 *
 *  - A request that can never fit skips the search.
 *  - Each step waits only for work that was under way when the step began. It waits for the device
 *    as long as that takes, but for other threads only during the pass's slice of the request's
 *    deadline.
 *  - A pass is repeated only if other threads moved memory or outlasted the slice, and only while
 *    the live bytes leave room for the request. */
#include "supply/steps.h"

#include "base/assert.h"
#include "base/tuning.h"
#include "chunk/in_flight.h"
#include "pool/stats.h"
#include "supply/release.h"
#include "supply/search.h"
#include "supply/shortage.h"
#include "supply/state.h"

#include <string.h>

/* ---- The table of steps ---- */

enum {
    GROW_STEP = 2,
    FIRST_STEP_OF_PASS
};

static const struct step {
    const char *name;
    bool (*run)(struct mtp_search *search);
} steps[] = {
    {"search", mtp_step_search},           {"collect", mtp_step_collect},
    [GROW_STEP] = {"grow", mtp_step_grow}, [FIRST_STEP_OF_PASS] = {"flush", mtp_step_flush},
    {"release", mtp_step_release},         {"other_pools", mtp_step_other_pools},
};

_Static_assert(countof(steps) == MTP_SUPPLY_STEPS, "each step has a counter");

const char *mtp_step_name(size_t step)
{
    MTP_ASSERT(step < countof(steps));
    return steps[step].name;
}

static bool run_steps(struct mtp_search *search, size_t first, size_t end)
{
    for (size_t step = first; step < end; step++) {
        add_relaxed(&mtp_supply_of(search->request->pool)->steps.runs[step], 1);
        if (steps[step].run(search))
            return true;
    }
    return false;
}

/* ---- When to stop ---- */

/* Whether the request could never fit under the limit. The reserve is a chunk of its own, so a
 * block must fit either in the reserve or in the rest of the limit. */
static bool is_above_limit(const struct mtp_request *request)
{
    size_t reserve = mtp_option(request->pool, MTP_RESERVE);
    size_t beside = subtract_or_zero(atomic_load(&request->pool->store.limit), reserve);
    return request->exact.size > (request->is_direct ? beside : max_size(reserve, beside));
}

/* Whether the request is larger than the whole device, or than the process's address space. */
static bool is_above_capacity(const struct mtp_request *request)
{
    mtpool *pool = request->pool;
    size_t size = request->exact.size;
    return size > load_relaxed(&pool->store.reserved) && mtp_request_may_grow(request) &&
           (size > mtp_store_capacity(&pool->store) ||
            (pool->is_host_memory && size > mtp_os_address_space_limit()));
}

/* Returns the most bytes that the pool could hold. Other processes may hold most of a device, so
 * once the back end has refused, the pool can expect only what the device still has free. */
static size_t most_obtainable_bytes(const struct mtp_search *search)
{
    struct mtp_store *store = &search->request->pool->store;
    size_t reserved = load_relaxed(&store->reserved);
    if (!mtp_request_may_grow(search->request))
        return reserved;
    size_t most = min_size(atomic_load(&store->limit), mtp_store_capacity(store));
    size_t available;
    size_t total;
    if (search->refusal != MTPOOL_OUT_OF_MEMORY ||
        !mtp_ask_memory_left(search->request->pool, &available, &total))
        return most;
    /* `charged` also covers the chunks that are on their way to or from the back end. */
    reserved = max_size(reserved, atomic_load(&store->charged));
    return min_size(most, reserved + min_size(available, total));
}

static bool live_bytes_leave_room(const struct mtp_search *search)
{
    const struct mtp_request *request = search->request;
    size_t most = most_obtainable_bytes(search);
    return request->exact.size <= most &&
           mtp_live_bytes_fit(request->pool, most - request->exact.size);
}

/* Counts the frees and moves in the pool, apart from the moves that this request has made. */
static uint64_t changes_of_others(const struct mtp_search *search)
{
    return mtp_changes_count(&search->request->pool->store.changes) - mtp_own_changes.moves;
}

/* Whether a thread that was already in flight when the request ran out may now be waiting for the
 * device, and the request is allowed to wait for the device too. */
static bool awaits_device_through_others(const struct mtp_search *search,
                                         struct mtp_grace_period *earlier)
{
    mtpool *pool = search->request->pool;
    return !mtp_threads_are_done(&pool->store, earlier) &&
           atomic_load(&pool->queues.synchronizers) &&
           mtp_request_may_wait(search->request, MTP_WAIT_DEVICE);
}

/* Runs passes until one finds memory, or the rules at the top of the file end the search. */
static bool run_passes(struct mtp_search *search)
{
    MTP_ASSERT(mtp_changes_is_watched(&search->request->pool->store.changes));
    struct mtp_grace_period earlier =
        mtp_grace_begin(&search->request->pool->store.threads_in_flight);
    struct mtp_watch *watch = &search->watch;
    mtp_deadline deadline = mtp_deadline_in(MTP_REQUEST_TIMEOUT);
    for (uint64_t timeout = MTP_FIRST_PASS_TIMEOUT;; search->pass++) {
        uint64_t changes = changes_of_others(search);
        uint64_t began = mtp_waiting_time();
        unsigned timeouts = mtp_own_timeouts();
        mtp_deadline end_of_slice = watch->deadline = min_size(mtp_deadline_in(timeout), deadline);
        search->deadline = deadline;
        if (run_steps(search, FIRST_STEP_OF_PASS, countof(steps)))
            return true;
        /* Time spent waiting for device work that was queued before the request does not count
         * against the deadline. */
        if (awaits_device_through_others(search, &earlier))
            deadline = mtp_deadline_put_off(deadline, began);
        else if (search->pass == 0)
            deadline += watch->deadline - end_of_slice;
        bool timed_out = timeouts != mtp_own_timeouts();
        timeout = min_size(timeout << timed_out, MTP_REQUEST_TIMEOUT / 2);
        bool memory_moved =
            changes != changes_of_others(search) && search->pass + 1 < MTP_MOST_PASSES;
        if (search->has_error || !(timed_out || memory_moved) ||
            mtp_deadline_has_passed(deadline) || !live_bytes_leave_room(search))
            return false;
    }
}

/* Runs the passes while the pool counts its frees and moves. */
static bool run_watched_passes(struct mtp_search *search)
{
    mtpool *pool = search->request->pool;
    /* The thread may be inside another pool's search, if that pool's back end uses this one. */
    struct mtp_own_changes outer = mtp_own_changes;
    mtp_own_changes = (struct mtp_own_changes){.in = &pool->store.changes};
    search->watch = mtp_watch_changes(pool, MTP_AT_ONCE);
    bool found = run_passes(search);
    mtp_unwatch_changes(&search->watch);
    mtp_own_changes = outer;
    return found;
}

/* Runs one whole search. On failure, `search` holds the reason. */
static bool find_memory(struct mtp_search *search)
{
    struct mtp_request *request = search->request;
    memset(search, 0, sizeof *search); /* an initializer would put a copy on the stack */
    search->request = request;
    search->refusal = search->failure.status = MTPOOL_OUT_OF_MEMORY;
    if (is_above_limit(request)) {
        if (mtp_request_may_grow(request))
            search->refusal = search->failure.status = MTPOOL_LIMIT_EXCEEDED;
        return false;
    }
    request->bytes_added_before = mtp_bytes_ever_added(request->pool);
    /* A back end may provide more than its stated capacity, so it is asked once anyway. A failed
     * attempt can leave an empty range behind, which is then released. */
    if (is_above_capacity(request)) {
        if (run_steps(search, GROW_STEP, FIRST_STEP_OF_PASS))
            return true;
        mtp_release(request->pool, (struct mtp_release){.choice = MTP_UNUSED_EMPTY});
        return false;
    }
    if (run_steps(search, mtp_should_grow_first(request) ? GROW_STEP : 0, FIRST_STEP_OF_PASS))
        return true;
    return !search->has_error && run_watched_passes(search);
}

/* ---- Failing ---- */

static bool has_pending(const struct mtp_search *search)
{
    return mtp_poll_result_is_pending(&search->watch.poll);
}

/* Returns the status with which a failed search ends, and notes its cause. */
static mtpool_status failure_status(const struct mtp_search *search)
{
    mtpool_status status = mtp_recall_failure(&search->failure);
    bool would_wait = search->request->flags & MTPOOL_NO_WAIT && has_pending(search);
    return would_wait && !search->has_error ? MTPOOL_NOT_READY : status;
}

/* Calls the pressure callback and searches again, for as long as the callback asks for that. */
static bool find_memory_under_pressure(struct mtp_search *search)
{
    struct mtp_request *request = search->request;
    for (unsigned attempt = 0; mtp_report_pressure(request, failure_status(search), attempt);
         attempt++)
        if (find_memory(search))
            return true;
    return false;
}

/* A request that succeeds must leave the thread's last error alone, but the search may run the
 * program's own code, whose calls to other pools can fail. The saved error is large, so this
 * function is not inlined into callers that may not need it. */
static MTP_NOINLINE bool keeping_last_error(bool (*find)(struct mtp_search *),
                                            struct mtp_search *search)
{
    struct mtp_last_error earlier;
    mtp_save_last_error(&earlier);
    bool found = find(search);
    mtp_restore_last_error(&earlier);
    return found;
}

bool mtp_supply(struct mtp_request *request)
{
    MTP_ASSERT(request->exact.size && is_power_of_two(request->exact.alignment));
    MTP_ASSERT(!request->span);
    struct mtp_search search = {.request = request};
    /* Only the drop-in malloc's pool is known to have no back end or hooks of the program's. */
    if (request->pool->serves_libc ? find_memory(&search)
                                   : keeping_last_error(find_memory, &search))
        return true;
    if (keeping_last_error(find_memory_under_pressure, &search))
        return true;
    mtp_explain_shortage(request, failure_status(&search), has_pending(&search));
    return false;
}
