#include "report/snapshot.h"

#include "pool/account.h"
#include "pool/stats.h"
#include "stream/graph.h"

#include <string.h>

/* The state of taking one pool's snapshot. Until the end, each stream's key is the address of its
 * queue, so that blocks and extents can be matched to their streams. */
struct survey {
    struct mtp_snapshot *snapshot;
    struct mtp_queues *queues;
    enum mtp_detail detail;
    struct mtp_pool_snapshot found;
};

/* ---- Streams ---- */

static void note_stream(struct survey *survey, mtpool *pool, struct mtp_queue *queue)
{
    enum mtp_queue_life life = atomic_load(&queue->life);
    struct mtp_stream_snapshot stream = {
        .key = (uintptr_t)queue,
        .id = atomic_load(&queue->serial),
        .state = life == MTP_QUEUE_DETACHED      ? "detached"
                 : load_relaxed(&queue->capture) ? "capturing"
                                                 : "attached",
    };
    stream.native = (uintptr_t)atomic_load(&queue->native);
    /* Skip a queue that has been retired, or was reused for another stream while it was being
     * read. */
    if (life == MTP_QUEUE_RETIRED || life != atomic_load(&queue->life) ||
        stream.id != atomic_load(&queue->serial))
        return;
    stream.pending = mtp_caches_bytes(&pool->caches, queue) + mtp_queue_small_bytes(queue);
    mtp_records_add(&survey->snapshot->streams, &stream);
}

static void note_streams(struct survey *survey, mtpool *pool)
{
    struct mtp_queue *queue = &pool->queues.deferred;
    survey->found.pending_deferred =
        mtp_caches_bytes(&pool->caches, queue) + mtp_queue_small_bytes(queue);
    while ((queue = mtp_queue_next(&pool->queues, queue))) {
        survey->found.attached_streams += load_relaxed(&queue->life) == MTP_QUEUE_ATTACHED;
        if (survey->detail != MTP_DETAIL_STATS)
            note_stream(survey, pool, queue);
    }
    mtp_records_sort(&survey->snapshot->streams, survey->found.first_stream);
}

static bool is_part_of_queue(const void *part, uintptr_t queue)
{
    return (uintptr_t)part - queue < sizeof(struct mtp_queue);
}

/* Returns the stream whose queue contains the address `part`, or NULL. `part` may point to the
 * queue itself or to one of its owner records. */
static struct mtp_stream_snapshot *stream_around(const struct survey *survey, const void *part)
{
    struct mtp_stream_snapshot *stream =
        mtp_records_floor(&survey->snapshot->streams, survey->found.first_stream, (uintptr_t)part);
    return stream && is_part_of_queue(part, stream->key) ? stream : NULL;
}

static void order_streams_by_id(struct survey *survey)
{
    for (size_t i = 0; i < survey->found.stream_count; i++) {
        struct mtp_stream_snapshot *stream =
            mtp_snapshot_stream(survey->snapshot, &survey->found, i);
        stream->key = stream->id;
    }
    mtp_records_sort(&survey->snapshot->streams, survey->found.first_stream);
}

/* ---- Spans ---- */

/* Fills in the region's addresses from the span, and returns its size. The region is added to the
 * snapshot only for MTP_DETAIL_MAP. */
static size_t note_region(struct survey *survey, const struct mtp_heap_entry *span,
                          struct mtp_region region)
{
    region.chunk_base = span->chunk_range.start;
    region.chunk_size = mtp_range_size(span->chunk_range);
    region.address = span->range.start;
    region.size = mtp_range_size(span->range);
    if (survey->detail == MTP_DETAIL_MAP)
        mtp_records_add(&survey->snapshot->regions, &region);
    return region.size;
}

static void note_pending(struct survey *survey, const struct mtp_heap_entry *span)
{
    struct mtp_stream_snapshot *stream = stream_around(survey, span->owner);
    size_t bytes = note_region(
        survey, span,
        (struct mtp_region){.state = MTP_REGION_PENDING, .stream = stream ? stream->id : 0});
    if (stream)
        stream->pending += bytes;
    else if (is_part_of_queue(span->owner, (uintptr_t)&survey->queues->deferred))
        survey->found.pending_deferred += bytes;
}

