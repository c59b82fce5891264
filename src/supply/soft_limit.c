#include "supply/soft_limit.h"

#include "base/tuning.h"
#include "supply/purge.h"
#include "supply/release.h"
#include "supply/state.h"

static size_t excess(mtpool *pool)
{
    return subtract_or_zero(load_relaxed(&pool->store.reserved), mtp_option(pool, MTP_SOFT_LIMIT));
}

static size_t large_change(mtpool *pool)
{
    return max_size(load_relaxed(&pool->store.reserved) / MTP_SOFT_LIMIT_DIVISOR,
                    MTP_SOFT_LIMIT_SLACK);
}

/* Free, and in no thread's cache. */
static size_t spare_bytes(mtpool *pool)
{
    return mtp_unused_bytes(pool) + mtp_slabs_idle_bytes(&pool->domain.slabs) +
           mtp_lane_small_bytes(&pool->lanes.plain);
}

/* A purge walks every slab that has a free block. */
static void purge_if_due(mtpool *pool, struct mtp_relief *state)
{
    size_t idle = mtp_slabs_idle_bytes(&pool->domain.slabs);
    bool is_due = idle > state->idle_in_slabs + large_change(pool);
    if (is_due)
        mtp_purge(pool);
    if (is_due || idle < state->idle_in_slabs)
        state->idle_in_slabs = idle;
}

/* Waits for no thread. */
static void relieve(mtpool *pool)
{
    struct mtp_relief *state = &mtp_supply_of(pool)->relief;
    if (!mtp_try_lock(&state->lock))
        return;
    store_relaxed(&state->freed, 0);
    store_relaxed(&pool->caches.pressed_budget,
                  max_size(mtp_option(pool, MTP_SOFT_LIMIT) / MTP_PRESSED_BUDGET_DIVISOR,
                           MTP_SOFT_LIMIT_SLACK));
    mtp_caches_reclaim(&pool->caches, NULL, MTP_ALL_CACHES, MTP_AT_ONCE);
    if (pool->has_device)
        mtp_lanes_advance(&pool->lanes, MTP_CLOSE_AND_COLLECT, MTP_AT_ONCE);
    mtp_flush_depots(pool);
    mtp_release(pool, (struct mtp_release){.choice = MTP_UNUSED_ANY, .wanted = excess(pool)});
    if (excess(pool))
        purge_if_due(pool, state);
    else
        store_relaxed(&pool->caches.pressed_budget, 0);
    store_relaxed(&state->reserved, load_relaxed(&pool->store.reserved));
    store_relaxed(&state->unused, mtp_unused_bytes(pool));
    store_relaxed(&state->spare, spare_bytes(pool));
    mtp_unlock(&state->lock);
}

void mtp_soft_limit_after_change(mtpool *pool)
{
    if (excess(pool))
        relieve(pool);
    else
        store_relaxed(&pool->caches.pressed_budget, 0);
}

void mtp_soft_limit_after_alloc(mtpool *pool)
{
    struct mtp_relief *state = &mtp_supply_of(pool)->relief;
    if (mtp_release_waits_for_device(pool) && mtp_option(pool, MTP_OOM_WAIT) < MTP_WAIT_DEVICE)
        return;
    bool is_above = excess(pool) != 0;
    bool is_pressed = load_relaxed(&pool->caches.pressed_budget) != 0;
    if (is_above != is_pressed ||
        (is_above && (load_relaxed(&state->freed) >= MTP_SOFT_LIMIT_SLACK ||
                      load_relaxed(&pool->store.reserved) >
                          load_relaxed(&state->reserved) + large_change(pool))))
        mtp_soft_limit_after_change(pool);
}

/* In a steady churn the program takes back what it frees, and a relief would gain nothing. */
static bool has_piled_up(mtpool *pool, struct mtp_relief *state)
{
    size_t spare = spare_bytes(pool);
    size_t least = min_size(spare, load_relaxed(&state->spare));
    store_relaxed(&state->spare, least);
    store_relaxed(&state->freed, 0);
    return spare - least >= MTP_SOFT_LIMIT_SLACK;
}

void mtp_soft_limit_after_free(mtpool *pool, size_t bytes, bool may_release)
{
    struct mtp_relief *state = &mtp_supply_of(pool)->relief;
    if (!bytes || !excess(pool))
        return;
    bool is_time_to_look = add_relaxed(&state->freed, bytes) + bytes >= MTP_SOFT_LIMIT_SLACK;
    /* When blocks are freed in no order, each of the last ones may empty a whole slab. */
    if (!may_release ||
        !(bytes >= MTP_SOFT_LIMIT_SLACK || (is_time_to_look && has_piled_up(pool, state)) ||
          mtp_unused_bytes(pool) >= load_relaxed(&state->unused) + MTP_SOFT_LIMIT_SLACK))
        return;
    /* A cached block would keep its slab, so bins stay empty until the program allocates again. */
    store_relaxed(&pool->caches.is_paused, true);
    relieve(pool);
}
