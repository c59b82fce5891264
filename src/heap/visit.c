/* Looking at the heap's spans. */
#include "heap/search.h"
#include "heap/segment.h"

void mtp_heap_visit(struct mtp_heap *heap, mtp_span_visitor *visit, void *context)
{
    if (load_relaxed(&heap->scattered))
        mtp_heap_settle(heap);
    size_t number = 0;
    for (struct mtp_arena *arena; (arena = mtp_arena_next(heap, &number));) {
        if (!mtp_arena_lock(arena, true))
            continue;
        for (struct mtp_link *link = arena->segments; link; link = link->next)
            for (struct mtp_span *span = mtp_segment_of(link)->first; span; span = span->next)
                visit(context, span);
        mtp_arena_unlock(arena);
    }
}

void mtp_heap_adjacent_free(struct mtp_heap *heap, struct mtp_span *span,
                            struct mtp_claimant *claimant, size_t *before, size_t *after)
{
    *before = *after = 0;
    struct mtp_arena *arena = mtp_arena_lock_of(heap, span, true);
    if (!arena)
        return;
    const struct mtp_shape shape = {.claimant = claimant};
    const struct mtp_span *first = span;
    const struct mtp_span *last = span;
    while (mtp_span_serves(first->prev, &shape))
        first = first->prev;
    while (mtp_span_serves(last->next, &shape))
        last = last->next;

    /* The committed run that holds the span, which is itself committed. */
    struct mtp_range rest = {first->base, mtp_span_end(last)};
    struct mtp_range run;
    while (mtp_chunk_find_run(mtp_span_chunk(span), MTP_COMMITTED, rest, &run) &&
           run.end <= span->base)
        rest.start = run.end;
    *before = subtract_or_zero(span->base, run.start);
    *after = subtract_or_zero(run.end, mtp_span_end(span));
    mtp_arena_unlock(arena);
}
