/* Nothing records when a block was freed. A tick marks what is unused, and a later one takes what
 * still has the mark: caches after a quarter of `decay`, and pages after all of it.
 *
 * The background thread visits only the pools that are awake. A pool falls asleep once no bin has
 * room, so that the next call is a slow path, and any slow path wakes it. */
#include "supply/decay.h"

#include "base/doorbell.h"
#include "base/tuning.h"
#include "pool/census.h"
#include "pool/registry.h"
#include "supply/background.h"
#include "supply/purge.h"
#include "supply/release.h"
#include "supply/state.h"

enum {
    TICKS_A_DECAY = 4,
    /* Ample for caches to empty and fences to pass, and for one quiet period. */
    DECAYS_TO_SETTLE = 4
};

#define SHORTEST_SLEEP (4 * MTP_MILLISECOND)

static struct mtp_decay *decay_of(mtpool *pool)
{
    return &mtp_supply_of(pool)->decay;
}

/* Tells threads apart without a system call. */
static const void *this_thread(void)
{
    return mtpool_private_recent;
}

static bool claim_tick(mtpool *pool, uint64_t now, uint64_t *lateness)
{
    uint64_t decay = mtp_option(pool, MTP_DECAY);
    uint64_t due = load_relaxed(&decay_of(pool)->next_tick);
    *lateness = now - due;
    return now >= due && decay != MTP_NO_BOUND &&
           compare_swap(&decay_of(pool)->next_tick, &due, now + decay / TICKS_A_DECAY);
}

static void release_all(mtpool *pool, enum mtp_unused_choice choice)
{
    mtp_sweep_slabs(pool);
    mtp_release(pool, (struct mtp_release){.choice = choice, .wanted = SIZE_MAX});
}

/* Returns whether memory may still come from caches or lanes without a further call. */
static bool tick(mtpool *pool, uint64_t now, bool may_wait)
{
    bool has_more = mtp_reclaim_idle(pool);
    if (now >= load_relaxed(&decay_of(pool)->next_release)) {
        store_relaxed(&decay_of(pool)->next_release, now + mtp_option(pool, MTP_DECAY));
        if (may_wait && !mtp_lane_can_fence(&pool->lanes.deferred) &&
            mtp_lanes_advance(&pool->lanes, MTP_COLLECT, MTP_AT_ONCE).awaits_device)
            mtp_lanes_wait_for_device(&pool->lanes, MTP_AT_ONCE);
        release_all(pool, MTP_UNUSED_STALE);
    }
    return has_more;
}

/* ---- The background thread ---- */

static bool wants_thread(mtpool *pool, size_t threads)
{
    uint64_t background = mtp_option(pool, MTP_BACKGROUND);
    return mtp_decay_is_on(pool) && !pool->is_forked_away &&
           (background == MTP_AUTOMATIC
                ? threads > 1 && load_relaxed(&decay_of(pool)->has_second_user)
                : threads > 0 && background);
}

struct round {
    uint64_t calm;
    size_t threads;
    uint64_t sleep;
};

/* Returns whether the pool stays awake. */
static bool tick_in_background(mtpool *pool, struct round *round)
{
    struct mtp_decay *decay = decay_of(pool);
    uint64_t now = mtp_os_coarse_time();
    uint64_t lateness;
    if (claim_tick(pool, now, &lateness)) {
        bool was_stirred = atomic_exchange(&decay->is_stirred, false);
        /* A capture puts releases off, and the back end may have refused one. */
        if (tick(pool, now, true) || was_stirred ||
            (pool->has_device && mtp_store_is_capturing(&pool->store)) ||
            !mtp_inbox_is_empty(&pool->store.refused)) {
            decay->quiet_since = now;
        } else if (now - decay->quiet_since >= mtp_option(pool, MTP_DECAY)) {
            /* Whatever is unused has been so for that long. */
            release_all(pool, MTP_UNUSED_ANY);
            mtp_purge_if_sparse(pool);
            return false;
        }
    }
    uint64_t wait = subtract_or_zero(load_relaxed(&decay->next_tick), now);
    round->sleep = min_size(round->sleep, max_size(wait, SHORTEST_SLEEP));
    return true;
}

/* The program is down to one thread, and must soon be able to count on that. The kernel's memory is
 * cheap to get again, so it goes early. A device's is waited for, unless that would keep a process
 * alive that has no thread of its own left. */
static bool must_part(mtpool *pool, const struct round *round)
{
    return !wants_thread(pool, round->threads) && round->calm >= MTP_CALM_BEFORE_PARTING &&
           (pool->is_host_memory || !round->threads ||
            round->calm / DECAYS_TO_SETTLE >= mtp_option(pool, MTP_DECAY));
}

