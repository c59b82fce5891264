#include "heap/search.h"

enum {
    /* Holes that are long enough but not aligned, to try before one that surely fits. */
    MISFITS_TO_TRY = 8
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

static struct mtp_span *best_in(struct mtp_arena *arena, struct mtp_index *index,
                                const struct mtp_shape *shape)
{
    if (!index)
        return NULL;
    struct mtp_span *hole = mtp_index_best_fit(index, shape->size);
    struct mtp_range range;
    for (unsigned misfits = 0; hole && !fits_in(mtp_span_range(hole), shape, &range); misfits++) {
        if (misfits == MISFITS_TO_TRY)
            return mtp_index_best_fit(index,
                                      shape->size + shape->alignment - arena->heap->alignment);
        hole = mtp_index_next(index, hole);
    }
    return hole;
}

static struct mtp_span *smaller_of(struct mtp_span *a, struct mtp_span *b)
{
    return !a || (b && b->size < a->size) ? b : a;
}

/* A stream's claimed spans do not merge with the holes beside them, or a stalled stream would
 * hold those up too. To the stream they are one run all the same. */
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
    struct mtp_span *best = best_in(arena, claims_of(arena, shape->claimant), shape);
    if (shape->patron)
        best = smaller_of(best, best_in(arena, claims_of(arena, shape->patron), shape));
    if (!best || !shape->patron)
        best = smaller_of(best, best_in(arena, &arena->holes, shape));
    if (!best)
        return false;
    struct mtp_span *first = first_of_run(best, shape);
    return place(first, (struct mtp_range){first->base, mtp_span_end(best)}, shape, site);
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
                 search_runs(claims_of(arena, shape->patron), shape, site) ||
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
