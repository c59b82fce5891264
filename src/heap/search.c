#include "heap/search.h"

#include "base/tuning.h"
#include "heap/holes.h"

static struct mtp_index *claims_of(struct mtp_arena *arena, struct mtp_claimant *claimant)
{
    struct mtp_claims *claims = claimant ? claimant->claims[arena->number] : NULL;
    return claims ? &claims->index : NULL;
}

static bool fits_in(struct mtp_range room, const struct mtp_shape *shape, struct mtp_range *range)
{
    size_t skipped = -room.start & (shape->alignment - 1);
    if (mtp_range_size(room) < skipped + shape->size)
        return false;
    *range = (struct mtp_range){room.start + skipped, room.start + skipped + shape->size};
    return true;
}

/* False if it had to be filed anew. */
static bool offer_holds(struct mtp_arena *arena, struct mtp_span *span)
{
    if (span->kind != MTP_SPAN_CLAIMED || mtp_index_key(span) == mtp_claim_offer(span))
        return true;
    mtp_span_unfile(arena, span);
    mtp_span_file(arena, span);
    return false;
}

static struct mtp_range offered_range(const struct mtp_span *span)
{
    return (struct mtp_range){span->base, span->base + mtp_index_key(span)};
}

static struct mtp_span *best_in(struct mtp_arena *arena, struct mtp_index *index,
                                const struct mtp_shape *shape)
{
    size_t size = shape->size;
    unsigned misfits = 0;
    unsigned skipped = 0;
    struct mtp_span *frontier = NULL;
    struct mtp_range range;
    for (struct mtp_span *span = index ? mtp_index_best_fit(index, size) : NULL; span;) {
        if (!offer_holds(arena, span)) {
            frontier = NULL;
            span = mtp_index_best_fit(index, size);
        } else if (span->kind == MTP_SPAN_HOLE && mtp_span_serves(span->prev, shape) &&
                   skipped++ < MTP_OFFERED_HOLES_TO_SKIP) {
            offer_holds(arena, span->prev);
            span = mtp_index_next(index, span);
        } else if (fits_in(offered_range(span), shape, &range)) {
            if (!mtp_span_is_frontier(span))
                return span;
            if (frontier)
                break;
            frontier = span;
            span = mtp_index_next(index, span);
        } else if (misfits++ < MTP_MISFITS_TO_TRY) {
            span = mtp_index_next(index, span);
        } else {
            size = shape->size + shape->alignment - arena->heap->alignment;
            frontier = NULL;
            span = mtp_index_best_fit(index, size);
        }
    }
    return frontier;
}

static struct mtp_span *better_of(struct mtp_span *a, struct mtp_span *b)
{
    if (!a || !b)
        return a ? a : b;
    if (mtp_span_is_frontier(a) != mtp_span_is_frontier(b))
        return mtp_span_is_frontier(a) ? b : a;
    return mtp_index_comes_after(a, b) ? b : a;
}

/* To a claimant, its spans and the holes beside them are one run. */
static struct mtp_span *first_of_run(struct mtp_span *span, const struct mtp_shape *shape)
{
    while (mtp_span_serves(span->prev, shape))
        span = span->prev;
    return span;
}

static struct mtp_range run_from(const struct mtp_span *first, const struct mtp_shape *shape)
{
    const struct mtp_span *last = first;
    while (mtp_span_serves(last->next, shape))
        last = last->next;
    return (struct mtp_range){first->base, mtp_span_end(last)};
}

static bool place(struct mtp_span *first, struct mtp_range room, const struct mtp_shape *shape,
                  struct mtp_site *site)
{
    if (!fits_in(room, shape, &site->range))
        return false;
    while (mtp_span_end(first) <= site->range.start)
        first = first->next;
    site->first = first;
    return true;
}

static bool search_best(struct mtp_arena *arena, const struct mtp_shape *shape,
                        struct mtp_site *site)
{
    /* Holes first, since that may correct the offers of claimed spans. */
    struct mtp_span *hole = best_in(arena, &arena->holes, shape);
    struct mtp_span *best = best_in(arena, claims_of(arena, shape->claimant), shape);
    if (shape->graph_claimant)
        best = better_of(best, best_in(arena, claims_of(arena, shape->graph_claimant), shape));
    if (!best || !shape->graph_claimant)
        best = better_of(best, hole);
    if (!best)
        return false;
    struct mtp_span *first = first_of_run(best, shape);
    return place(first, (struct mtp_range){first->base, offered_range(best).end}, shape, site);
}

