/* Nothing records when a block was freed. A tick marks what is unused, and a later one takes what
 * still has the mark: caches after a quarter of `decay`, and pages after all of it. */
#include "supply/decay.h"

#include "base/tuning.h"
#include "pool/census.h"
#include "pool/registry.h"
#include "supply/release.h"
#include "supply/state.h"

#include <signal.h>

enum {
    TICKS_A_DECAY = 4,
    STACK_SIZE = 256 << 10
};

#define SHORTEST_SLEEP (4 * MTP_MILLISECOND)
#define LONGEST_SLEEP (250 * MTP_MILLISECOND)

enum thread_state {
    ABSENT,
    RUNNING,
    IMPOSSIBLE /* it could not be started, or the process is exiting */
};

static _Atomic uint32_t thread_state;
static _Atomic uint32_t nudges; /* the thread sleeps on this */

static struct mtp_decay *decay_of(mtpool *pool)
{
    return &mtp_supply_of(pool)->decay;
}

/* Tells threads apart without a system call. */
static const void *this_thread(void)
{
    return mtpool_private_recent;
}

static void tick(mtpool *pool, uint64_t now, bool is_inline)
{
    uint64_t decay = mtp_option(pool, MTP_DECAY);
    uint64_t due = load_relaxed(&decay_of(pool)->next_tick);
    if (now < due || decay == MTP_NO_BOUND ||
        !compare_swap(&decay_of(pool)->next_tick, &due, now + decay / TICKS_A_DECAY))
        return;
    /* Every slow path looks at the time, so nothing has been freed since this tick was due. */
    if (is_inline && now - due >= decay)
        mtp_release(pool, (struct mtp_release){.choice = MTP_UNUSED_ANY, .wanted = SIZE_MAX});
    mtp_reclaim_idle(pool);
    if (now >= load_relaxed(&decay_of(pool)->next_release)) {
        store_relaxed(&decay_of(pool)->next_release, now + decay);
        if (!is_inline && !mtp_lane_can_fence(&pool->lanes.deferred) &&
            mtp_lanes_advance(&pool->lanes, MTP_COLLECT, MTP_AT_ONCE).awaits_device)
            mtp_lanes_wait_for_device(&pool->lanes, MTP_AT_ONCE);
        mtp_slabs_sweep(&pool->domain.slabs);
        mtp_release(pool, (struct mtp_release){.choice = MTP_UNUSED_STALE, .wanted = SIZE_MAX});
    }
}

/* ---- The background thread ---- */

static bool wants_thread(mtpool *pool)
{
    uint64_t background = mtp_option(pool, MTP_BACKGROUND);
    return mtp_decay_is_on(pool) && !pool->is_forked_away &&
           (background == MTP_AUTOMATIC ? load_relaxed(&decay_of(pool)->has_second_user)
                                        : background);
}

/* Whether a pool has stayed the same for long enough that decay has no more to give back. */
static bool has_settled(mtpool *pool, uint64_t now)
{
    struct mtp_decay *decay = decay_of(pool);
    size_t unused = load_relaxed(&pool->store.reserved) - mtp_domain_taken_bytes(&pool->domain);
    if (unused != decay->unused_bytes) {
        decay->unused_bytes = unused;
        decay->unchanged_since = now;
    }
    return (now - decay->unchanged_since) / 3 > mtp_option(pool, MTP_DECAY);
}

/* Returns how long to sleep, or 0 if no pool wants the thread. */
static uint64_t tick_all_pools(bool *all_settled)
{
    *all_settled = true;
    uint64_t sleep = 0;
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next(&cursor));) {
        if (!wants_thread(pool) || atomic_load(&thread_state) == IMPOSSIBLE)
            continue;
        uint64_t now = mtp_os_coarse_time();
        atomic_fetch_add(&decay_of(pool)->background_passes, 1);
        tick(pool, now, false);
        atomic_fetch_add(&decay_of(pool)->background_passes, 1);
        *all_settled &= has_settled(pool, now);
        uint64_t wait = max_size(subtract_or_zero(load_relaxed(&decay_of(pool)->next_tick), now),
                                 SHORTEST_SLEEP);
        sleep = min_size(wait, sleep ? sleep : LONGEST_SLEEP);
    }
    return sleep;
}

static bool switch_state(uint32_t from, uint32_t to)
{
    return compare_swap(&thread_state, &from, to);
}

static void *run(void *unused)
{
    pthread_setname_np(pthread_self(), "mtpool-decay");
    for (uint64_t last_look = mtp_os_coarse_time();;) {
        uint32_t seen = atomic_load(&nudges);
        bool all_settled;
        uint64_t sleep = tick_all_pools(&all_settled);
        /* Whoever nudged us in between saw the thread running, and started no other. */
        if (!sleep && (!switch_state(RUNNING, ABSENT) || atomic_load(&nudges) == seen ||
                       !switch_state(ABSENT, RUNNING)))
            return unused;
        mtp_os_sleep_on(&nudges, seen, sleep);

        /* A process whose own threads have all called pthread_exit must end. Where that
         * cannot be told, the thread leaves once it has nothing to do, and a slow path starts it
         * again. */
        if (mtp_os_coarse_time() - last_look >= LONGEST_SLEEP * 2) {
            last_look = mtp_os_coarse_time();
            if (mtp_os_is_last_thread(all_settled) && switch_state(RUNNING, ABSENT))
                return unused;
        }
    }
}

static bool create_thread(size_t stack_size)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (stack_size)
        pthread_attr_setstacksize(&attributes, stack_size);
    bool created = pthread_create(&thread, &attributes, run, NULL) == 0;
    pthread_attr_destroy(&attributes);
    return created;
}

static void start_thread(void)
{
    if (!switch_state(ABSENT, RUNNING))
        return;
    sigset_t all;
    sigset_t original;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &original);
    /* The program's thread-local variables come out of the stack, and may not fit a small one. */
    if (!create_thread(STACK_SIZE) && !create_thread(0))
        atomic_store(&thread_state, IMPOSSIBLE);
    pthread_sigmask(SIG_SETMASK, &original, NULL);
}

/* ---- The program's own calls ---- */

static void note_user(mtpool *pool)
{
    if (!load_relaxed(&decay_of(pool)->has_second_user) &&
        load_relaxed(&decay_of(pool)->first_user) != this_thread())
        store_relaxed(&decay_of(pool)->has_second_user, true);
}

static inline void tend(mtpool *pool, bool may_start_thread)
{
    note_user(pool);
    if (unlikely(load_relaxed(&thread_state) == ABSENT) && may_start_thread && wants_thread(pool))
        start_thread();
    if (!wants_thread(pool) || load_relaxed(&thread_state) != RUNNING)
        tick(pool, mtp_os_coarse_time(), true);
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
    /* The drop-in malloc's pool is made too early for that; its next slow path does it. */
    if (wants_thread(pool) && !pool->serves_libc) {
        atomic_fetch_add(&nudges, 1);
        mtp_os_wake_all(&nudges);
        start_thread();
    }
}

void mtp_decay_after_fork(void)
{
    store_relaxed(&thread_state, ABSENT);
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next(&cursor));) {
        store_relaxed(&decay_of(pool)->first_user, this_thread());
        store_relaxed(&decay_of(pool)->has_second_user, false);
        store_relaxed(&decay_of(pool)->background_passes, 0);
    }
}

void mtp_decay_stop(void)
{
    atomic_store(&thread_state, IMPOSSIBLE);
}