static void part(mtpool *pool)
{
    store_relaxed(&decay_of(pool)->first_user, NULL);
    store_relaxed(&decay_of(pool)->has_second_user, false);
    if (pool->is_host_memory && mtp_option(pool, MTP_DECAY) <= MTP_LONGEST_DECAY_TO_CUT_SHORT) {
        mtp_caches_reclaim(&pool->caches, NULL, MTP_ALL_CACHES, MTP_AT_ONCE);
        mtp_flush_depots(pool);
        release_all(pool, MTP_UNUSED_ANY);
    }
}

static bool visit(mtpool *pool, void *round)
{
    struct mtp_decay *decay = decay_of(pool);
    bool is_ours = wants_thread(pool, SIZE_MAX) && mtp_background_is_running();
    bool parts = is_ours && must_part(pool, round);
    atomic_fetch_add(&decay->background_passes, 1);
    if (parts)
        part(pool);
    bool stays_awake = is_ours && !parts && tick_in_background(pool, round);
    atomic_fetch_add(&decay->background_passes, 1);
    if (parts || !is_ours) {
        atomic_store(&decay->is_stirred, false);
        /* Whoever has wanted the thread since then may have found the pool still stirred. */
        if (wants_thread(pool, mtp_threads_count()))
            mtp_decay_stir(pool);
    }
    return stays_awake;
}

static bool is_wanted_by_any_pool(size_t threads)
{
    struct mtp_pool_cursor cursor = {0};
    mtpool *pool;
    while ((pool = mtp_registry_next(&cursor)) && !wants_thread(pool, threads))
        continue;
    mtp_registry_unpin(&cursor);
    return pool != NULL;
}

static uint64_t visit_awake_pools(uint64_t calm)
{
    struct round round = {.calm = calm, .threads = mtp_threads_count(), .sleep = MTP_UNTIL_RUNG};
    mtp_registry_visit_awake(visit, &round);
    return round.sleep != MTP_UNTIL_RUNG || calm < MTP_CALM_BEFORE_PARTING ||
                   is_wanted_by_any_pool(round.threads)
               ? round.sleep
               : 0;
}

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
    return mtp_background_is_running() && wants_thread(pool, mtp_threads_count());
}

void mtp_decay_stir(mtpool *pool)
{
    if (atomic_load(&decay_of(pool)->is_stirred) || !wants_thread(pool, SIZE_MAX))
        return;
    atomic_store(&decay_of(pool)->is_stirred, true);
    mtp_registry_wake(pool);
    mtp_doorbell_ring();
}

static inline void tend(mtpool *pool, bool may_start_thread)
{
    note_user(pool);
    mtp_decay_stir(pool);
    if (wants_thread(pool, mtp_threads_count())) {
        if (unlikely(mtp_background_can_start()) && may_start_thread)
            mtp_background_start(visit_awake_pools);
        if (mtp_background_is_running())
            return;
    }
    uint64_t now = mtp_os_coarse_time();
    uint64_t lateness;
    if (!claim_tick(pool, now, &lateness))
        return;
    /* Every slow path looks at the time, so nothing has been freed since this tick was due. */
    if (lateness >= mtp_option(pool, MTP_DECAY))
        release_all(pool, MTP_UNUSED_ANY);
    tick(pool, now, false);
}

void mtp_decay_before_free(mtpool *pool)
{
    tend(pool, !pool->serves_libc);
}

void mtp_decay_after_alloc(mtpool *pool)
{
    tend(pool, true);
}

/* A pass that is waiting for the device is not waited for. */
mtpool_stats mtp_census_between_passes(mtpool *pool)
{
    _Atomic unsigned *passes = &decay_of(pool)->background_passes;
    mtp_deadline deadline = mtp_deadline_in(MTP_PATIENCE_WITH_DECAY);
    for (unsigned round = 0;; mtp_os_back_off(&round)) {
        unsigned before = atomic_load(passes);
        bool gives_up =
            mtp_deadline_has_passed(deadline) || atomic_load(&pool->lanes.synchronizers);
        if (before % 2 && !gives_up)
            continue;
        mtpool_stats stats = mtp_take_census(pool);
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
    /* The drop-in malloc's pool is made too early for this; its next slow path does it. */
    if (pool->serves_libc)
        return;
    if (mtp_decay_is_on(pool))
        mtp_thread_enrol();
    mtp_decay_stir(pool);
    mtp_doorbell_ring();
    if (wants_thread(pool, mtp_threads_count()))
        mtp_background_start(visit_awake_pools);
}

void mtp_decay_after_fork(void)
{
    mtp_background_after_fork();
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next(&cursor));) {
        store_relaxed(&decay_of(pool)->first_user, this_thread());
        store_relaxed(&decay_of(pool)->has_second_user, false);
        store_relaxed(&decay_of(pool)->is_stirred, false);
        store_relaxed(&decay_of(pool)->background_passes, 0);
    }
}

void mtp_decay_stop(void)
{
    mtp_background_stop();
}
