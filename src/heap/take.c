/* Taking spans that have memory behind them. */
#include "heap/give.h"
#include "heap/search.h"
#include "heap/segment.h"

/* The common request in a few steps: no alignment to find, and no run of spans to join. */
MTP_ALWAYS_INLINE struct mtp_span *take_front(struct mtp_arena *arena, struct mtp_index *index,
                                              struct mtp_span *span, size_t size)
{
    mtp_index_remove(index, span);
    if (unlikely(span->is_listed))
        mtp_span_unlist(span);
    if (likely(span->size > size)) {
        struct mtp_span *rest = mtp_span_split(arena, span, span->base + size);
        rest->kind = span->kind;
        if (rest->claimant)
            mtp_index_insert_as(index, rest, mtp_claim_offer(rest));
        else
            mtp_hole_file(arena, rest);
    }
    span->kind = MTP_SPAN_TAKEN;
    mtp_arena_count_taken(arena, size, 0);
    return span;
}

/* Takes NULL too. */
static inline struct mtp_span *warmed(struct mtp_span *span)
{
    if (likely(span))
        mtp_chunk_warm(mtp_span_chunk(span), mtp_span_range(span));
    return span;
}

static MTP_NOINLINE struct mtp_span *
take_from(struct mtp_arena *arena, const struct mtp_shape *shape, enum mtp_effort effort)
{
    struct mtp_site site;
    if (!mtp_arena_stock(arena) || !mtp_search_backed(arena, shape, effort, &site))
        return NULL;
    return mtp_span_carve(arena, site.first, site.range, shape->claimant);
}

static MTP_NOINLINE struct mtp_span *take_anywhere(struct mtp_heap *heap,
                                                   const struct mtp_shape *shape,
                                                   enum mtp_effort effort, mtp_deadline deadline)
{
    struct mtp_arena *home = mtp_arena_home(heap);
    struct mtp_span *span = NULL;
    size_t number = 0;
    for (struct mtp_arena *arena = home; arena && !span; arena = mtp_arena_next(heap, &number)) {
        if ((arena == home && number) || !mtp_arena_enter(arena, deadline))
            continue;
        span = take_from(arena, shape, effort);
        if (span && arena != home)
            mtp_arena_note_loan(arena, home, span);
        mtp_arena_unlock(arena);
    }
    return span;
}

struct mtp_span *mtp_heap_take_simple(struct mtp_heap *heap, size_t size,
                                      struct mtp_claimant *claimant)
{
    struct mtp_arena *arena = mtp_arena_enter_any(heap);
    struct mtp_index *index = &arena->holes;
    struct mtp_span *span = mtp_index_best_fit(index, size);
    struct mtp_claims *claims = claimant ? claimant->claims[arena->number] : NULL;
    if (claims) {
        struct mtp_span *own = mtp_index_best_fit(&claims->index, size);
        if (own && (!span || mtp_index_comes_after(span, own))) {
            span = own;
            index = &claims->index;
        }
    }
    if (unlikely(!span || !mtp_arena_stock(arena)))
        span = NULL;
    else if (unlikely(heap->granule && mtp_span_is_frontier(span)) ||
             (claims &&
              unlikely(span->size < size ||
                       mtp_span_serves(span->prev, &(struct mtp_shape){.claimant = claimant}))))
        span = take_from(arena, &(struct mtp_shape){size, heap->alignment, claimant, NULL},
                         MTP_AT_HOME);
    else
        span = take_front(arena, index, span, size);
    mtp_arena_unlock(arena);
    return warmed(span);
}

struct mtp_span *mtp_heap_take(struct mtp_heap *heap, const struct mtp_shape *shape,
                               enum mtp_effort effort, mtp_deadline deadline)
{
    if (effort != MTP_AT_HOME)
        return warmed(take_anywhere(heap, shape, effort, deadline));
    if (shape->alignment == heap->alignment && !shape->graph_claimant)
        return mtp_heap_take_simple(heap, shape->size, shape->claimant);
    struct mtp_arena *arena = mtp_arena_enter_any(heap);
    struct mtp_span *span = take_from(arena, shape, effort);
    mtp_arena_unlock(arena);
    return warmed(span);
}
