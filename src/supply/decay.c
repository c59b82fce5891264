/* Nothing records when a block was freed. Instead decay runs in ticks, four to a period. A tick
 * marks what is unused, and a later tick takes whatever still has the mark: a cache at the next
 * tick, and free pages a whole period later.
 *
 * The background thread visits only the pools that are active (pool/registry.h). It stops visiting
 * a pool once the pool has been quiet for a period and no bin has room left. The program's next
 * call is then certain to take a slow path, and every slow path activates the pool. */
#include "supply/decay.h"

#include "base/event_count.h"
#include "base/tuning.h"
#include "pool/registry.h"
#include "pool/stats.h"
#include "supply/background.h"
#include "supply/state.h"

enum {
    TICKS_PER_DECAY = 4
};

#define SHORTEST_SLEEP (4 * MTP_MILLISECOND)

static struct mtp_decay *decay_of(mtpool *pool)
{
    return &mtp_supply_of(pool)->decay;
}

/* Identifies the thread by the address of a thread-local variable, which needs no system call. */
static const void *this_thread(void)
{
    return mtpool_private_recent;
}

/* Returns true to the one thread that is to run a due tick, and sets how overdue the tick is. */
static bool claim_tick(mtpool *pool, uint64_t now, uint64_t *lateness)
{
    uint64_t decay = mtp_option(pool, MTP_DECAY);
    uint64_t due = load_relaxed(&decay_of(pool)->next_tick);
    *lateness = now - due;
    return now >= due && decay != MTP_NO_BOUND &&
           compare_swap(&decay_of(pool)->next_tick, &due, now + decay / TICKS_PER_DECAY);
}

/* A purge breaks up huge pages, which is not worthwhile when the slabs are mostly in use. */
static bool has_sparse_slabs(mtpool *pool)
{
    return mtp_idle_bytes_in_slabs(pool) >
           max_size(mtp_live_bytes(pool) / MTP_LIVE_OVER_IDLE_TO_PURGE, MTP_IDLE_BYTES_PER_SHARD);
}

/* Runs one tick. `is_quiet` means that no slow path has run for a whole period, so all unused
 * memory is old enough to release, marked or not. Returns whether caches or queues may yield more
 * memory without another call by the program. */
static bool tick(mtpool *pool, uint64_t now, enum mtp_reclaim_mode mode, bool is_quiet)
{
    struct mtp_decay *decay = decay_of(pool);
    bool ends_period = is_quiet || now >= load_relaxed(&decay->next_release);
    bool is_in_background = mode == MTP_RECLAIM_UNBOUNDED;
    if (ends_period) {
        store_relaxed(&decay->next_release, now + mtp_option(pool, MTP_DECAY));
        add_relaxed(&decay->periods, is_quiet ? 2 : 1); /* the quiet period has ended too */
        if (is_in_background &&
            (pool->queues.streams_keep_blocks || !mtp_queue_can_fence(&pool->queues.deferred)) &&
            mtp_queues_advance(&pool->queues, MTP_CLOSE_AND_COLLECT, MTP_AT_ONCE).awaits_device)
            mtp_queues_wait_for_device(&pool->queues, MTP_AT_ONCE);
    }
    struct mtp_reclaimed result = mtp_reclaim(
        pool, (struct mtp_reclaim){
                  .mode = mode,
                  .caches = MTP_IDLE_CACHES,
                  .may_wait_for_device = is_in_background || mtp_maintenance_may_release(pool),
                  .wanted = ends_period ? SIZE_MAX : 0,
                  .only_stale = !is_quiet,
                  .purges = has_sparse_slabs(pool),
              });
    if (result.unfinished)
        store_relaxed(&decay->unfinished, result.unfinished);
    return result.more_may_come;
}

/* A tick inside a slow path does a bounded amount of work. Later slow paths continue it here. */
static MTP_NOINLINE void catch_up(mtpool *pool)
{
    const struct mtp_reclaim reclaim = {
        .mode = MTP_RECLAIM_BOUNDED,
        .resumes = atomic_exchange(&decay_of(pool)->unfinished, MTP_NO_STAGE),
        .wanted = SIZE_MAX,
        .only_stale = true,
        .purges = has_sparse_slabs(pool)};
    if (reclaim.resumes)
        store_relaxed(&decay_of(pool)->unfinished, mtp_reclaim(pool, reclaim).unfinished);
}

