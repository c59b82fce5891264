#include "pool/stats.h"

#include "stream/graph.h"

/* While other threads work, a block may be counted twice, so `bytes` may exceed `allocated`. */
static void move_from_allocated(mtpool_stats *stats, size_t *category, size_t bytes)
{
    bytes = min_size(bytes, stats->allocated);
    stats->allocated -= bytes;
    *category += bytes;
}

mtpool_stats mtp_gather_stats(mtpool *pool)
{
    struct mtp_store *store = &pool->store;
    struct mtp_queues *queues = &pool->queues;
    struct mtp_heap_stats heaps = {0};
    MTP_FOR_EACH_HEAP (heap, &pool->domain)
        mtp_heap_add_stats(heap, &heaps);
    mtpool_stats stats = {
        .allocated = subtract_or_zero(heaps.taken, heaps.in_flight) + load_relaxed(&store->lent),
        .pending = heaps.pending,
        .free = heaps.free,
        .free_blocks = heaps.holes,
        .smallest_free = heaps.smallest_hole,
        .largest_free = heaps.largest_hole,
    };

    size_t in_plain_caches = mtp_caches_bytes(&pool->caches, &queues->plain);
    move_from_allocated(&stats, &stats.cached,
                        in_plain_caches + mtp_queue_small_bytes(&queues->plain) +
                            mtp_slabs_idle_bytes(queues->slabs));
    stats.cached = subtract_or_zero(stats.cached, load_relaxed(&store->purged));
    if (pool->has_device) {
        size_t pending = subtract_or_zero(mtp_caches_bytes(&pool->caches, NULL), in_plain_caches) +
                         load_relaxed(&queues->bytes_awaiting_uses) +
                         load_relaxed(&queues->stranded_bytes) +
                         load_relaxed(&queues->free_bytes_in_graphs);
        for (struct mtp_queue *queue = NULL; (queue = mtp_queue_next(queues, queue));)
            pending += mtp_queue_small_bytes(queue);
        move_from_allocated(&stats, &stats.pending, pending);
    }

    stats.reserved = load_relaxed(&store->reserved);
    stats.peak_reserved = max_size(load_relaxed(&store->peak_reserved), stats.reserved);
    stats.peak_allocated = max_size(mtp_counter_peak(&store->map.handed_out), stats.allocated);
    stats.unusable = load_relaxed(&store->unusable);
    stats.asleep = load_relaxed(&store->asleep);
    /* A span that is being committed has no memory behind part of it yet, so bytes in flight count
     * only as far as the reserved bytes allow. */
    size_t seen = stats.allocated + stats.cached + stats.pending + stats.free + stats.unusable;
    stats.pending +=
        min_size(heaps.in_flight, subtract_or_zero(stats.reserved + stats.asleep, seen));
    stats.metadata =
        sizeof *pool + load_relaxed(&pool->meta.bytes) + mtp_caches_metadata(&pool->caches);
    for (mtpool_graph_pool *graph = NULL; (graph = mtp_graph_next(queues, graph));)
        stats.metadata += sizeof *pool + load_relaxed(&graph->private_pool->meta.bytes);
    stats.limit = load_relaxed(&store->limit);
    stats.chunks = load_relaxed(&store->chunks);
    stats.backend_allocs = load_relaxed(&store->allocs);
    stats.backend_frees = load_relaxed(&store->frees);
    stats.synchronizations = load_relaxed(&store->synchronizations);
    stats.failed_allocs = load_relaxed(&pool->failed_allocs);
    stats.bad_frees = load_relaxed(&pool->bad_frees);
    stats.page_size = pool->is_virtual ? store->backend.granularity : 0;
    return stats;
}

void mtp_stats_reconcile(mtpool_stats *stats)
{
    size_t *const parts[] = {&stats->unusable, &stats->allocated, &stats->free, &stats->cached};
    stats->pending = stats->reserved + stats->asleep;
    for (size_t i = 0; i < countof(parts); i++) {
        *parts[i] = min_size(*parts[i], stats->pending);
        stats->pending -= *parts[i];
    }
    stats->largest_free = min_size(stats->largest_free, stats->free);
}

/* Blocks that are moving between two threads can make one reading too high, so this takes two. */
bool mtp_live_bytes_fit(mtpool *pool, size_t room)
{
    for (int reading = 0; reading < 2; reading++)
        if (mtp_gather_stats(pool).allocated <= room)
            return true;
    return false;
}
