/* Taking unused chunks and pages out of the heap, for the pool to give back. */
#include "heap/give.h"
#include "heap/segment.h"

static size_t still_wanted(const struct mtp_unused *unused)
{
    return subtract_or_zero(unused->wanted, unused->found);
}

static void take_chunk(struct mtp_arena *arena, struct mtp_span *span, struct mtp_unused *unused)
{
    struct mtp_segment *segment = mtp_span_chunk(span)->first_segment;
    MTP_ASSERT(segment->first == span && mtp_segment_is_whole_chunk(segment));
    if (span->kind != MTP_SPAN_VACANT)
        unused->found += span->size;
    mtp_span_unfile(arena, span);
    mtp_segment_unlist(segment);
    mtp_list_push(&unused->segments, &segment->link);
}

static void take_plain_chunk(struct mtp_arena *arena, struct mtp_span *hole,
                             enum mtp_unused_choice choice, struct mtp_unused *unused)
{
    bool is_due = choice == MTP_UNUSED_ANY || hole->stale;
    hole->stale = true;
    if (is_due && hole->size == mtp_range_size(mtp_span_chunk(hole)->usable))
        take_chunk(arena, hole, unused);
}

static void take_pages(struct mtp_arena *arena, struct mtp_span *hole,
                       enum mtp_unused_choice choice, struct mtp_unused *unused)
{
    struct mtp_chunk *chunk = mtp_span_chunk(hole);
    size_t granule = arena->heap->granule;
    struct mtp_range inside = {align_up(hole->base, granule),
                               align_down(mtp_span_end(hole), granule)};
    enum mtp_granule_state state = choice == MTP_UNUSED_STALE ? MTP_STALE : MTP_COMMITTED;

    struct mtp_range run;
    for (struct mtp_range rest = inside;
         still_wanted(unused) && mtp_chunk_find_run(chunk, state, rest, &run) &&
         mtp_arena_stock(arena);
         rest.start = run.end) {
        run = (struct mtp_range){align_down(run.start, granule), align_up(run.end, granule)};
        /* Best fit fills holes from below, so the top of a run is the least missed. */
        if (mtp_range_size(run) > still_wanted(unused))
            run.start = align_down(run.end - still_wanted(unused), granule);
        struct mtp_span *span = mtp_span_carve(arena, hole, run, NULL);
        mtp_list_push(&unused->spans, &span->link);
        unused->found += span->size;
        add_relaxed(&arena->heap->bytes_in_transit, span->size);
        hole = span->next;
    }
    if (choice == MTP_UNUSED_STALE)
        mtp_chunk_cool(chunk, inside);
}

/* What is left of a hole is filed before it, in the list and in the index, so the walks go on. */
static void take_from(struct mtp_arena *arena, enum mtp_unused_choice choice,
                      struct mtp_unused *unused)
{
    struct mtp_span *next = load_relaxed(&arena->spent);
    for (struct mtp_span *span; (span = next);) {
        next = load_relaxed(&span->next_listed);
        if (span->kind == MTP_SPAN_VACANT || choice >= MTP_UNUSED_SPENT)
            take_chunk(arena, span, unused);
    }
    if (choice <= MTP_UNUSED_SPENT)
        return;

    next = load_relaxed(&arena->returnable);
    for (struct mtp_span *hole; (hole = next) && still_wanted(unused);) {
        next = load_relaxed(&hole->next_listed);
        (arena->heap->granule ? take_pages : take_plain_chunk)(arena, hole, choice, unused);
    }
    next = mtp_index_best_fit(&arena->holes, arena->heap->listed_below);
    for (struct mtp_span *hole; (hole = next) && still_wanted(unused);) {
        next = mtp_index_next(&arena->holes, hole);
        take_pages(arena, hole, choice, unused);
    }
}

void mtp_heap_take_unused(struct mtp_heap *heap, enum mtp_unused_choice choice,
                          mtp_deadline deadline, struct mtp_unused *unused)
{
    size_t number = 0;
    for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));) {
        if (mtp_arena_enter(arena, deadline)) {
            take_from(arena, choice, unused);
            mtp_arena_unlock(arena);
        }
    }
}

struct mtp_chunk *mtp_unused_pop_chunk(struct mtp_heap *heap, struct mtp_unused *unused)
{
    struct mtp_link *link = mtp_list_pop(&unused->segments);
    if (!link)
        return NULL;
    struct mtp_segment *segment = container_of(link, struct mtp_segment, link);
    struct mtp_chunk *chunk = segment->chunk;
    mtp_segment_destroy(heap, segment);
    return chunk;
}

void mtp_heap_restore_unused(struct mtp_heap *heap, struct mtp_unused *unused)
{
    for (struct mtp_link *link; (link = mtp_list_pop(&unused->spans));) {
        struct mtp_span *span = container_of(link, struct mtp_span, link);
        size_t size = span->size;
        if (mtp_chunk_bytes_in(mtp_span_chunk(span), MTP_VACANT, mtp_span_range(span)))
            span->flags = MTP_SPAN_UNBACKED;
        mtp_heap_give(heap, span, NULL);
        sub_relaxed(&heap->bytes_in_transit, size);
    }
    for (struct mtp_link *link; (link = mtp_list_pop(&unused->segments));) {
        struct mtp_arena *arena = mtp_arena_enter_any(heap);
        mtp_arena_adopt(arena, container_of(link, struct mtp_segment, link));
        mtp_arena_unlock(arena);
    }
}
