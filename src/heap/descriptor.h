/* Span descriptors: keeping a stock, and using it as spans are split and joined. The caller has
 * locked the arena. */
#ifndef MTP_HEAP_DESCRIPTOR_H
#define MTP_HEAP_DESCRIPTOR_H

#include "heap/arena.h"

enum {
    MTP_SPANS_A_TAKE = 4, /* a remainder and a margin on each side */
    MTP_MOST_SPARE_SPANS = 256
};

/* These two need no arena. NULL for lack of metadata. */
struct mtp_span *mtp_span_create(struct mtp_heap *heap);

static inline void mtp_span_destroy(struct mtp_heap *heap, struct mtp_span *span)
{
    mtp_stack_push(&heap->spare_spans, &span->link);
}

bool mtp_arena_restock(struct mtp_arena *arena);

/* Makes sure of the descriptors for one take. False for lack of metadata. */
static inline bool mtp_arena_stock(struct mtp_arena *arena)
{
    return likely(arena->spare_count >= MTP_SPANS_A_TAKE) || mtp_arena_restock(arena);
}

static inline void mtp_arena_keep_spare(struct mtp_arena *arena, struct mtp_span *span)
{
    mtp_list_push(&arena->spare_spans, &span->link);
    arena->spare_count++;
}

/* Cuts an unfiled span at an address inside it, and returns the upper part, unfiled too. */
static inline struct mtp_span *mtp_span_split(struct mtp_arena *arena, struct mtp_span *span,
                                              uintptr_t address)
{
    MTP_ASSERT(span->base < address && address < mtp_span_end(span) && arena->spare_count);
    struct mtp_span *upper = container_of(mtp_list_pop(&arena->spare_spans), struct mtp_span, link);
    arena->spare_count--;
    upper->base = address;
    upper->size = mtp_span_end(span) - address;
    upper->kind = MTP_SPAN_TAKEN;
    upper->flags = span->flags;
    upper->epoch = span->epoch;
    upper->claimant = span->claimant;
    store_release(&upper->chunk, mtp_span_chunk(span));
    store_relaxed(&upper->arena, arena->number);
    upper->prev = span;
    upper->next = span->next;
    if (likely(upper->next))
        upper->next->prev = upper;
    span->next = upper;
    span->size -= upper->size;
    return upper;
}

/* Makes an unfiled span and its unfiled upper neighbour one. */
static inline void mtp_span_absorb_next(struct mtp_arena *arena, struct mtp_span *span)
{
    struct mtp_span *upper = span->next;
    MTP_ASSERT(upper->base == mtp_span_end(span) && !upper->is_listed);
    span->size += upper->size;
    span->next = upper->next;
    if (likely(span->next))
        span->next->prev = span;
    if (likely(arena->spare_count < MTP_MOST_SPARE_SPANS))
        mtp_arena_keep_spare(arena, upper);
    else
        mtp_span_destroy(arena->heap, upper);
}

#endif
