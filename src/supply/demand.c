#include "supply/demand.h"

#include "base/tuning.h"
#include "supply/release.h"
#include "supply/state.h"

static struct mtp_demand *demand_of(mtpool *pool)
{
    return &mtp_supply_of(pool)->demand;
}

/* Returns the reserved bytes above the soft limit. */
static size_t excess(mtpool *pool)
{
    return subtract_or_zero(load_relaxed(&pool->store.reserved), mtp_option(pool, MTP_SOFT_LIMIT));
}

/* Returns the idle bytes. Above the soft limit it leaves out the blocks in caches, because each
 * cache is small then, and there may be thousands to add up. */
static size_t measure_idle(mtpool *pool)
{
    return excess(pool) ? mtp_unused_bytes(pool) + mtp_idle_bytes_in_slabs(pool)
                        : mtp_idle_bytes(pool, mtp_live_bytes(pool));
}

/* Above the soft limit, work whose cost grows with the pool is repeated only after a change of this
 * many bytes. */
static size_t large_change(mtpool *pool)
{
    return max_size(load_relaxed(&pool->store.reserved) / MTP_LARGE_CHANGE_DIVISOR,
                    MTP_FREED_BYTES_PER_CHECK);
}

/* ---- The allowance. The caller holds the lock. ---- */

static size_t allowance_of(const struct mtp_demand *demand)
{
    return MTP_ALLOWANCE_OVER_REFAULTS * subtract_or_zero(demand->refaults, demand->largest_drop);
}

/* When a period of decay has ended, lowers the allowance to what that period needed. If a whole
 * period has passed without a check, the history is dropped. */
static void age_allowance(struct mtp_demand *demand, unsigned periods)
{
    if (periods == demand->periods)
        return;
    if (periods - demand->periods > 1)
        demand->given_back = demand->largest_drop = demand->most_idle = 0;
    demand->refaults = min_size(
        demand->refaults, demand->largest_drop + demand->most_idle / MTP_ALLOWANCE_OVER_REFAULTS);
    demand->most_idle = 0;
    demand->periods = periods;
}

/* Updates the history behind the allowance. Memory that the pool has added since the last check
 * counts as refaulted, up to the amount that it gave back earlier. */
static void measure_demand(mtpool *pool, struct mtp_demand *demand, size_t idle)
{
    age_allowance(demand, load_relaxed(&mtp_supply_of(pool)->decay.periods));
    size_t added = mtp_bytes_ever_added(pool);
    size_t refaults = min_size(added - demand->ever_added, demand->given_back);
    demand->ever_added = added;
    demand->given_back -= refaults;
    demand->refaults += refaults;
    demand->largest_drop = max_size(demand->largest_drop, demand->given_back + idle);
    demand->most_idle = max_size(demand->most_idle, idle);
}

/* ---- Reclaiming. The caller holds the lock. ---- */

static void note_reclaim(mtpool *pool, struct mtp_demand *demand)
{
    demand->least_idle = measure_idle(pool);
    store_relaxed(&demand->unused_after_reclaim, mtp_unused_bytes(pool));
    store_relaxed(&demand->reserved_after_reclaim, load_relaxed(&pool->store.reserved));
}

/* Releases the excess over the soft limit. The excess comes from recent growth or frees, so the
 * work is in proportion to those. */
static void reclaim_excess(mtpool *pool)
{
    size_t budget = max_size(mtp_option(pool, MTP_SOFT_LIMIT) / MTP_SOFT_LIMIT_BUDGET_DIVISOR,
                             MTP_FREED_BYTES_PER_CHECK);
    store_relaxed(&pool->caches.soft_limit_budget, budget);
    mtp_reclaim(pool, (struct mtp_reclaim){.mode = MTP_RECLAIM_UNBOUNDED,
                                           .caches = MTP_ALL_CACHES,
                                           .may_wait_for_device = true,
                                           .wanted = excess(pool),
                                           .purges = true,
                                           .purge_threshold = large_change(pool)});
    if (!excess(pool))
        store_relaxed(&pool->caches.soft_limit_budget, 0);
    note_reclaim(pool, demand_of(pool));
}

/* Releases what is idle beyond the allowance. When blocks are freed in random order, a cache
 * ends up with a block from every slab, and so keeps all the slabs alive. So once little is
 * live, this also empties the thread's caches and *pauses* caching: no bin grows until an
 * allocation misses. */
static void reclaim_surplus(mtpool *pool, size_t live, size_t idle)
{
    struct mtp_demand *demand = demand_of(pool);
    bool pauses = idle > allowance_of(demand) + MTP_IDLE_OVER_LIVE_TO_PAUSE * live;
    if (pauses)
        store_relaxed(&pool->caches.is_paused, true);
    const struct mtp_reclaim reclaim = {.mode = MTP_RECLAIM_UNBOUNDED,
                                        .caches = pauses ? MTP_OWN_CACHES : MTP_ONLY_DEPOTS,
                                        .wanted = SIZE_MAX,
                                        .keep = allowance_of(demand)};
    demand->given_back += mtp_reclaim(pool, reclaim).bytes;
    note_reclaim(pool, demand);
}

/* ---- Frees ---- */

/* After most blocks have been freed in random order, one small free can empty a whole slab. The
 * count of freed bytes then understates how much could be released. */
static bool has_emptied_slabs(mtpool *pool)
{
    return load_relaxed(&pool->caches.is_paused) &&
           mtp_unused_bytes(pool) >
               load_relaxed(&demand_of(pool)->unused_after_reclaim) + MTP_FREED_BYTES_PER_CHECK;
}

