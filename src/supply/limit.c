#include "supply/limit.h"

#include "base/tuning.h"
#include "chunk/charge.h"
#include "pool/stats.h"
#include "supply/drain.h"
#include "supply/reclaim.h"

static bool fits(struct mtp_store *store, size_t limit)
{
    return atomic_load(&store->charged) <= limit; /* pairs with mtp_store_charge() */
}

static mtpool_status refuse_limit(mtpool *pool, size_t limit)
{
    mtpool_stats stats = mtp_gather_stats(pool);
    return mtp_note_cause(MTPOOL_LIMIT_EXCEEDED,
                          "the limit cannot be %zu bytes: even after a trim the pool holds %zu, "
                          "for %zu in live blocks",
                          limit, stats.reserved, stats.allocated);
}

/* Whether the count of frees has moved on from `frees`. This waits a while for that, because
 * threads that are preempted or throttled would otherwise look idle. */
static bool has_frees_since(struct mtp_store *store, uint64_t frees)
{
    mtp_deadline quiet = mtp_deadline_in(MTP_LONG_IDLE);
    for (unsigned round = 0; frees == atomic_load(&store->changes.frees);)
        if (!mtp_back_off_until(&round, quiet))
            return false;
    return true;
}

/* The ceiling has already been lowered, so the pool cannot regain what it releases. Trimming is
 * enough for a pool that comes to rest. If threads are still freeing after two trims, the chunks
 * that they keep in use are drained. */
static mtpool_status shrink_to(mtpool *pool, size_t limit)
{
    struct mtp_store *store = &pool->store;
    struct mtp_drain drain = {.deadline = MTP_NEVER};
    while (!fits(store, limit)) {
        uint64_t frees = atomic_load(&store->changes.frees);
        struct mtp_first_failure failure = {0};
        mtp_keep_first_failure(&failure, mtp_trim(pool, 0, true, MTP_NEVER));
        if (fits(store, limit))
            break;
        /* Most failures of a trim do not end the loop, since other chunks may still be released
         * after the back end has refused one. */
        if (failure.status == MTPOOL_NOT_READY || !mtp_live_bytes_fit(pool, limit) ||
            !has_frees_since(store, frees) || mtp_deadline_has_passed(drain.deadline))
            return failure.status ? mtp_recall_failure(&failure) : refuse_limit(pool, limit);
        if (drain.pool)
            mtp_drain_next_window(&drain);
        else
            drain = mtp_drain_begin(pool, limit);
    }
    return MTPOOL_OK;
}

/* Under load, the pool would grow again between a trim and the change of the limit. So the ceiling,
 * which bounds growth, is lowered first. A request that the ceiling refuses waits for the
 * outcome. */
mtpool_status mtp_set_limit(mtpool *pool, size_t limit)
{
    struct mtp_store *store = &pool->store;
    if (!fits(store, limit) && !mtp_live_bytes_fit(pool, limit)) {
        /* The count of live bytes is more accurate with empty caches. Check it again before
         * lowering the ceiling, so that a hopeless change holds up no request. */
        mtpool_status trimmed = mtp_trim(pool, 0, true, MTP_NEVER);
        if (!mtp_live_bytes_fit(pool, limit))
            return trimmed == MTPOOL_DRIVER_ERROR ? trimmed : refuse_limit(pool, limit);
    }
    struct mtp_watch watch = mtp_watch_changes(pool, MTP_NEVER);
    atomic_store(&store->is_changing_limit, true);
    mtp_store_set_ceiling(store, limit);
    mtpool_status status = shrink_to(pool, limit);
    if (status == MTPOOL_OK)
        atomic_store(&store->limit, limit);
    mtp_store_set_ceiling(store, SIZE_MAX);
    atomic_store(&store->is_changing_limit, false);
    mtp_unwatch_changes(&watch);
    return status;
}
