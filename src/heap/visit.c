/* Looking at the heap's spans. */
#include "heap/give.h"
#include "heap/search.h"

static void add_figures(struct mtp_arena *arena, struct mtp_heap_figures *figures)
{
    figures->taken += load_relaxed(&arena->taken_bytes);
    for (struct mtp_link *link = arena->claims; link; link = link->next)
        figures->claimed += container_of(link, struct mtp_claims, link)->index.bytes;
    for (struct mtp_span *span = load_relaxed(&arena->spent); span;
         span = load_relaxed(&span->next_listed))
        figures->claimed += span->kind == MTP_SPAN_SPENT ? span->size : 0;

    struct mtp_index *holes = &arena->holes;
    if (!holes->count)
        return;
    size_t smallest = mtp_index_best_fit(holes, 0)->size;
    figures->smallest_hole = figures->holes ? min_size(figures->smallest_hole, smallest) : smallest;
    figures->largest_hole = max_size(figures->largest_hole, mtp_index_largest(holes)->size);
    figures->holes += holes->count;
    figures->free += holes->bytes;
}

void mtp_heap_add_figures(struct mtp_heap *heap, mtp_deadline deadline,
                          struct mtp_heap_figures *figures)
{
    if (load_relaxed(&heap->scattered))
        mtp_heap_settle(heap, deadline);
    size_t number = 0;
    for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));) {
        if (mtp_arena_enter(arena, deadline)) {
            add_figures(arena, figures);
            mtp_arena_unlock(arena);
        }
    }
    figures->in_transit += load_relaxed(&heap->bytes_in_transit);
}

void mtp_heap_visit(struct mtp_heap *heap, mtp_span_visitor *visit, void *context)
{
    if (load_relaxed(&heap->scattered))
        mtp_heap_settle(heap, MTP_NEVER);
    size_t number = 0;
    for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));) {
        if (!mtp_arena_enter(arena, MTP_NEVER))
            continue;
        for (struct mtp_segment *segment = arena->segments; segment; segment = segment->next)
            for (struct mtp_span *span = segment->first; span; span = span->next)
                visit(context, span);
        mtp_arena_unlock(arena);
    }
}

void mtp_heap_adjacent_free(struct mtp_heap *heap, struct mtp_span *span,
                            struct mtp_claimant *claimant, size_t *before, size_t *after)
{
    *before = *after = 0;
    struct mtp_arena *arena = mtp_arena_enter_of(heap, span, MTP_NEVER);
    if (!arena)
        return;
    const struct mtp_shape shape = {.claimant = claimant};
    for (struct mtp_span *lower = span->prev; mtp_span_serves(lower, &shape); lower = lower->prev)
        *before += lower->size;
    for (struct mtp_span *upper = span->next; mtp_span_serves(upper, &shape); upper = upper->next)
        *after += upper->size;
    mtp_arena_unlock(arena);
}
