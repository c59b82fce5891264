#include "arena/search.h"

#include "arena/holes.h"
#include "base/tuning.h"

MTP_REVOCABLE_STATIC bool fits_in(struct mtp_range room, const struct mtp_shape *shape,
                                  struct mtp_range *range)
{
    size_t skipped = -room.start & (shape->alignment - 1);
    if (mtp_range_size(room) < skipped + shape->size)
        return false;
    *range = (struct mtp_range){room.start + skipped, room.start + skipped + shape->size};
    return true;
}

/* False if it had to be filed anew. */
MTP_REVOCABLE_STATIC bool offer_holds(struct mtp_arena *arena, struct mtp_span *span)
{
    if (mtp_span_kind(span) != MTP_SPAN_CLAIMED || span->key == mtp_claim_offer(span))
        return true;
    struct mtp_index *index = mtp_claims_index(arena, span->claimant);
    mtp_index_remove(arena->log, index, span);
    mtp_arena_insert(arena, index, span, mtp_claim_offer(span));
    return false;
}

MTP_REVOCABLE_STATIC struct mtp_range offered_range(const struct mtp_span *span)
{
    return (struct mtp_range){span->base, span->base + span->key};
}

MTP_REVOCABLE_STATIC struct mtp_span *best_in(struct mtp_arena *arena, struct mtp_index *index,
                                              const struct mtp_shape *shape)
{
    size_t size = shape->size;
    unsigned misfits = 0;
    unsigned skipped = 0;
    struct mtp_span *frontier = NULL;
    struct mtp_range range;
    for (struct mtp_span *span = index ? mtp_index_from(index, size, 0) : NULL;
         span && mtp_log_has_room(arena->log);) {
        if (!offer_holds(arena, span)) {
            frontier = NULL;
            span = mtp_index_from(index, size, 0);
        } else if (mtp_span_kind(span) == MTP_SPAN_HOLE && mtp_span_serves(span->prev, shape) &&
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
            size = shape->size + shape->alignment - arena->settings.alignment;
            frontier = NULL;
            span = mtp_index_from(index, size, 0);
        }
    }
    return frontier;
}

MTP_REVOCABLE_STATIC struct mtp_span *better_of(struct mtp_span *a, struct mtp_span *b)
{
    if (!a || !b)
        return a ? a : b;
    if (mtp_span_is_frontier(a) != mtp_span_is_frontier(b))
        return mtp_span_is_frontier(a) ? b : a;
    return mtp_span_is_before(b, a->key, a->base) ? b : a;
}

/* To a claimant, its spans and the holes beside them are one run. */
MTP_REVOCABLE_STATIC struct mtp_span *first_of_run(struct mtp_span *span,
                                                   const struct mtp_shape *shape)
{
    while (mtp_span_serves(span->prev, shape))
        span = span->prev;
    return span;
}

MTP_REVOCABLE_STATIC struct mtp_range run_from(const struct mtp_span *first,
                                               const struct mtp_shape *shape)
{
    const struct mtp_span *last = first;
    while (mtp_span_serves(last->next, shape))
        last = last->next;
    return (struct mtp_range){first->base, mtp_span_end(last)};
}

MTP_REVOCABLE_STATIC bool place(struct mtp_span *first, struct mtp_range room,
                                const struct mtp_shape *shape, struct mtp_site *site)
{
    if (!fits_in(room, shape, &site->range))
        return false;
    while (mtp_span_end(first) <= site->range.start)
        first = first->next;
    site->first = first;
    return true;
}

MTP_REVOCABLE_STATIC bool search_best(struct mtp_arena *arena, const struct mtp_shape *shape,
                                      struct mtp_site *site)
{
    /* Holes first, since that may correct the offers of claimed spans. */
    struct mtp_span *hole = best_in(arena, &arena->holes, shape);
    struct mtp_span *best = best_in(arena, mtp_claims_index(arena, shape->claimant), shape);
    if (shape->graph_claimant)
        best =
            better_of(best, best_in(arena, mtp_claims_index(arena, shape->graph_claimant), shape));
    if (!best || !shape->graph_claimant)
        best = better_of(best, hole);
    if (!best)
        return false;
    struct mtp_span *first = first_of_run(best, shape);
    return place(first, (struct mtp_range){first->base, offered_range(best).end}, shape, site);
}

