/* Taking spans that have memory behind them. */
#include "heap/holes.h"
#include "heap/search.h"
#include "heap/segment.h"

/* The common request in a few steps: nothing claimed to consider, and no alignment to find. */
static inline struct mtp_span *take_plain(struct mtp_arena *arena, size_t size)
{
    struct mtp_span *span = mtp_index_best_fit(&arena->holes, size);
    if (unlikely(!span || !mtp_chunk_warm(mtp_span_chunk(span),
                                          (struct mtp_range){span->base, span->base + size})))
        return NULL;
    mtp_index_remove(&arena->holes, span);
    span->kind = MTP_SPAN_TAKEN;
    if (likely(span->size > size))
        mtp_hole_file(arena, mtp_span_split(arena, span, span->base + size));
    mtp_arena_count_taken(arena, size, 0);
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

static MTP_NOINLINE struct mtp_span *
take_anywhere(struct mtp_heap *heap, const struct mtp_shape *shape, enum mtp_effort effort)
{
    struct mtp_arena *home = mtp_arena_home(heap);
    struct mtp_span *span = NULL;
    size_t number = 0;
    for (struct mtp_arena *arena = home; arena && !span; arena = mtp_arena_next(heap, &number)) {
        if ((arena == home && number) || !mtp_arena_hold(arena, effort == MTP_EXHAUSTIVE))
            continue;
        span = take_from(arena, shape, effort);
        if (span && arena != home)
            mtp_arena_note_loan(arena, home, span);
        mtp_arena_release(arena);
    }
    return span;
}

struct mtp_span *mtp_heap_take(struct mtp_heap *heap, const struct mtp_shape *shape,
                               enum mtp_effort effort)
{
    if (unlikely(effort != MTP_AT_HOME))
        return take_anywhere(heap, shape, effort);
    struct mtp_arena *arena = mtp_arena_hold_any(heap);
    bool plain = !shape->claimant && shape->alignment == heap->alignment;
    struct mtp_span *span = likely(plain && mtp_arena_stock(arena))
                                ? take_plain(arena, shape->size)
                                : take_from(arena, shape, effort);
    mtp_arena_release(arena);
    return span;
}
