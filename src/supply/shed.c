#include "supply/shed.h"

#include "base/tuning.h"
#include "supply/release.h"
#include "supply/state.h"

enum {
    LOOKS_A_STEP = 4
};

static size_t live_bytes(mtpool *pool)
{
    return subtract_or_zero(mtp_domain_taken_bytes(&pool->domain),
                            mtp_slabs_idle_bytes(&pool->domain.slabs) +
                                mtp_lane_small_bytes(&pool->lanes.plain) +
                                mtp_caches_bytes(&pool->caches, NULL));
}

/* At the end of a fall in no order, each small free may empty a whole slab. */
static bool has_emptied_slabs(mtpool *pool, struct mtp_shedding *state)
{
    return load_relaxed(&pool->caches.is_paused) &&
           mtp_unused_bytes(pool) > load_relaxed(&state->unused) + MTP_LEAST_SHEDDING_STEP;
}

static size_t step_at(size_t live)
{
    return max_size(live / MTP_SHEDDING_DIVISOR, MTP_LEAST_SHEDDING_STEP);
}

/* A rise that sets a new record is growth, as of a buffer that keeps doubling. */
static size_t bytes_taken_back(const struct mtp_shedding *state)
{
    return state->rose_soon && state->peak <= state->record + state->record / 2
               ? subtract_or_zero(min_size(state->peak, state->top), state->bottom)
               : 0;
}

static size_t allowed_drop(struct mtp_shedding *state, size_t live)
{
    if (state->is_falling)
        return step_at(live);
    if (state->returns >= MTP_RETURNS_FOR_AN_ALLOWANCE)
        state->allowance =
            max_size(state->allowance, MTP_ALLOWANCE_OVER_RETURN * bytes_taken_back(state));
    return step_at(live) + min_size(state->allowance, max_size(MTP_ALLOWANCE_OVER_LIVE * live,
                                                               MTP_LARGEST_IDLE_ALLOWANCE));
}

static void shed(mtpool *pool, struct mtp_shedding *state, size_t live)
{
    if (!state->is_falling) {
        state->returns += bytes_taken_back(state) != 0;
        state->top = state->peak;
        state->record = max_size(state->record, state->top);
        state->is_falling = true;
    }
    /* Blocks that are freed in no order leave a cache holding one of every slab. So near the end of
     * a fall it stays empty, until the program allocates again. */
    if (live <= state->top / MTP_FALL_DIVISOR_TO_PAUSE ||
        live <= mtp_slabs_idle_bytes(&pool->domain.slabs) / MTP_IDLE_DIVISOR_TO_PAUSE) {
        store_relaxed(&pool->caches.is_paused, true);
        mtp_caches_reclaim(&pool->caches, NULL, MTP_OWN_CACHES, MTP_AT_ONCE);
    }
    mtp_flush_depots(pool);
    /* This may be only a deep trough of the churn. If it is not, what is kept falls with the rest.
     */
    size_t kept = min_size(state->allowance, MTP_ALLOWANCE_OVER_LIVE * live);
    size_t wanted = subtract_or_zero(mtp_unused_bytes(pool), kept);
    mtp_release(pool, (struct mtp_release){.choice = MTP_UNUSED_ANY, .wanted = wanted});
    state->peak = state->bottom = live_bytes(pool);
    store_relaxed(&state->unused, mtp_unused_bytes(pool));
}

static void look(mtpool *pool, struct mtp_shedding *state, size_t just_freed)
{
    uint64_t now = mtp_os_coarse_time();
    bool was_idle = now - state->looked_at > mtp_option(pool, MTP_DECAY);
    state->looked_at = now;
    if (was_idle) {
        state->allowance = state->returns = 0;
        state->rose_soon = false;
    }
    size_t live = live_bytes(pool);
    state->peak = max_size(state->peak, live + just_freed);
    if (state->is_falling && state->peak > state->bottom + MTP_LEAST_SHEDDING_STEP) {
        state->is_falling = false;
        state->rose_soon = !was_idle;
        mtp_shed_resume_caching(pool);
    }
    if (state->peak - live > allowed_drop(state, live) || has_emptied_slabs(pool, state))
        shed(pool, state, live);
    store_relaxed(&state->freed_a_look, step_at(live) / LOOKS_A_STEP);
}

void mtp_shed(mtpool *pool, size_t bytes)
{
    struct mtp_shedding *state = &mtp_supply_of(pool)->shedding;
    if (!mtp_decay_is_on(pool) || mtp_option(pool, MTP_BACKGROUND) == MTP_OFF ||
        mtp_decay_is_in_background(pool))
        return;
    size_t freed = load_relaxed(&state->freed) + bytes;
    bool is_due = (freed >= load_relaxed(&state->freed_a_look) || has_emptied_slabs(pool, state)) &&
                  mtp_try_lock(&state->lock);
    store_relaxed(&state->freed, is_due ? 0 : freed);
    if (is_due) {
        look(pool, state, bytes);
        mtp_unlock(&state->lock);
    }
}
