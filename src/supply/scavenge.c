#include "supply/scavenge.h"

#include "base/tuning.h"
#include "supply/release.h"
#include "supply/state.h"

static bool is_mostly_free(mtpool *pool)
{
    return mtp_unused_bytes(pool) > load_relaxed(&pool->store.reserved) / 2;
}

size_t mtp_growth_between_scavenges(mtpool *pool)
{
    return max_size(load_relaxed(&pool->store.reserved) / MTP_SCAVENGE_DIVISOR,
                    MTP_LEAST_GROWTH_PER_SCAVENGE);
}

static bool is_time_to_scavenge(const struct mtp_request *request)
{
    mtpool *pool = request->pool;
    struct mtp_scavenging *scavenging = &mtp_supply_of(pool)->scavenging;
    size_t added = mtp_bytes_ever_added(pool);
    size_t growth = subtract_or_zero(added, load_relaxed(&scavenging->bytes_added));
    /* Asking a driver for memory costs far more than scavenging, but asking the kernel is cheap. */
    if (pool->is_host_memory && growth + request->shape.size < mtp_growth_between_scavenges(pool))
        return false;

    if (growth)
        store_relaxed(&scavenging->in_a_row, 0);
    if (add_relaxed(&scavenging->in_a_row, 1) >= MTP_MOST_SCAVENGES_IN_A_ROW)
        return false;
    store_relaxed(&scavenging->bytes_added, added);
    return true;
}

bool mtp_scavenge(const struct mtp_request *request)
{
    if (!is_time_to_scavenge(request))
        return false;
    mtp_collect_spare(request->source);
    if (is_mostly_free(request->pool))
        mtp_heap_gather(request->heap, &request->shape);
    return true;
}

/* Growing to end contention costs memory, so it is done only if the pool has little to spare. */
bool mtp_should_grow_first(const struct mtp_request *request)
{
    mtpool *pool = request->pool;
    return mtp_heap_home_should_grow(request->heap) && mtp_request_may_grow(request) &&
           mtp_option(pool, MTP_LIMIT) == MTP_NO_BOUND && !is_mostly_free(pool) &&
           mtp_unused_bytes(pool) / MTP_SPARE_REQUESTS < request->shape.size;
}
