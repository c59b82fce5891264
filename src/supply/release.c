#include "supply/release.h"

#include "pool/census.h"
#include "supply/huge_pages.h"

/* A lull is a time with no free. It begins when every cache is closed, so that all calls take a
 * slow path, and the first of those ends it. Its number is unique, with the stage in the low bits.
 */
enum lull_stage {
    CLOSING_CACHES,
    QUIET,
    SYNCHRONIZED,
    LULL_STAGES = 4
};

static uint64_t begin_lull(mtpool *pool)
{
    static _Atomic uint64_t lulls;
    uint64_t lull = (add_relaxed(&lulls, 1) + 1) * LULL_STAGES + CLOSING_CACHES;
    atomic_store(&pool->lull, lull);
    return lull;
}

mtpool_status mtp_wait_for_device(mtpool *pool)
{
    uint64_t lull = atomic_load(&pool->lull);
    mtpool_status status = mtp_lanes_wait_for_device(&pool->lanes, true);
    /* A block of an ended graph waits for its streams, and only then for the device. */
    if (status == MTPOOL_OK && atomic_load(&pool->lanes.deferred.claims.unfenced))
        status = mtp_lanes_wait_for_device(&pool->lanes, true);
    if (status == MTPOOL_OK && lull % LULL_STAGES == QUIET)
        compare_swap(&pool->lull, &lull, lull + 1);
    return status;
}

struct mtp_reclaimed mtp_reclaim(mtpool *pool, enum mtp_victims victims)
{
    bool wait = victims == MTP_ALL_CACHES;
    struct mtp_reclaimed reclaimed = {0};
    /* Blocks in our hands are in transit too: a request that is about to fail waits for them. */
    mtp_gate_enter(&pool->store.transit);
    uint64_t lull = wait ? begin_lull(pool) : 0;
    reclaimed.caches = mtp_caches_reclaim(&pool->caches, NULL, victims);
    if (lull && !reclaimed.caches.incomplete)
        compare_swap(&pool->lull, &lull, lull + 1);
    if (pool->has_device)
        reclaimed.poll = mtp_lanes_advance(&pool->lanes, MTP_CLOSE_AND_COLLECT, wait);
    reclaimed.caches.bytes += mtp_depot_flush(&pool->lanes.plain.depot, &pool->slabs);
    mtp_gate_leave(&pool->store.transit);
    return reclaimed;
}

void mtp_flush_depot(mtpool *pool)
{
    mtp_gate_enter(&pool->store.transit);
    mtp_depot_flush(&pool->lanes.plain.depot, &pool->slabs);
    mtp_gate_leave(&pool->store.transit);
}

void mtp_reclaim_for(mtpool_stream *lane)
{
    mtpool *pool = mtp_pool_of(lane);
    mtp_gate_enter(&pool->store.transit);
    if (mtp_caches_reclaim(&pool->caches, NULL, MTP_SPARE_BLOCKS).bytes && pool->has_device)
        mtp_lanes_advance_for(lane);
    mtp_depot_flush(&pool->lanes.plain.depot, &pool->slabs);
    mtp_gate_leave(&pool->store.transit);
}

/* ---- Releasing ---- */

struct batch {
    struct mtp_heap *heaps;
    size_t heap_count;
    struct mtp_unused unused[countof(((mtpool *)NULL)->heaps)];
};

static bool take_batch(struct batch *batch, enum mtp_unused_choice choice, size_t wanted, bool wait)
{
    bool found = false;
    for (size_t i = 0; i < batch->heap_count; i++) {
        struct mtp_unused *unused = &batch->unused[i];
        unused->wanted = wanted;
        mtp_heap_take_unused(&batch->heaps[i], choice, wait, unused);
        wanted = unused->wanted;
        found |= unused->segments || unused->spans;
    }
    return found;
}

