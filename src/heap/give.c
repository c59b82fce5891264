/* Giving spans back, whole or in part, and passing on claims. */
#include "heap/arenas.h"

static inline void prepare_claim(struct mtp_heap *heap, const struct mtp_span *span,
                                 struct mtp_claimant *claimant)
{
    if (claimant)
        mtp_claims_prepare(heap, claimant, mtp_arena_of(heap, span));
}

MTP_ALWAYS_INLINE void give(struct mtp_heap *heap, struct mtp_span *span,
                            struct mtp_claimant *claimant)
{
    struct mtp_giving giving;
    giving.span = span;
    giving.claimant = claimant;
    size_t size = span->size;
    prepare_claim(heap, span, claimant);
    mtp_arena_run_for(heap, span, mtp_arena_give, &giving);
    if (claimant)
        mtp_claimant_note_given(claimant, 1, size);
}

static MTP_NOINLINE void give_beside_window(struct mtp_heap *heap, struct mtp_span *span)
{
    bool is_inside = mtp_heap_window_has_span(heap, span);
    give(heap, span, is_inside ? &heap->withheld : NULL);
    if (is_inside && mtp_heap_window_has_closed(heap))
        mtp_heap_stop_withholding(heap);
}

void mtp_heap_give(struct mtp_heap *heap, struct mtp_span *span, struct mtp_claimant *claimant)
{
    if (unlikely(load_relaxed(&heap->window_size)) && !claimant)
        give_beside_window(heap, span);
    else
        give(heap, span, claimant);
}

void mtp_heap_give_part(struct mtp_heap *heap, struct mtp_giving giving)
{
    prepare_claim(heap, giving.span, giving.claimant);
    mtp_arena_run_for(heap, giving.span, mtp_arena_give_part, &giving);
    if (giving.claimant)
        mtp_claimant_note_given(giving.claimant, 1, mtp_range_size(giving.part));
}

bool mtp_heap_extend(struct mtp_heap *heap, struct mtp_span *span, struct mtp_span *extra)
{
    return mtp_arena_run_for(heap, span, mtp_arena_extend, &(struct mtp_extending){span, extra}) ==
           MTP_DONE;
}

bool mtp_heap_shorten(struct mtp_heap *heap, struct mtp_span *span, size_t size,
                      struct mtp_claimant *claimant)
{
    struct mtp_span *spare = mtp_span_peek(span).is_direct ? NULL : mtp_heap_create_spare(heap);
    if (spare)
        mtp_heap_give_part(heap,
                           (struct mtp_giving){.span = span,
                                               .claimant = claimant,
                                               .part = {span->base + size, mtp_span_end(span)},
                                               .spare = spare});
    return spare != NULL;
}

void mtp_heap_collect(struct mtp_heap *heap, struct mtp_claimant *claimant)
{
    struct mtp_collecting collecting = {.claimant = claimant};
    struct mtp_claimant *likely_heir = atomic_load(&claimant->heir);
    MTP_FOR_EACH_ARENA (arena, heap) {
        if (!atomic_load(&claimant->has_used[arena->number_in_pool]))
            continue;
        if (likely_heir)
            mtp_claims_prepare(heap, likely_heir, arena);
        for (enum mtp_result result = MTP_UNFINISHED; result == MTP_UNFINISHED;) {
            result = mtp_arena_run(heap, arena, mtp_arena_collect, &collecting);
            if (collecting.spans && collecting.heir)
                mtp_claimant_note_given(collecting.heir, collecting.spans, collecting.bytes);
        }
    }
}

void mtp_heap_finish_epoch(struct mtp_heap *heap, struct mtp_claimant *claimant, uint32_t epoch)
{
    uint32_t undone = atomic_load(&claimant->first_undone_epoch);
    while (!mtp_epoch_precedes(epoch, undone) &&
           !compare_swap(&claimant->first_undone_epoch, &undone, epoch + 1))
        continue;
    mtp_heap_collect(heap, claimant);
}