/* In a steady churn the program reuses what it frees, and a reclaim would gain nothing. So a
 * reclaim is due only when the idle bytes have risen by `step` from their lowest point. */
static void reclaim_if_due(mtpool *pool, size_t just_freed)
{
    struct mtp_demand *demand = demand_of(pool);
    size_t idle = measure_idle(pool);
    size_t live = subtract_or_zero(load_relaxed(&pool->store.reserved), idle);
    measure_demand(pool, demand, idle);
    demand->least_idle = min_size(demand->least_idle, subtract_or_zero(idle, just_freed));
    size_t step =
        max_size(excess(pool) ? 0 : live / MTP_SURPLUS_DIVISOR, MTP_FREED_BYTES_PER_CHECK);
    if (idle - demand->least_idle < step && !has_emptied_slabs(pool))
        return;
    if (excess(pool)) {
        store_relaxed(&pool->caches.is_paused, true);
        reclaim_excess(pool);
    } else if (idle > allowance_of(demand) + MTP_FREED_BYTES_PER_CHECK) {
        reclaim_surplus(pool, live, idle);
    }
}

static bool frees_must_reclaim(mtpool *pool)
{
    return pool->serves_libc && mtp_decay_is_on(pool) &&
           mtp_option(pool, MTP_BACKGROUND) != MTP_OFF && !mtp_decay_is_in_background(pool);
}

void mtp_demand_after_free(mtpool *pool, size_t bytes, bool may_release)
{
    struct mtp_demand *demand = demand_of(pool);
    if (!excess(pool) && !frees_must_reclaim(pool))
        return;
    size_t freed = load_relaxed(&demand->freed_since_check) + bytes;
    bool is_due = may_release && (freed >= MTP_FREED_BYTES_PER_CHECK || has_emptied_slabs(pool)) &&
                  mtp_try_lock(&demand->lock);
    store_relaxed(&demand->freed_since_check, is_due ? 0 : freed);
    if (is_due) {
        reclaim_if_due(pool, bytes);
        mtp_unlock(&demand->lock);
    }
}

/* ---- Allocations ---- */

void mtp_demand_apply_soft_limit(mtpool *pool)
{
    struct mtp_demand *demand = demand_of(pool);
    if (!excess(pool)) {
        store_relaxed(&pool->caches.soft_limit_budget, 0);
    } else if (mtp_try_lock(&demand->lock)) {
        store_relaxed(&demand->freed_since_check, 0);
        reclaim_excess(pool);
        mtp_unlock(&demand->lock);
    }
}

void mtp_demand_after_alloc(mtpool *pool)
{
    struct mtp_demand *demand = demand_of(pool);
    if (!mtp_maintenance_may_release(pool))
        return;
    size_t reserved = load_relaxed(&pool->store.reserved);
    size_t growth = subtract_or_zero(reserved, load_relaxed(&demand->reserved_after_reclaim));
    bool is_above = excess(pool) != 0;
    bool was_above = load_relaxed(&pool->caches.soft_limit_budget) != 0;
    bool has_changed = load_relaxed(&demand->freed_since_check) >= MTP_FREED_BYTES_PER_CHECK ||
                       growth > large_change(pool);
    if (is_above != was_above || (is_above && has_changed))
        mtp_demand_apply_soft_limit(pool);
}

/* Whether growth has made the pool release several times its own size within this period of decay.
 * The program then evidently churns through its holes, and needs more of them than it has been
 * left. Threads may race here, which can only lose a count. */
static bool churns_through_its_holes(mtpool *pool, size_t taken)
{
    struct mtp_demand *demand = demand_of(pool);
    unsigned period = load_relaxed(&mtp_supply_of(pool)->decay.periods);
    if (atomic_exchange(&demand->period_of_growth, period) != period)
        store_relaxed(&demand->released_for_growth, 0);
    return load_relaxed(&demand->released_for_growth) / MTP_TURNOVERS_TO_KEEP_HOLES > taken;
}

/* Holes in the request's own heap may serve the next request, so that heap keeps enough of them for
 * a churn of large blocks to run without faults. The other heap keeps fewer, since its holes cannot
 * serve such requests. */
void mtp_demand_before_growth(const struct mtp_request *request)
{
    mtpool *pool = request->pool;
    if (!pool->is_host_memory || !pool->is_virtual || !mtp_request_may_grow(request) ||
        load_relaxed(&pool->keeps_pages))
        return;
    size_t taken = mtp_domain_taken_bytes(&pool->domain);
    if (churns_through_its_holes(pool, taken))
        return;
    size_t share = taken / MTP_SURPLUS_DIVISOR;
    /* Release at most twice what the pool may grow by before this runs again. */
    size_t most = 2 * max_size(request->shape.size, mtp_growth_between_scavenges(pool));
    MTP_FOR_EACH_HEAP (heap, &pool->domain) {
        size_t kept = heap == request->heap ? MTP_HOLES_FOR_CHURN : MTP_HOLES_OF_ANOTHER_HEAP;
        size_t surplus = subtract_or_zero(mtp_heap_free_bytes(heap), max_size(share, kept));
        const struct mtp_reclaim reclaim = {
            .mode = MTP_RECLAIM_UNBOUNDED, .wanted = min_size(surplus, most), .heap = heap};
        if (surplus)
            add_relaxed(&demand_of(pool)->released_for_growth, mtp_reclaim(pool, reclaim).bytes);
    }
}
