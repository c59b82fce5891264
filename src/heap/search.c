#include "heap/search.h"

#include "heap/holes.h"

enum {
    /* Holes that are long enough but not aligned, to try before one that surely fits. */
    MISFITS_TO_TRY = 8,
    /* Holes that a claimed span offers with itself, to pass over before settling for one. */
    OFFERED_HOLES_TO_SKIP = 32
};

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
    struct mtp_range range;
    for (struct mtp_span *span = index ? mtp_index_best_fit(index, size) : NULL; span;) {
        if (!offer_holds(arena, span)) {
            span = mtp_index_best_fit(index, size);
        } else if (span->kind == MTP_SPAN_HOLE && mtp_span_serves(span->prev, shape) &&
                   skipped++ < OFFERED_HOLES_TO_SKIP) {
            offer_holds(arena, span->prev);
            span = mtp_index_next(index, span);
        } else if (fits_in(offered_range(span), shape, &range)) {
            return span;
        } else if (misfits++ < MISFITS_TO_TRY) {
            span = mtp_index_next(index, span);
        } else {
            size = shape->size + shape->alignment - arena->heap->alignment;
            span = mtp_index_best_fit(index, size);
        }
    }
    return NULL;
}

static struct mtp_span *smaller_of(struct mtp_span *a, struct mtp_span *b)
{
    return !a || (b && mtp_index_comes_after(a, b)) ? b : a;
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
    site->limit = room.end;
    return true;
}

bool mtp_search_best(struct mtp_arena *arena, const struct mtp_shape *shape, struct mtp_site *site)
{
    /* Holes first, since that may correct the offers of claimed spans. */
    struct mtp_span *hole = best_in(arena, &arena->holes, shape);
    struct mtp_span *best = best_in(arena, claims_of(arena, shape->claimant), shape);
    if (shape->graph_claimant)
        best = smaller_of(best, best_in(arena, claims_of(arena, shape->graph_claimant), shape));
    if (!best || !shape->graph_claimant)
        best = smaller_of(best, hole);
    if (!best)
        return false;
    struct mtp_span *first = first_of_run(best, shape);
    return place(first, (struct mtp_range){first->base, offered_range(best).end}, shape, site);
}

static bool place_backed(struct mtp_span *first, struct mtp_range room,
                         const struct mtp_shape *shape, struct mtp_site *site)
{
    for (struct mtp_range run; mtp_chunk_find_run(mtp_span_chunk(first), MTP_COMMITTED, room, &run);
         room.start = run.end)
        if (place(first, run, shape, site))
            return true;
    return false;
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
        if (mtp_range_size(run) < best_size && place_backed(first, run, shape, &candidate)) {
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
        if (place_backed(hole, mtp_span_range(hole), shape, site))
            return true;
    return false;
}

bool mtp_search_backed(struct mtp_arena *arena, const struct mtp_shape *shape,
                       enum mtp_effort effort, struct mtp_site *site)
{
    if (mtp_search_best(arena, shape, site) &&
        mtp_chunk_warm(mtp_span_chunk(site->first), site->range))
        return true;
    if (effort == MTP_AT_HOME)
        return false;
    bool found = search_runs(claims_of(arena, shape->claimant), shape, site) ||
                 search_runs(claims_of(arena, shape->graph_claimant), shape, site) ||
                 (effort == MTP_EXHAUSTIVE && search_every_hole(&arena->holes, shape, site));
    return found && mtp_chunk_warm(mtp_span_chunk(site->first), site->range);
}

bool mtp_search_at(struct mtp_span *from, const struct mtp_shape *shape, uintptr_t address,
                   struct mtp_site *site)
{
    while (from && mtp_span_end(from) <= address)
        from = from->next;
    if (!mtp_span_serves(from, shape) || address % shape->alignment)
        return false;
    return place(from, (struct mtp_range){address, run_from(from, shape).end}, shape, site);
}
