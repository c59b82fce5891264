/* Changing the size of a taken span. */
#include "heap/give.h"

bool mtp_heap_extend(struct mtp_heap *heap, struct mtp_span *span, struct mtp_span *extra)
{
    struct mtp_arena *arena = mtp_arena_enter_of(heap, span, MTP_AT_ONCE);
    if (!arena)
        return false;
    bool adjacent = span->next == extra;
    if (adjacent)
        mtp_span_absorb_next(arena, span);
    mtp_arena_unlock(arena);
    return adjacent;
}

bool mtp_heap_shorten(struct mtp_heap *heap, struct mtp_span *span, size_t size,
                      struct mtp_claimant *claimant)
{
    struct mtp_arena *arena = span->flags ? NULL : mtp_arena_enter_of(heap, span, MTP_AT_ONCE);
    if (!arena)
        return false;
    struct mtp_span *tail =
        mtp_arena_stock(arena) ? mtp_span_split(arena, span, span->base + size) : NULL;
    mtp_arena_unlock(arena);
    if (tail)
        mtp_heap_give(heap, tail, claimant);
    return tail != NULL;
}
