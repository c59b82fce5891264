#include "supply/reclaim.h"

#include "base/assert.h"
#include "base/tuning.h"
#include "chunk/in_flight.h"
#include "pool/stats.h"
#include "slab/purge.h"
#include "supply/pages.h"
#include "supply/release.h"
#include "supply/state.h"

size_t mtp_live_bytes(mtpool *pool)
{
    return subtract_or_zero(mtp_domain_taken_bytes(&pool->domain) + load_relaxed(&pool->store.lent),
                            mtp_slabs_idle_bytes(&pool->domain.slabs) +
                                mtp_queue_small_bytes(&pool->queues.plain) +
                                mtp_caches_bytes(&pool->caches, NULL));
}

size_t mtp_idle_bytes(mtpool *pool, size_t live_bytes)
{
    return subtract_or_zero(load_relaxed(&pool->store.reserved), live_bytes);
}

size_t mtp_idle_bytes_in_slabs(mtpool *pool)
{
    return subtract_or_zero(mtp_slabs_idle_bytes(&pool->domain.slabs),
                            load_relaxed(&pool->store.purged));
}

/* ---- Collecting ---- */

static void collect(mtpool *pool, const struct mtp_reclaim *reclaim, struct mtp_reclaimed *result)
{
    if (reclaim->mode != MTP_RECLAIM_THOROUGH)
        result->more_may_come = mtp_collect_without_waiting(pool, reclaim->caches);
    else if ((result->status =
                  mtp_collect_and_wait(reclaim->watch, reclaim->may_wait_for_device)) == MTPOOL_OK)
        /* Wait for the threads in flight, which may be in the middle of a release of their own. */
        mtp_grace_await(&pool->store.threads_in_flight, reclaim->watch->deadline);
    /* A slab that has been freed keeps its descriptor until a sweep takes it off its list. */
    if (reclaim->mode == MTP_RECLAIM_THOROUGH ||
        (reclaim->caches == MTP_IDLE_CACHES && reclaim->wanted))
        mtp_sweep_slabs(pool, reclaim->mode == MTP_RECLAIM_BOUNDED ? MTP_SLABS_PER_BOUNDED_RECLAIM
                                                                   : SIZE_MAX);
}

/* ---- Releasing ---- */

/* A graph may replay on a private pool's free memory, so only a thorough reclaim, which the program
 * asks for with a trim, may release that. */
static bool may_release(const mtpool *pool, const struct mtp_reclaim *reclaim)
{
    return reclaim->mode == MTP_RECLAIM_THOROUGH ||
           (!pool->store.is_private &&
            (reclaim->may_wait_for_device || !mtp_release_waits_for_device(pool)));
}

static MTP_NOINLINE size_t bytes_due(mtpool *pool, const struct mtp_reclaim *reclaim)
{
    if (!reclaim->keep)
        return reclaim->wanted;
    size_t live = reclaim->mode == MTP_RECLAIM_THOROUGH ? mtp_gather_stats(pool).allocated
                                                        : mtp_live_bytes(pool);
    return min_size(reclaim->wanted, subtract_or_zero(mtp_idle_bytes(pool, live), reclaim->keep));
}

/* A bounded reclaim releases a large amount in parts, one for each call. On a device every part
 * would cost a synchronize, so there the work is not divided. */
static void release(mtpool *pool, const struct mtp_reclaim *reclaim, size_t due,
                    struct mtp_reclaimed *result)
{
    bool is_bounded = reclaim->mode == MTP_RECLAIM_BOUNDED && !mtp_release_waits_for_device(pool) &&
                      min_size(due, mtp_unused_bytes(pool)) > MTP_BYTES_PER_BOUNDED_RECLAIM;
    struct mtp_release release = {
        .choice = reclaim->only_stale ? MTP_UNUSED_STALE : MTP_UNUSED_ANY,
        /* Marking waits for the last part, or the next part would take what was only just
         * marked. */
        .marks = !is_bounded,
        .wanted = is_bounded ? MTP_BYTES_PER_BOUNDED_RECLAIM : due,
        .heap = reclaim->heap,
        .watch = reclaim->watch,
        .ignores_old_refusals = reclaim->ignores_old_refusals,
        .found = &result->bytes,
    };
    result->status = mtp_release(pool, release);
    if (is_bounded && result->bytes >= MTP_BYTES_PER_BOUNDED_RECLAIM) {
        result->unfinished = MTP_RELEASING;
    } else if (is_bounded && reclaim->only_stale) {
        release.marks = true;
        release.found = NULL;
        mtp_release(pool, release);
    }
}

