#include "supply/trim.h"

#include "pool/census.h"
#include "supply/release.h"

static mtpool_status trim(struct mtp_watch *watch, size_t keep, bool waits_for_device)
{
    mtpool *pool = watch->pool;
    mtpool_status status = mtp_reclaim_for_release(watch, waits_for_device);
    if (status != MTPOOL_OK)
        return status;
    mtp_grace_await(&pool->store.transits, watch->deadline); /* such as a release by decay */
    mtp_domain_gather(&pool->domain);

    struct mtp_release release = {.choice = MTP_UNUSED_ANY, .wanted = SIZE_MAX, .watch = watch};
    if (keep) {
        mtpool_stats stats = mtp_take_census(pool);
        release.wanted = subtract_or_zero(subtract_or_zero(stats.reserved, stats.allocated), keep);
    }
    return mtp_release(pool, release);
}

mtpool_status mtp_trim(mtpool *pool, size_t keep, bool waits_for_device, mtp_deadline deadline)
{
    struct mtp_watch watch = mtp_watch_traffic(pool, deadline);
    mtpool_status status = trim(&watch, keep, waits_for_device);
    mtp_unwatch_traffic(&watch);
    return status;
}
