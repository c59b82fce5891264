/* Looking at the heap's spans. */
#include "heap/arenas.h"

void mtp_heap_add_figures(struct mtp_heap *heap, struct mtp_heap_figures *figures)
{
    MTP_FOR_EACH_ARENA (arena, heap) {
        struct mtp_heap_figures own;
        mtp_hold_and_run(arena, mtp_arena_count, &own);
        if (own.holes)
            figures->smallest_hole = figures->holes
                                         ? min_size(figures->smallest_hole, own.smallest_hole)
                                         : own.smallest_hole;
        figures->largest_hole = max_size(figures->largest_hole, own.largest_hole);
        figures->taken += own.taken;
        figures->claimed += own.claimed;
        figures->free += own.free;
        figures->holes += own.holes;
    }
    figures->in_transit += load_relaxed(&heap->bytes_in_transit);
}

void mtp_heap_visit(struct mtp_heap *heap, mtp_span_visitor *visit, void *context)
{
    MTP_FOR_EACH_ARENA (arena, heap) {
        struct mtp_walking walking;
        for (walking.from = (struct mtp_walk_cursor){0};
             mtp_hold_and_run(arena, mtp_arena_walk, &walking) == MTP_UNFINISHED;
             walking.from = walking.next)
            for (size_t i = 0; i < walking.count; i++)
                visit(context, &walking.copies[i]);
    }
}

void mtp_heap_adjacent_free(struct mtp_heap *heap, struct mtp_span *span,
                            struct mtp_claimant *claimant, size_t *before, size_t *after)
{
    struct mtp_measuring_neighbours measuring = {.span = span, .claimant = claimant};
    mtp_arena_run_for(heap, span, mtp_arena_measure_neighbours, &measuring);
    *before = measuring.before;
    *after = measuring.after;
}