/* Pages that the back end fails to take stay in the pool as free memory. */
static mtpool_status give_back(mtpool *pool, struct mtp_heap *heap, struct mtp_unused *unused)
{
    mtpool_status result = MTPOOL_OK;
    for (struct mtp_chunk *chunk; (chunk = mtp_unused_pop_chunk(heap, unused));) {
        if (chunk->use == MTP_CHUNK_DIRECT)
            sub_relaxed(&pool->direct_chunks, 1);
        mtpool_status status = mtp_store_release(&pool->store, chunk);
        if (status != MTPOOL_OK)
            result = status;
    }
    for (struct mtp_link *link = unused->spans; link; link = link->next) {
        struct mtp_span *span = container_of(link, struct mtp_span, link);
        mtpool_status status =
            mtp_store_decommit(&pool->store, mtp_span_chunk(span), mtp_span_range(span));
        if (status != MTPOOL_OK)
            result = status;
        mtp_huge_pages_after_decommit(mtp_span_chunk(span));
    }
    /* The calls that went well since have wiped the cause. */
    return result == MTPOOL_OK ? result : mtp_store_check("free or decommit", result);
}

static mtpool_status release_batch(mtpool *pool, struct batch *batch, bool wait)
{
    bool synchronizes = pool->store.backend.synchronize != NULL;
    /* Drivers may synchronize as they free, so the gate is kept until the end. */
    if (synchronizes && !mtp_gate_try_enter(&mtp_capture_gate))
        return mtp_refuse_during_capture();
    mtpool_status result = MTPOOL_OK;
    if (synchronizes && atomic_load(&pool->lull) % LULL_STAGES != SYNCHRONIZED)
        result = mtp_lanes_wait_for_device(&pool->lanes, wait);
    for (size_t i = 0; i < batch->heap_count && result == MTPOOL_OK; i++)
        result = give_back(pool, &batch->heaps[i], &batch->unused[i]);
    if (synchronizes)
        mtp_gate_leave(&mtp_capture_gate);
    return result;
}

static mtpool_status release(mtpool *pool, struct batch *batch, enum mtp_unused_choice choice,
                             size_t wanted, bool wait)
{
    mtp_gate_enter(&pool->store.transit);
    mtpool_status status =
        take_batch(batch, choice, wanted, wait) ? release_batch(pool, batch, wait) : MTPOOL_OK;
    for (size_t i = 0; i < batch->heap_count; i++)
        mtp_heap_restore_unused(&batch->heaps[i], &batch->unused[i]);
    mtp_gate_leave(&pool->store.transit);
    return status;
}

mtpool_status mtp_release_unused(mtpool *pool, enum mtp_unused_choice choice, size_t wanted,
                                 bool wait_for_threads)
{
    struct batch batch = {.heaps = pool->heaps, .heap_count = pool->heap_count};
    return release(pool, &batch, choice, wanted, wait_for_threads);
}

void mtp_release_from_heap(mtpool *pool, struct mtp_heap *heap, size_t wanted)
{
    release(pool, &(struct batch){.heaps = heap, .heap_count = 1}, MTP_UNUSED_ANY, wanted, false);
}

/* ---- Trimming ---- */

mtpool_status mtp_trim(mtpool *pool, size_t keep)
{
    struct mtp_reclaimed reclaimed = mtp_reclaim(pool, MTP_ALL_CACHES);
    if (mtp_poll_result_is_pending(&reclaimed.poll) || reclaimed.poll.error ||
        load_relaxed(&pool->lanes.stranded_bytes) ||
        atomic_load(&pool->lanes.deferred.claims.unfenced)) {
        mtpool_status status = mtp_wait_for_device(pool);
        if (status != MTPOOL_OK)
            return status;
        mtp_flush_depot(pool);
    }
    mtp_slabs_sweep(&pool->slabs);
    mtp_gate_await_empty(&pool->store.transit); /* decay may be half way through a release */
    for (size_t i = 0; i < pool->heap_count; i++) {
        mtp_heap_settle(&pool->heaps[i]);
        mtp_heap_gather(&pool->heaps[i], true);
    }

    size_t wanted = SIZE_MAX;
    if (keep) {
        mtpool_stats stats = mtp_take_census(pool);
        wanted = subtract_or_zero(subtract_or_zero(stats.reserved, stats.allocated), keep);
    }
    return mtp_release_unused(pool, MTP_UNUSED_ANY, wanted, true);
}

mtpool_status mtpool_trim(mtpool *pool, size_t keep)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    status = mtp_conclude(pool, __func__, mtp_trim(pool, keep));
    mtp_table_reclaim(&pool->store.table);
    return status;
}
