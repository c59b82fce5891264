#include "pool/census.h"

#include "base/os.h"

enum {
    PATIENCE_WITH_PASSES = 400 /* rounds: some tens of milliseconds */
};

static void count_hole(mtpool_stats *stats, const struct mtp_span *hole)
{
    struct mtp_range rest = mtp_span_range(hole);
    for (struct mtp_range run; mtp_chunk_find_run(mtp_span_chunk(hole), MTP_COMMITTED, rest, &run);
         rest.start = run.end) {
        size_t size = mtp_range_size(run);
        stats->free += size;
        stats->smallest_free = stats->free_blocks++ ? min_size(stats->smallest_free, size) : size;
        stats->largest_free = max_size(stats->largest_free, size);
    }
}

/* For now `allocated` takes every block that is out of the heap and of its slab. */
static void count_span(void *context, struct mtp_span *span)
{
    mtpool_stats *stats = context;
    struct mtp_block first;
    if (span->kind == MTP_SPAN_HOLE) {
        count_hole(stats, span);
    } else if (span->kind != MTP_SPAN_TAKEN || !mtp_span_view(span, &first)) {
        stats->pending +=
            mtp_chunk_bytes_in(mtp_span_chunk(span), MTP_COMMITTED, mtp_span_range(span));
    } else {
        size_t unused = first.slab ? mtp_slab_free_blocks(first.slab) : 0;
        size_t out = min_size(subtract_or_zero(first.count, unused) * first.size, span->size);
        stats->allocated += out;
        stats->cached += span->size - out;
    }
}

/* While other threads work, a block may be seen in two places. */
static void move_from_allocated(mtpool_stats *stats, size_t *figure, size_t bytes)
{
    bytes = min_size(bytes, stats->allocated);
    stats->allocated -= bytes;
    *figure += bytes;
}

mtpool_stats mtp_take_census(mtpool *pool)
{
    struct mtp_store *store = &pool->store;
    struct mtp_lanes *lanes = &pool->lanes;
    mtpool_stats stats = {0};
    for (size_t i = 0; i < pool->heap_count; i++)
        mtp_heap_visit(&pool->heaps[i], count_span, &stats);

    size_t in_plain_caches = mtp_caches_bytes(&pool->caches, &lanes->plain);
    move_from_allocated(&stats, &stats.cached,
                        in_plain_caches + mtp_lane_small_bytes(&lanes->plain));
    if (pool->has_device) {
        size_t pending = subtract_or_zero(mtp_caches_bytes(&pool->caches, NULL), in_plain_caches) +
                         load_relaxed(&lanes->ticket_bytes) + load_relaxed(&lanes->stranded_bytes);
        for (mtpool_stream *lane = NULL; (lane = mtp_lane_next(lanes, lane));)
            pending += mtp_lane_small_bytes(lane);
        move_from_allocated(&stats, &stats.pending, pending);
    }

    stats.reserved = load_relaxed(&store->reserved);
    stats.peak_reserved = max_size(load_relaxed(&store->peak_reserved), stats.reserved);
    stats.unusable = load_relaxed(&store->unusable);
    stats.metadata =
        sizeof *pool + load_relaxed(&pool->meta.bytes) + mtp_caches_metadata(&pool->caches);
    stats.limit = load_relaxed(&store->limit);
    stats.chunks = load_relaxed(&store->chunks);
    stats.backend_allocs = load_relaxed(&store->allocs);
    stats.backend_frees = load_relaxed(&store->frees);
    stats.synchronizations = load_relaxed(&store->synchronizations);
    stats.failed_allocs = load_relaxed(&pool->failed_allocs);
    stats.bad_frees = load_relaxed(&pool->bad_frees);
    return stats;
}

struct block_search {
    unsigned size_class;
    bool found;
};

static void look_in_slab(void *context, struct mtp_span *span)
{
    struct block_search *search = context;
    struct mtp_block first;
    search->found |= span->kind == MTP_SPAN_TAKEN && mtp_span_view(span, &first) &&
                     first.size_class == search->size_class && mtp_slab_free_blocks(first.slab);
}

bool mtp_has_free_block(mtpool *pool, unsigned size_class)
{
    struct block_search search = {size_class,
                                  atomic_load(&pool->lanes.plain.depot.shelves[size_class].blocks)};
    mtp_heap_visit(pool->slabs.heap, look_in_slab, &search);
    return search.found;
}

/* A program can stop its own threads to get exact figures, but not ours. A pass that is waiting for
 * the device is not waited for. */
static mtpool_stats census_between_passes(mtpool *pool)
{
    for (unsigned round = 0;; mtp_os_back_off(&round)) {
        unsigned passes = atomic_load(&pool->background_passes);
        bool gives_up = round > PATIENCE_WITH_PASSES || atomic_load(&pool->lanes.synchronizers);
        if (passes % 2 && !gives_up)
            continue;
        mtpool_stats stats = mtp_take_census(pool);
        if (gives_up || atomic_load(&pool->background_passes) == passes)
            return stats;
        round += PATIENCE_WITH_PASSES / 4;
    }
}

mtpool_status mtpool_get_stats(mtpool *pool, mtpool_stats *stats, size_t stats_size)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    if (!stats)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: stats is NULL", __func__);
    mtpool_stats figures = census_between_passes(pool);
    mtp_write_struct(stats, stats_size, &figures, sizeof figures);
    return MTPOOL_OK;
}