/* Each run is tried once, from its first claim. Those with large claims are the likeliest. */
MTP_REVOCABLE_STATIC bool search_runs(struct mtp_index *claims, const struct mtp_shape *shape,
                                      enum mtp_effort effort, struct mtp_site *site)
{
    size_t best_size = SIZE_MAX;
    size_t tries = effort == MTP_EXHAUSTIVE ? MTP_TRIES_BEFORE_FAILING : MTP_RUNS_TO_TRY;
    for (struct mtp_span *span = claims ? mtp_index_largest(claims) : NULL; span && tries--;
         span = mtp_index_previous(claims, span)) {
        struct mtp_span *first = mtp_span_kind(span->prev) == MTP_SPAN_HOLE ? span->prev : span;
        if (effort != MTP_EXHAUSTIVE)
            first = first_of_run(first, shape);
        else if (mtp_span_serves(first->prev, shape))
            continue;
        struct mtp_range run = run_from(first, shape);
        if (mtp_range_size(run) < best_size && place(first, run, shape, site))
            best_size = mtp_range_size(run);
    }
    return best_size != SIZE_MAX;
}

/* The index knows nothing of alignment, and a request that fails must not walk the heap. So this
 * tries both ends: the tightest holes may have held just such a block, and the largest are the
 * likeliest to hold one by chance. */
MTP_REVOCABLE_STATIC bool search_for_alignment(struct mtp_index *holes,
                                               const struct mtp_shape *shape, struct mtp_site *site)
{
    struct mtp_span *hole = mtp_index_from(holes, shape->size, 0);
    for (unsigned tries = MTP_TRIES_BEFORE_FAILING; hole && tries--;
         hole = mtp_index_next(holes, hole))
        if (place(hole, mtp_span_range(hole), shape, site))
            return true;
    hole = hole ? mtp_index_largest(holes) : NULL;
    for (unsigned tries = MTP_TRIES_BEFORE_FAILING; hole && hole->size >= shape->size && tries--;
         hole = mtp_index_previous(holes, hole))
        if (place(hole, mtp_span_range(hole), shape, site))
            return true;
    return false;
}

MTP_REVOCABLE bool mtp_search_backed(struct mtp_arena *arena, const struct mtp_shape *shape,
                                     enum mtp_effort effort, struct mtp_site *site)
{
    if (search_best(arena, shape, site))
        return true;
    return effort != MTP_AT_HOME &&
           (search_runs(mtp_claims_index(arena, shape->claimant), shape, effort, site) ||
            search_runs(mtp_claims_index(arena, shape->graph_claimant), shape, effort, site) ||
            (effort == MTP_EXHAUSTIVE && search_for_alignment(&arena->holes, shape, site)));
}

/* ---- Sites that may be vacant ---- */

MTP_REVOCABLE_STATIC bool may_lease(const struct mtp_span *span, const struct mtp_shape *shape)
{
    return mtp_span_serves(span, shape) || mtp_span_kind(span) == MTP_SPAN_VACANT;
}

MTP_REVOCABLE_STATIC bool place_from(struct mtp_span *first, uintptr_t address,
                                     const struct mtp_shape *shape, struct mtp_site *site)
{
    const struct mtp_span *last = first;
    for (unsigned spans = 1;
         spans < MTP_MOST_SPANS_A_SITE && mtp_span_end(last) < address + shape->size &&
         may_lease(last->next, shape);
         spans++)
        last = last->next;
    return place(first, (struct mtp_range){address, mtp_span_end(last)}, shape, site);
}