/* Each run is tried once, from its first claimed span. */
static bool search_runs(struct mtp_index *claims, const struct mtp_shape *shape,
                        struct mtp_site *site)
{
    size_t best_size = SIZE_MAX;
    for (struct mtp_span *span = claims ? mtp_index_best_fit(claims, 0) : NULL; span;
         span = mtp_index_next(claims, span)) {
        struct mtp_span *first =
            span->prev && span->prev->kind == MTP_SPAN_HOLE ? span->prev : span;
        if (mtp_span_serves(first->prev, shape))
            continue;
        struct mtp_range run = run_from(first, shape);
        struct mtp_site candidate;
        if (mtp_range_size(run) < best_size && place(first, run, shape, &candidate)) {
            best_size = mtp_range_size(run);
            *site = candidate;
        }
    }
    return best_size != SIZE_MAX;
}

static bool search_every_hole(struct mtp_index *holes, const struct mtp_shape *shape,
                              struct mtp_site *site)
{
    for (struct mtp_span *hole = mtp_index_best_fit(holes, shape->size); hole;
         hole = mtp_index_next(holes, hole))
        if (place(hole, mtp_span_range(hole), shape, site))
            return true;
    return false;
}

bool mtp_search_backed(struct mtp_arena *arena, const struct mtp_shape *shape,
                       enum mtp_effort effort, struct mtp_site *site)
{
    if (search_best(arena, shape, site))
        return true;
    return effort != MTP_AT_HOME &&
           (search_runs(claims_of(arena, shape->claimant), shape, site) ||
            search_runs(claims_of(arena, shape->graph_claimant), shape, site) ||
            (effort == MTP_EXHAUSTIVE && search_every_hole(&arena->holes, shape, site)));
}

/* ---- Sites that may be vacant ---- */

static bool may_lease(const struct mtp_span *span, const struct mtp_shape *shape)
{
    return mtp_span_serves(span, shape) || (span && span->kind == MTP_SPAN_VACANT);
}

static bool place_from(struct mtp_span *first, uintptr_t address, const struct mtp_shape *shape,
                       struct mtp_site *site)
{
    const struct mtp_span *last = first;
    while (mtp_span_end(last) < address + shape->size && may_lease(last->next, shape))
        last = last->next;
    return place(first, (struct mtp_range){address, mtp_span_end(last)}, shape, site);
}

static bool place_around(struct mtp_span *vacant, const struct mtp_shape *shape,
                         struct mtp_site *site)
{
    if (!vacant)
        return false;
    struct mtp_span *first = first_of_run(vacant, shape);
    return place_from(first, align_up(first->base, shape->alignment), shape, site);
}

bool mtp_search_vacant(struct mtp_arena *arena, const struct mtp_shape *shape,
                       struct mtp_site *site)
{
    /* A block that was freed and decommitted leaves part of a granule at each end, so a vacant span
     * somewhat too short may be just the place for another of its size. */
    struct mtp_index *index = &arena->vacant;
    struct mtp_span *vacant =
        mtp_index_best_fit(index, subtract_or_zero(shape->size, 2 * arena->heap->granule));
    for (unsigned misfits = 0; vacant && misfits < MTP_MISFITS_TO_TRY; misfits++) {
        if (place_around(vacant, shape, site))
            return true;
        vacant = mtp_index_next(index, vacant);
    }
    size_t surely_fits = shape->size + subtract_or_zero(shape->alignment, arena->heap->granule);
    return place_around(mtp_index_best_fit(index, surely_fits), shape, site) ||
           place_around(mtp_index_largest(index), shape, site);
}

bool mtp_search_at(struct mtp_span *from, const struct mtp_shape *shape, uintptr_t address,
                   struct mtp_site *site)
{
    while (from && mtp_span_end(from) <= address)
        from = from->next;
    return may_lease(from, shape) && address % shape->alignment == 0 &&
           place_from(from, address, shape, site);
}
