#include "heap/descriptor.h"

enum {
    SPANS_A_BATCH = 31
};

/* Made in batches, to align them: processors fetch cache lines in aligned pairs. */
struct mtp_span *mtp_span_create(struct mtp_heap *heap)
{
    struct mtp_link *spare = mtp_stack_pop(&heap->spare_spans);
    if (spare)
        return container_of(spare, struct mtp_span, link);
    void *batch = mtp_meta_alloc(heap->meta, (SPANS_A_BATCH + 1) * sizeof(struct mtp_span));
    if (!batch)
        return NULL;
    struct mtp_span *spans = (void *)align_up((uintptr_t)batch, sizeof *spans);
    for (size_t i = SPANS_A_BATCH - 1; i > 0; i--)
        mtp_span_destroy(heap, &spans[i]);
    return spans;
}

bool mtp_arena_restock(struct mtp_arena *arena)
{
    while (arena->spare_count < MTP_SPANS_A_TAKE) {
        struct mtp_span *span = mtp_span_create(arena->heap);
        if (!span)
            return false;
        mtp_arena_keep_spare(arena, span);
    }
    return true;
}