/* Returns the number of live blocks in a span, and adds their bytes to their streams. `stream_id`
 * receives the stream of the last block that has one. */
static size_t count_live(struct survey *survey, const struct mtp_block *first, uint64_t *stream_id)
{
    if (!first->state) /* without states, cached blocks count as live */
        return subtract_or_zero(first->count, mtp_slab_free_blocks(first->slab));
    size_t live = 0;
    for (size_t i = 0; i < first->count; i++) {
        /* States are stored relaxed. The acquire only orders the look-up of the tag after this
         * load. */
        unsigned tag = mtp_state_tag(load_acquire(&first->state[i]));
        if (!mtp_state_is_tag(tag))
            continue;
        live++;
        struct mtp_stream_snapshot *stream =
            tag == MTP_TAG_PLAIN ? NULL
                                 : stream_around(survey, mtp_queue_of_tag(survey->queues, tag));
        if (stream) {
            stream->allocated += first->size;
            *stream_id = stream->id;
        }
    }
    return live;
}

static void note_blocks(struct survey *survey, const struct mtp_heap_entry *span,
                        const struct mtp_block *first)
{
    struct mtp_region region = {0};
    size_t live = count_live(survey, first, &region.stream);
    struct mtp_size_band *band = &survey->found.bands[highest_bit(2 * first->size - 1)];
    band->blocks += live;
    band->bytes += live * first->size;
    if (first->slab)
        region = (struct mtp_region){.state = MTP_REGION_SLAB,
                                     .block_size = (uint32_t)first->size,
                                     .live_blocks = (uint32_t)live,
                                     .purged_pages = load_relaxed(&span->span->purged_pages)};
    else
        region.state = live ? MTP_REGION_ALLOCATED : MTP_REGION_CACHED;
    note_region(survey, span, region);
}

/* Describes the first block of a span in `first`. Returns false if the span holds no blocks, or no
 * longer matches the heap's entry because another thread has changed it. */
static bool view_blocks(const struct mtp_heap_entry *span, struct mtp_block *first)
{
    return span->span && mtp_span_view(span->span, first) && first->address == span->range.start &&
           first->size * first->count <= mtp_range_size(span->range);
}

struct graph_chunk_survey {
    struct survey *survey;
    const struct mtp_heap_entry *chunk; /* in the parent's heap */
};

/* A graph pool's blocks are reported as blocks of the parent, and the rest of its chunks as
 * pending. */
static void note_span_of_graph(void *context, const struct mtp_heap_entry *entry)
{
    const struct graph_chunk_survey *outer = context;
    if (entry->chunk_range.start != outer->chunk->range.start ||
        entry->chunk_range.end != outer->chunk->range.end)
        return;
    struct mtp_heap_entry span = *entry;
    span.chunk_range = outer->chunk->chunk_range;
    struct mtp_block block;
    if (view_blocks(&span, &block))
        note_blocks(outer->survey, &span, &block);
    else
        outer->survey->found.pending_in_graphs +=
            note_region(outer->survey, &span, (struct mtp_region){.state = MTP_REGION_PENDING});
}

static void note_span(void *context, const struct mtp_heap_entry *span)
{
    struct survey *survey = context;
    struct mtp_block first;
    if (span->kind == MTP_HOLE) {
        note_region(survey, span, (struct mtp_region){.state = MTP_REGION_FREE});
    } else if (span->owner) {
        note_pending(survey, span);
    } else if (view_blocks(span, &first)) {
        mtpool_graph_pool *graph = mtp_graph_of_block(&first);
        if (graph)
            mtp_heap_visit(mtp_pool_heap(graph->private_pool), note_span_of_graph,
                           &(struct graph_chunk_survey){survey, span});
        else
            note_blocks(survey, span, &first);
    } else if (span->has_memory) {
        note_region(survey, span, (struct mtp_region){.state = MTP_REGION_PENDING});
    }
}

/* ---- Pools ---- */

