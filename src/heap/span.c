/* Splitting, joining and destroying taken spans. No arena is involved. */
#include "heap/arenas.h"

void mtp_heap_forget_span(struct mtp_heap *heap, struct mtp_span *span)
{
    store_relaxed(&span->arena, 0);
    mtp_span_destroy(&heap->descriptors, span);
}

/* The span shrinks before the new one appears, so that the child of a fork never finds the same
 * addresses in both. */
struct mtp_span *mtp_span_split(struct mtp_span *span, struct mtp_range end, struct mtp_span *spare)
{
    MTP_ASSERT(mtp_range_size(end) && mtp_range_size(end) < span->size);
    bool is_front = end.start == span->base;
    MTP_ASSERT(is_front || end.end == mtp_span_end(span));
    MTP_PUBLISH(span->size, span->size - mtp_range_size(end));
    if (is_front)
        MTP_PUBLISH(span->base, end.end);
    mtp_span_begin(spare, mtp_arena_of(mtp_heap_of(span), span),
                   &(struct mtp_cut){end, span->chunk, span->owner, 0});
    return spare;
}

struct mtp_span *mtp_heap_split_off(struct mtp_heap *heap, struct mtp_span *span,
                                    struct mtp_range part)
{
    if (mtp_range_size(part) == span->size)
        return span;
    struct mtp_span *spare = mtp_heap_create_spare(heap);
    return spare ? mtp_span_split(span, part, spare) : NULL;
}

void mtp_heap_extend(struct mtp_heap *heap, struct mtp_span *span, struct mtp_span *extra)
{
    MTP_ASSERT(extra->base == mtp_span_end(span) && extra->chunk == span->chunk);
    size_t size = span->size + extra->size;
    mtp_heap_forget_span(heap, extra);
    MTP_PUBLISH(span->size, size);
}

void mtp_heap_remove(struct mtp_heap *heap, struct mtp_span *span)
{
    sub_relaxed(&heap->backed_bytes, span->size);
    mtp_heap_forget_span(heap, span);
}