MTP_REVOCABLE_STATIC bool place_around(struct mtp_span *vacant, const struct mtp_shape *shape,
                                       struct mtp_site *site)
{
    if (!vacant)
        return false;
    struct mtp_span *first = vacant;
    for (unsigned spans = 1;
         spans < MTP_MOST_SPANS_A_SITE / 2 && mtp_span_serves(first->prev, shape); spans++)
        first = first->prev;
    return place_from(first, align_up(first->base, shape->alignment), shape, site);
}

/* Every other stream's range ends in a vacant span, so the walk may be as long as there are
 * streams.
 */
MTP_REVOCABLE_STATIC struct mtp_span *first_for(const struct mtp_claimant *grower,
                                                struct mtp_index *index, struct mtp_span *vacant)
{
    while (vacant && grower && vacant->chunk->grown_by != grower)
        vacant = mtp_index_next(index, vacant);
    return vacant;
}

MTP_REVOCABLE bool mtp_search_vacant(struct mtp_arena *arena, const struct mtp_shape *shape,
                                     const struct mtp_claimant *grower, struct mtp_site *site)
{
    /* A block that was freed and decommitted leaves part of a granule at each end, so a vacant span
     * somewhat too short may be just the place for another of its size. */
    struct mtp_index *index = &arena->vacant;
    struct mtp_span *vacant =
        mtp_index_from(index, subtract_or_zero(shape->size, 2 * arena->settings.granule), 0);
    for (unsigned misfits = 0;
         (vacant = first_for(grower, index, vacant)) && misfits < MTP_MISFITS_TO_TRY; misfits++) {
        if (place_around(vacant, shape, site))
            return true;
        vacant = mtp_index_next(index, vacant);
    }
    size_t surely_fits = shape->size + subtract_or_zero(shape->alignment, arena->settings.granule);
    return place_around(first_for(grower, index, mtp_index_from(index, surely_fits, 0)), shape,
                        site) ||
           place_around(first_for(grower, index, mtp_index_largest(index)), shape, site);
}

/* ---- From an address to its span. No index is kept for that, which every split and merge would
 * pay for. The caller has looked in the address map for a block not far above. If there is none,
 * the address is near the end of its segment, or in one of the few spans that are very large. ----
 */

MTP_REVOCABLE_STATIC struct mtp_span *walk_to(struct mtp_span *span, uintptr_t address)
{
    for (unsigned steps = 0; steps < MTP_STEPS_FROM_AN_ANCHOR; steps++) {
        if (address - span->base < span->size)
            return span;
        span = address < span->base ? span->prev : span->next;
    }
    return NULL;
}

MTP_REVOCABLE_STATIC struct mtp_span *very_large_around(const struct mtp_index *index,
                                                        uintptr_t address)
{
    for (struct mtp_span *span = index ? mtp_index_largest(index) : NULL;
         span && span->key >= MTP_REACH_FOR_AN_ANCHOR / MTP_MOST_SPANS_A_SITE;
         span = mtp_index_previous(index, span))
        if (address - span->base < span->size)
            return span;
    return NULL;
}

MTP_REVOCABLE_STATIC struct mtp_span *span_around(struct mtp_arena *arena, struct mtp_span *anchor,
                                                  const struct mtp_shape *shape, uintptr_t address)
{
    struct mtp_span *segment = mtp_segment_around(arena, address);
    if (!segment)
        return NULL;
    bool is_near =
        anchor && mtp_arena_has(arena, anchor) && anchor->base - segment->base < segment->size;
    struct mtp_span *span = walk_to(is_near ? anchor : segment->prev, address);
    if (!span)
        span = very_large_around(&arena->holes, address);
    if (!span)
        span = very_large_around(&arena->vacant, address);
    return span ? span : very_large_around(mtp_claims_index(arena, shape->claimant), address);
}

MTP_REVOCABLE bool mtp_search_at(struct mtp_arena *arena, struct mtp_span *anchor,
                                 const struct mtp_shape *shape, uintptr_t address,
                                 struct mtp_site *site)
{
    struct mtp_span *span = span_around(arena, anchor, shape, address);
    return span && may_lease(span, shape) && address % shape->alignment == 0 &&
           place_from(span, address, shape, site);
}