/* ---- Purging ---- */

struct purge {
    mtpool *pool;
    bool only_stale;
    size_t due;
    size_t bytes;
};

static void purge_slab(void *context, struct mtp_span *span)
{
    struct purge *purge = context;
    if (purge->bytes < purge->due)
        purge->bytes +=
            mtp_slab_purge(&purge->pool->domain.slabs, span, purge->only_stale, mtp_pages_discard);
}

/* Purges a batch of slabs, starting at descriptor number `first`. Returns the number at which to
 * continue, or 0 at the end. Requests that have run out wait while this thread is in flight, so
 * batches are small. */
static size_t purge_some(struct purge *purge, struct mtp_heap *heap, size_t first)
{
    const struct mtp_range numbers = {first, first + MTP_SLABS_PER_BOUNDED_RECLAIM};
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(heap->store, &in_flight);
    size_t count = mtp_descriptors_visit(&heap->descriptors, numbers, purge_slab, purge);
    mtp_in_flight_end(&in_flight);
    return numbers.end < count ? numbers.end : 0;
}

static MTP_NOINLINE void purge(mtpool *pool, const struct mtp_reclaim *reclaim, size_t due,
                               struct mtp_reclaimed *result)
{
    struct mtp_purging *state = &mtp_supply_of(pool)->purging;
    _Atomic size_t *cursors = state->cursors;
    size_t idle = mtp_idle_bytes_in_slabs(pool);
    size_t least_idle = min_size(idle, load_relaxed(&state->least_idle));
    store_relaxed(&state->least_idle, least_idle);
    if (idle - least_idle < reclaim->purge_threshold)
        return;

    struct purge purge = {pool, reclaim->only_stale, due, 0};
    bool is_under_way = load_relaxed(&cursors[0]) || load_relaxed(&cursors[1]);
    MTP_FOR_EACH_HEAP (heap, &pool->domain) {
        size_t next = load_relaxed(&cursors[heap->number]);
        if (reclaim->mode != MTP_RECLAIM_BOUNDED) {
            for (next = 0; (next = purge_some(&purge, heap, next)) && purge.bytes < due;)
                continue;
        } else if (next || !is_under_way) {
            store_relaxed(&cursors[heap->number], next = purge_some(&purge, heap, next));
            result->unfinished = next ? MTP_PURGING : result->unfinished;
        }
    }
    if (!result->unfinished && !reclaim->only_stale && purge.bytes < due)
        store_relaxed(&state->least_idle, mtp_idle_bytes_in_slabs(pool));
    result->bytes += purge.bytes;
}

/* ---- All three stages ----
 *
 * The deepest calls of an allocation pass through here, perhaps on a fiber's small stack. That is
 * why the helpers with large frames are not inlined. */

struct mtp_reclaimed mtp_reclaim(mtpool *pool, struct mtp_reclaim reclaim)
{
    MTP_ASSERT(!reclaim.resumes || reclaim.mode == MTP_RECLAIM_BOUNDED);
    MTP_ASSERT(reclaim.mode != MTP_RECLAIM_THOROUGH ||
               (reclaim.watch && reclaim.watch->pool == pool));
    struct mtp_reclaimed result = {0};
    if (reclaim.caches != MTP_NO_CACHES)
        collect(pool, &reclaim, &result);
    if (result.status != MTPOOL_OK || !reclaim.wanted || !may_release(pool, &reclaim))
        return result;
    if (reclaim.mode == MTP_RECLAIM_THOROUGH)
        mtp_domain_gather(&pool->domain);
    size_t due = bytes_due(pool, &reclaim);
    if (reclaim.resumes != MTP_PURGING)
        release(pool, &reclaim, due, &result);
    if (reclaim.purges && pool->is_host_memory && pool->is_virtual && result.bytes < due &&
        !result.unfinished)
        purge(pool, &reclaim, due - result.bytes, &result);
    return result;
}

mtpool_status mtp_trim(mtpool *pool, size_t keep, bool may_wait_for_device, mtp_deadline deadline)
{
    struct mtp_watch watch = mtp_watch_changes(pool, deadline);
    struct mtp_reclaimed result =
        mtp_reclaim(pool, (struct mtp_reclaim){.mode = MTP_RECLAIM_THOROUGH,
                                               .caches = MTP_ALL_CACHES,
                                               .watch = &watch,
                                               .may_wait_for_device = may_wait_for_device,
                                               .wanted = SIZE_MAX,
                                               .keep = keep,
                                               .purges = true});
    mtp_unwatch_changes(&watch);
    return result.status;
}
