/* Taking spans out of an arena. */
#include "arena/holes.h"
#include "arena/search.h"

/* The block gets a new descriptor, so that the free span keeps its own, and its place in a list. */
MTP_ALWAYS_INLINE struct mtp_span *split_off_front(struct mtp_arena *arena, struct mtp_span *rest,
                                                   size_t size)
{
    struct mtp_log *log = arena->log;
    struct mtp_span *span = mtp_arena_pop_spare(arena);
    /* It was a spare when the operation began. */
    span->base = rest->base;
    span->size = size;
    span->prev = rest->prev;
    span->next = rest;
    MTP_STORE_WORD(span->chunk, rest->chunk);
    PUT(log, span->status.word, mtp_status_in(arena, MTP_SPAN_TAKEN).word);
    PUT(log, rest->prev->next, span);
    PUT(log, rest->prev, span);
    PUT(log, rest->base, rest->base + size);
    PUT(log, rest->size, rest->size - size);
    return span;
}

MTP_ALWAYS_INLINE struct mtp_span *take_from_hole(struct mtp_arena *arena, struct mtp_span *hole,
                                                  size_t size)
{
    struct mtp_span *span = hole;
    mtp_hole_unfile(arena, hole);
    if (likely(hole->size > size)) {
        span = split_off_front(arena, hole, size);
        mtp_hole_file(arena, hole);
    } else {
        mtp_span_become(arena, hole, MTP_SPAN_TAKEN);
        MTP_COUNT(arena, hole_count, 0, 1);
    }
    span->claimant = NULL;
    return span;
}

MTP_ALWAYS_INLINE struct mtp_span *take_from_claim(struct mtp_arena *arena, struct mtp_index *index,
                                                   struct mtp_span *claim, size_t size)
{
    struct mtp_span *span = claim;
    mtp_index_remove(arena->log, index, claim);
    if (likely(claim->size > size)) {
        span = split_off_front(arena, claim, size);
        span->claimant = claim->claimant;
        mtp_arena_insert(arena, index, claim, mtp_claim_offer(claim));
    } else {
        mtp_span_unlist(arena, claim);
        mtp_span_become(arena, claim, MTP_SPAN_TAKEN);
    }
    MTP_COUNT(arena, claimed_bytes, 0, size);
    return span;
}

/* The common request in a few steps: no alignment to find, and no run of spans to join. */
MTP_REVOCABLE enum mtp_result mtp_arena_take_simple(struct mtp_arena *arena, void *arguments)
{
    struct mtp_taking *taking = arguments;
    size_t size = taking->shape.size;
    struct mtp_span *span = mtp_index_best_fit(&arena->holes, size);
    struct mtp_index *claims = mtp_claims_index(arena, taking->shape.claimant);
    struct mtp_span *claim = claims ? mtp_index_best_fit(claims, size) : NULL;
    if (claim && (!span || mtp_span_is_before(claim, span->key, span->base)))
        span = claim;
    if (unlikely(!span))
        return MTP_NOT_FOUND;
    if (unlikely(!arena->spares || (arena->settings.granule && mtp_span_is_frontier(span)) ||
                 (claims && (span->size < size || mtp_span_serves(span->prev, &taking->shape)))))
        return mtp_arena_take(arena, taking);
    taking->span = span == claim ? take_from_claim(arena, claims, claim, size)
                                 : take_from_hole(arena, span, size);
    MTP_COUNT(arena, taken_bytes, size, 0);
    return MTP_DONE;
}

MTP_REVOCABLE enum mtp_result mtp_arena_take(struct mtp_arena *arena, void *arguments)
{
    struct mtp_taking *taking = arguments;
    struct mtp_claimant *claimant = taking->shape.claimant;
    struct mtp_site site;
    bool found = mtp_search_backed(arena, &taking->shape, taking->effort, &site);
    if (!mtp_log_has_room(arena->log))
        return MTP_UNFINISHED; /* it has been correcting offers */
    if (!found)
        return MTP_NOT_FOUND;
    if (!mtp_arena_has_spares(arena, 2))
        return MTP_NEEDS_SPARES;

    /* Claims and holes can alternate for any length. A long run becomes one claim by stages. */
    struct mtp_span *last = site.first;
    for (unsigned spans = 1; spans < MTP_MOST_SPANS_A_SITE && mtp_span_end(last) < site.range.end;
         spans++)
        last = last->next;
    struct mtp_range range = {site.range.start, min_size(site.range.end, mtp_span_end(last))};
    taking->span = mtp_span_carve(arena, site.first, range, claimant);
    if (range.end == site.range.end)
        return MTP_DONE;
    mtp_span_unfile(arena, taking->span);
    mtp_span_free(arena, taking->span, claimant);
    return MTP_UNFINISHED;
}

/* ---- Leases ---- */

/* A site, widened to whole granules wherever an end of it is vacant. */
struct extent {
    struct mtp_range range;
    size_t vacant_bytes;
    size_t vacant_spans;
    uintptr_t vacant_until;
};

MTP_ALWAYS_INLINE struct extent widen(const struct mtp_site *site, size_t granule)
{
    struct extent extent = {.range = site->range};
    for (struct mtp_span *span = site->first;; span = span->next) {
        if (mtp_span_kind(span) == MTP_SPAN_VACANT) {
            uintptr_t start = max_size(span->base, align_down(site->range.start, granule));
            uintptr_t end = min_size(mtp_span_end(span), align_up(site->range.end, granule));
            extent.range.start = min_size(extent.range.start, start);
            extent.range.end = max_size(extent.range.end, end);
            extent.vacant_bytes += end - start;
            extent.vacant_spans++;
            extent.vacant_until = mtp_span_end(span);
        }
        if (mtp_span_end(span) >= site->range.end)
            return extent;
    }
}

MTP_REVOCABLE enum mtp_result mtp_arena_lease(struct mtp_arena *arena, void *arguments)
{
    struct mtp_leasing *leasing = arguments;
    const struct mtp_lease_terms *terms = &leasing->terms;
    struct mtp_site site;
    if (leasing->address
            ? !mtp_search_at(arena, leasing->anchor, &leasing->shape, leasing->address, &site)
            : !mtp_search_vacant(arena, &leasing->shape, terms->grower, &site))
        return MTP_NOT_FOUND;
    struct extent extent = widen(&site, arena->settings.granule);
    if (extent.vacant_bytes > terms->room)
        return MTP_OVER_ROOM;
    if (!mtp_arena_has_spares(arena, 2))
        return MTP_NEEDS_SPARES;
    if (2 * extent.vacant_spans > leasing->spares)
        return MTP_UNFINISHED;

    extent.range.end += mtp_bytes_ahead(terms, site.range.end,
                                        (struct mtp_range){extent.range.end, extent.vacant_until},
                                        extent.vacant_bytes, arena->settings.granule);
    leasing->span = mtp_span_carve(arena, site.first, extent.range, leasing->shape.claimant);
    leasing->block = site.range;
    return MTP_DONE;
}