/* ---- The background thread ---- */

/* Whether the pool needs the background thread in a program with this many threads. By default a
 * single-threaded program gets none. A device's driver has threads of its own, so for a device pool
 * there is no point in ending the background thread when the program's other threads exit. */
static bool wants_thread(mtpool *pool, size_t threads)
{
    uint64_t background = mtp_option(pool, MTP_BACKGROUND);
    if (!mtp_decay_is_on(pool) || pool->is_lost_to_fork || !threads)
        return false;
    if (background != MTP_AUTOMATIC)
        return background == MTP_ON;
    bool is_shared = pool->serves_libc || load_relaxed(&decay_of(pool)->has_second_user);
    return is_shared && (threads > 1 || pool->has_device);
}

/* Runs a tick if one is due, and shortens `sleep` to end at the next. Returns whether the pool
 * stays active. */
static bool tick_in_background(mtpool *pool, uint64_t *sleep)
{
    struct mtp_decay *decay = decay_of(pool);
    uint64_t now = mtp_os_coarse_time();
    uint64_t lateness;
    if (claim_tick(pool, now, &lateness)) {
        bool was_active = atomic_exchange(&decay->is_active, false);
        /* The pool is not quiet while a capture postpones releases, or while a release that the
         * back end refused has yet to be retried. */
        if (tick(pool, now, MTP_RECLAIM_UNBOUNDED, false) || was_active ||
            (pool->has_device && mtp_store_is_capturing(&pool->store)) ||
            !mtp_mpsc_stack_is_empty(&pool->store.refused)) {
            decay->quiet_since = now;
        } else if (now - decay->quiet_since >= mtp_option(pool, MTP_DECAY)) {
            tick(pool, now, MTP_RECLAIM_UNBOUNDED, true);
            return false;
        }
    }
    uint64_t wait = subtract_or_zero(load_relaxed(&decay->next_tick), now);
    *sleep = min_size(*sleep, max_size(wait, SHORTEST_SLEEP));
    return true;
}

static bool visit(mtpool *pool, void *sleep)
{
    struct mtp_decay *decay = decay_of(pool);
    if (!wants_thread(pool, SIZE_MAX)) {
        atomic_store(&decay->is_active, false);
        /* If the options have just changed to want the thread, the thread that changed them found
         * `is_active` set and did not activate the pool. So check again. */
        mtp_decay_note_activity(pool);
        return false;
    }
    /* This thread is ending, so leave the pool active for the next background thread. */
    if (!mtp_background_is_running())
        return true;
    atomic_fetch_add(&decay->background_passes, 1);
    bool stays_active = tick_in_background(pool, sleep);
    atomic_fetch_add(&decay->background_passes, 1);
    return stays_active;
}

static uint64_t visit_active_pools(void)
{
    uint64_t sleep = MTP_NO_TIMEOUT;
    mtp_registry_visit_active(visit, &sleep);
    return sleep;
}

static bool is_wanted_by_any_pool(void)
{
    size_t threads = mtp_background_clients();
    struct mtp_pool_cursor cursor = {0};
    mtpool *pool;
    while ((pool = mtp_registry_next(&cursor)) && !wants_thread(pool, threads))
        continue;
    mtp_registry_unpin(&cursor);
    return pool != NULL;
}

/* The background thread is ending, and the program's remaining thread may never call the pool
 * again. So the memory that the other threads freed is released now. */
static void release_for_single_thread(mtpool *pool)
{
    store_relaxed(&decay_of(pool)->first_user, NULL);
    store_relaxed(&decay_of(pool)->has_second_user, false);
    if (mtp_option(pool, MTP_DECAY) <= MTP_LONGEST_DECAY_TO_CUT_SHORT)
        mtp_reclaim(pool, (struct mtp_reclaim){.mode = MTP_RECLAIM_UNBOUNDED,
                                               .caches = MTP_ALL_CACHES,
                                               .wanted = SIZE_MAX});
}

