#include "supply/tidy.h"

#include "base/tuning.h"
#include "supply/release.h"
#include "supply/state.h"

static bool is_mostly_free(mtpool *pool)
{
    return mtp_unused_bytes(pool) > load_relaxed(&pool->store.reserved) / 2;
}

static bool is_time_to_tidy(const struct mtp_request *request)
{
    mtpool *pool = request->pool;
    struct mtp_tidying *tidying = &mtp_supply_of(pool)->tidying;
    size_t added = mtp_bytes_ever_added(pool);
    size_t growth = subtract_or_zero(added, load_relaxed(&tidying->bytes_added));
    size_t interval = max_size(load_relaxed(&pool->store.reserved) / MTP_TIDYING_DIVISOR,
                               MTP_LEAST_GROWTH_A_TIDYING);
    /* Asking a driver for memory costs far more than tidying does, but the kernel is cheap. */
    if (pool->is_host_memory && growth + request->shape.size < interval)
        return false;

    if (growth)
        store_relaxed(&tidying->in_a_row, 0);
    if (add_relaxed(&tidying->in_a_row, 1) >= MTP_MOST_TIDYINGS_IN_A_ROW)
        return false;
    store_relaxed(&tidying->bytes_added, added);
    return true;
}

bool mtp_tidy(const struct mtp_request *request)
{
    if (!is_time_to_tidy(request))
        return false;
    mtp_reclaim_spare(request->source);
    if (is_mostly_free(request->pool))
        mtp_heap_gather(request->heap, &request->shape);
    return true;
}

void mtp_shift_between_heaps(const struct mtp_request *request)
{
    mtpool *pool = request->pool;
    size_t reserved = load_relaxed(&pool->store.reserved);
    if (!mtp_domain_has_slabs_apart(&pool->domain) || !mtp_request_may_grow(request) ||
        load_relaxed(&pool->keeps_pages) ||
        mtp_unused_bytes(pool) <=
            max_size(reserved / MTP_UNUSED_DIVISOR_TO_SHIFT, MTP_LEAST_UNUSED_TO_SHIFT))
        return;
    struct mtp_heap *slab_heap = pool->domain.slabs.heap;
    /* Twice what the pool may grow by before the next tidying. */
    size_t wanted = max_size(request->shape.size, 2 * (reserved / MTP_TIDYING_DIVISOR));
    mtp_release(pool, (struct mtp_release){.choice = MTP_UNUSED_ANY,
                                           .wanted = wanted,
                                           .heap = request->heap == slab_heap ? mtp_pool_heap(pool)
                                                                              : slab_heap});
}

/* Growing to end contention costs memory, so only if little is free beside the request. */
bool mtp_would_rather_grow(const struct mtp_request *request)
{
    mtpool *pool = request->pool;
    return mtp_heap_home_is_short(request->heap) && mtp_request_may_grow(request) &&
           mtp_option(pool, MTP_LIMIT) == MTP_NO_BOUND && !is_mostly_free(pool) &&
           mtp_unused_bytes(pool) / MTP_SPARE_REQUESTS < request->shape.size;
}
