#include "sleep/plan.h"

#include "base/assert.h"
#include "heap/block.h"

/* ---- Sets of addresses, stored as arrays of ranges ---- */

static void sort_and_merge(struct mtp_records *set)
{
    mtp_records_sort(set, 0);
    struct mtp_range *ranges = set->items;
    size_t count = 0;
    for (size_t i = 0; i < set->count; i++) {
        if (count && ranges[i].start <= ranges[count - 1].end)
            ranges[count - 1].end = max_size(ranges[count - 1].end, ranges[i].end);
        else
            ranges[count++] = ranges[i];
    }
    set->count = count;
}

/* Finds the highest part of `within` that is in a set. The set must be sorted and merged. */
static bool find_last_overlap(const struct mtp_records *set, struct mtp_range within,
                              struct mtp_range *overlap)
{
    const struct mtp_range *last = mtp_records_floor(set, 0, within.end - 1);
    if (last)
        *overlap = (struct mtp_range){max_size(last->start, within.start),
                                      min_size(last->end, within.end)};
    return last && mtp_range_size(*overlap);
}

/* ---- Finding the live blocks ---- */

struct survey {
    size_t page_size;
    struct mtp_records live;     /* the whole pages to save */
    struct mtp_records exported; /* live blocks that another process may have mapped */
};

/* The caches are empty and the device is idle, so a span is still published only if it has a live
 * block, or is a graph pool's chunk. Other threads may be freeing blocks meanwhile. That is safe,
 * because a span whose block stays live is never missed, and saving an extra span does no harm. */
static void note_span(void *context, const struct mtp_heap_entry *entry)
{
    struct survey *survey = context;
    struct mtp_block first;
    if (!mtp_span_view(entry->span, &first))
        return;
    const struct mtp_range blocks = {first.address, first.address + first.count * first.size};
    mtp_records_add(&survey->live, &(struct mtp_range){align_down(blocks.start, survey->page_size),
                                                       align_up(blocks.end, survey->page_size)});
    if (mtp_block_is_exported(&first))
        mtp_records_add(&survey->exported, &blocks);
}

/* ---- The plan ---- */

static void add_piece(struct mtp_plan *plan, const struct mtp_records *pages_to_save,
                      struct mtp_chunk *chunk, struct mtp_range range)
{
    struct mtp_piece piece = {.range = range, .chunk = chunk, .first_run = plan->runs.count};
    for (struct mtp_run run = {0}; find_last_overlap(pages_to_save, range, &run.range);) {
        mtp_records_add(&plan->runs, &run);
        range.end = run.range.start;
    }
    piece.run_count = plan->runs.count - piece.first_run;
    mtp_records_add(&plan->pieces, &piece);
}

/* Adds the chunk's committed pieces to the plan, except those with an exported block. Unmapping
 * such a piece would release nothing, since the importer keeps its memory, and after the wake the
 * two processes would no longer see each other's writes. */
static mtpool_status add_chunk(struct mtp_plan *plan, const struct survey *survey,
                               struct mtp_chunk *chunk)
{
    if (!mtp_chunk_is_virtual(chunk))
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "its reserve is no whole number of pages, and so not virtual memory");
    struct mtp_range rest = {chunk->base, chunk->base + chunk->size};
    for (struct mtp_range committed; mtp_chunk_find_run(chunk, MTP_COMMITTED, rest, &committed);) {
        while (mtp_range_size(committed)) {
            struct mtp_range piece = mtp_chunk_piece_at(chunk, committed.start);
            if (!find_last_overlap(&survey->exported, piece, &(struct mtp_range){0}))
                add_piece(plan, &survey->live, chunk, piece);
            rest.start = committed.start = piece.end;
        }
    }
    return MTPOOL_OK;
}

mtpool_status mtp_plan_make(struct mtp_plan *plan, mtpool *pool, mtpool_sleep_mode mode)
{
    MTP_ASSERT(mtp_gate_is_closed(&pool->store.chunk_gate));
    struct survey survey = {.page_size = pool->store.backend.granularity,
                            .live.record_size = sizeof(struct mtp_range),
                            .exported.record_size = sizeof(struct mtp_range)};
    MTP_FOR_EACH_HEAP (heap, &pool->domain)
        mtp_heap_visit_spans(heap, note_span, &survey);
    if (mode != MTPOOL_SLEEP_SAVE)
        survey.live.count = 0;
    if (mode == MTPOOL_SLEEP_SAVE_ALL)
        mtp_records_add(&survey.live, &(struct mtp_range){0, UINTPTR_MAX});
    sort_and_merge(&survey.live);
    sort_and_merge(&survey.exported);

    plan->pieces.record_size = sizeof(struct mtp_piece);
    plan->runs.record_size = sizeof(struct mtp_run);
    mtpool_status status = MTPOOL_OK;
    struct mtp_table_cursor cursor = mtp_table_begin(&pool->store.table);
    for (struct mtp_chunk *chunk; status == MTPOOL_OK && (chunk = mtp_table_next(&cursor));)
        status = add_chunk(plan, &survey, chunk);
    mtp_records_sort(&plan->pieces, 0);

    if (survey.live.is_incomplete || survey.exported.is_incomplete || plan->pieces.is_incomplete ||
        plan->runs.is_incomplete)
        status = mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for metadata");
    mtp_records_destroy(&survey.live);
    mtp_records_destroy(&survey.exported);
    return status;
}

void mtp_plan_refresh(struct mtp_plan *plan, mtpool *pool)
{
    MTP_ASSERT(mtp_gate_is_closed(&pool->store.chunk_gate));
    MTP_FOR_EACH_RECORD(struct mtp_piece, piece, &plan->pieces)
    piece->chunk = NULL;
    struct mtp_table_cursor cursor = mtp_table_begin(&pool->store.table);
    for (struct mtp_chunk *chunk; (chunk = mtp_table_next(&cursor));) {
        uintptr_t end = chunk->base + chunk->size;
        for (struct mtp_piece *piece; (piece = mtp_records_floor(&plan->pieces, 0, end - 1)) &&
                                      piece->range.start >= chunk->base;
             end = piece->range.start)
            if (mtp_chunk_is_committed_at(chunk, piece->range.start))
                piece->chunk = chunk;
    }
}

void mtp_plan_destroy(struct mtp_plan *plan)
{
    mtp_records_destroy(&plan->pieces);
    mtp_records_destroy(&plan->runs);
}