static void release_shared_pools(void)
{
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; mtp_background_clients() <= 1 && (pool = mtp_registry_next(&cursor));)
        if (wants_thread(pool, 2) && !wants_thread(pool, 1))
            release_for_single_thread(pool);
    mtp_registry_unpin(&cursor);
}

static const struct mtp_background_job job = {is_wanted_by_any_pool, visit_active_pools,
                                              release_shared_pools};

/* ---- The program's own calls ---- */

static void note_user(mtpool *pool)
{
    struct mtp_decay *decay = decay_of(pool);
    const void *first = load_relaxed(&decay->first_user);
    if (load_relaxed(&decay->has_second_user) || first == this_thread())
        return;
    if (first || !compare_swap(&decay->first_user, &first, this_thread()))
        store_relaxed(&decay->has_second_user, true);
}

bool mtp_decay_is_in_background(mtpool *pool)
{
    return mtp_background_is_running() && wants_thread(pool, mtp_background_clients());
}

void mtp_decay_note_activity(mtpool *pool)
{
    if (atomic_load(&decay_of(pool)->is_active) || !wants_thread(pool, SIZE_MAX))
        return;
    atomic_store(&decay_of(pool)->is_active, true);
    mtp_registry_activate(pool);
    mtp_event_count_signal();
}

void mtp_decay_run_if_due(mtpool *pool)
{
    note_user(pool);
    mtp_decay_note_activity(pool);
    if (wants_thread(pool, mtp_background_clients())) {
        /* The drop-in malloc starts the thread from pthread_create(). Other pools do so here. */
        if (unlikely(!mtp_background_is_running()) && !pool->serves_libc)
            mtp_background_update(&job, MTP_AT_ONCE);
        if (mtp_background_is_running())
            return;
    }
    uint64_t now = mtp_os_coarse_time();
    uint64_t lateness;
    /* Every slow path checks the time, so no slow path has run since this tick became due. */
    if (claim_tick(pool, now, &lateness))
        tick(pool, now, MTP_RECLAIM_BOUNDED, lateness >= mtp_option(pool, MTP_DECAY));
    else if (unlikely(load_relaxed(&decay_of(pool)->unfinished)))
        catch_up(pool);
}

/* This works like the reader of a sequence lock. It gives up at a deadline, and at once if a thread
 * is waiting for the device. */
mtpool_stats mtp_gather_stats_between_decays(mtpool *pool)
{
    _Atomic unsigned *passes = &decay_of(pool)->background_passes;
    mtp_deadline deadline = mtp_deadline_in(MTP_STATS_TIMEOUT);
    for (unsigned round = 0;; mtp_os_back_off(&round)) {
        unsigned before = atomic_load(passes);
        bool gives_up =
            mtp_deadline_has_passed(deadline) || atomic_load(&pool->queues.synchronizers);
        if (before % 2 && !gives_up)
            continue;
        mtpool_stats stats = mtp_gather_stats(pool);
        if (gives_up || atomic_load(passes) == before)
            return stats;
    }
}

void mtp_decay_restart(mtpool *pool)
{
    if (!load_relaxed(&decay_of(pool)->first_user))
        store_relaxed(&decay_of(pool)->first_user, this_thread());
    store_relaxed(&decay_of(pool)->next_tick, mtp_os_coarse_time());
    store_relaxed(&decay_of(pool)->next_release, 0);
    mtp_decay_note_activity(pool);
    mtp_event_count_signal();
}

void mtp_decay_update_thread(void)
{
    mtp_thread_register();
    mtp_background_update(&job, MTP_NEVER);
}

void mtp_decay_after_fork(void)
{
    mtp_background_after_fork();
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next(&cursor));) {
        store_relaxed(&decay_of(pool)->first_user, this_thread());
        store_relaxed(&decay_of(pool)->has_second_user, false);
        store_relaxed(&decay_of(pool)->is_active, false);
        store_relaxed(&decay_of(pool)->background_passes, 0);
    }
}

/* Other pools restart the thread at their next slow path, which malloc() must not do. */
void mtp_decay_resume_after_fork(void)
{
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next(&cursor));)
        if (pool->serves_libc && wants_thread(pool, 1))
            mtp_decay_update_thread();
}

void mtp_decay_stop(void)
{
    mtp_background_stop();
}