static void note_accounts(struct survey *survey, mtpool *pool)
{
    struct mtp_records *accounts = &survey->snapshot->accounts;
    survey->found.first_account = accounts->count;
    struct mtp_link *cursor = NULL;
    for (struct mtpool_account copy;
         mtp_catalog_next(&pool->accounts, &cursor, &copy, sizeof copy);) {
        if (!*copy.name)
            continue;
        struct mtp_account_snapshot account = {
            .key = ~accounts->count, /* reverses the walk, which is newest first */
            .pool = survey->snapshot->pools.count,
            .live = copy.live,
            .peak = max_size(copy.peak, copy.live),
            .limit = copy.limit,
            .refusals = copy.refusals,
        };
        memcpy(account.name, copy.name, sizeof account.name);
        mtp_records_add(accounts, &account);
    }
    survey->found.account_count = accounts->count - survey->found.first_account;
    mtp_records_sort(accounts, survey->found.first_account);
}

static void note_pool(struct mtp_snapshot *snapshot, mtpool *pool, enum mtp_detail detail)
{
    struct survey survey = {.snapshot = snapshot, .queues = &pool->queues, .detail = detail};
    struct mtp_pool_snapshot *found = &survey.found;
    memcpy(found->name, pool->name, sizeof found->name);
    memcpy(found->place, pool->place, sizeof found->place);
    found->stats = mtp_gather_stats(pool);
    found->live_includes_cached = !pool->domain.slabs.tracked;
    for (size_t step = 0; step < MTP_SUPPLY_STEPS; step++)
        found->step_runs[step] = load_relaxed(&mtp_supply_of(pool)->steps.runs[step]);
    found->first_stream = snapshot->streams.count;
    found->first_region = snapshot->regions.count;

    note_accounts(&survey, pool);
    if (pool->has_device)
        note_streams(&survey, pool);
    if (detail != MTP_DETAIL_STATS) {
        MTP_FOR_EACH_HEAP (heap, &pool->domain)
            mtp_heap_visit(heap, note_span, &survey);
    }

    found->stream_count = snapshot->streams.count - found->first_stream;
    found->region_count = snapshot->regions.count - found->first_region;
    order_streams_by_id(&survey);
    mtp_records_sort(&snapshot->regions, found->first_region);
    mtp_records_add(&snapshot->pools, found);
}

bool mtp_snapshot_take(struct mtp_snapshot *snapshot, mtpool *pool, enum mtp_detail detail)
{
    return mtp_snapshot_take_of(snapshot, mtp_select_pool(pool), detail);
}

bool mtp_snapshot_take_of(struct mtp_snapshot *snapshot, struct mtp_selection pools,
                          enum mtp_detail detail)
{
    snapshot->file = NULL;
    snapshot->pools = (struct mtp_records){
        .record_size = sizeof snapshot->first_pool, .items = &snapshot->first_pool, .capacity = 1};
    snapshot->streams = (struct mtp_records){.record_size = sizeof *snapshot->first_streams,
                                             .items = snapshot->first_streams,
                                             .capacity = countof(snapshot->first_streams)};
    snapshot->regions = (struct mtp_records){.record_size = sizeof(struct mtp_region)};
    snapshot->accounts = (struct mtp_records){.record_size = sizeof *snapshot->first_accounts,
                                              .items = snapshot->first_accounts,
                                              .capacity = countof(snapshot->first_accounts)};

    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next_of(&cursor, pools));)
        note_pool(snapshot, pool, detail);

    bool is_complete = !snapshot->pools.is_incomplete && !snapshot->streams.is_incomplete &&
                       !snapshot->regions.is_incomplete && !snapshot->accounts.is_incomplete;
    if (!is_complete)
        mtp_snapshot_destroy(snapshot);
    return is_complete;
}

void mtp_snapshot_destroy(struct mtp_snapshot *snapshot)
{
    mtp_records_destroy(&snapshot->pools);
    mtp_records_destroy(&snapshot->streams);
    mtp_records_destroy(&snapshot->regions);
    mtp_records_destroy(&snapshot->accounts);
}
