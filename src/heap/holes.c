#include "heap/holes.h"

/* ---- Lists. A stale reader of a block's description may load these links, so they are atomic, and
 * stored as in mtp_span_describe(). ---- */

void mtp_span_list(_Atomic(struct mtp_span *) *list, struct mtp_span *span)
{
    struct mtp_span *next = load_relaxed(list);
    span->is_listed = true;
    span->stale = false;
    store_release(&span->next_listed, next);
    store_release(&span->listed_at, list);
    store_relaxed(list, span);
    if (next)
        store_release(&next->listed_at, &span->next_listed);
}

void mtp_span_unlist(struct mtp_span *span)
{
    struct mtp_span *next = load_relaxed(&span->next_listed);
    span->is_listed = false;
    store_release(load_relaxed(&span->listed_at), next);
    if (next)
        store_release(&next->listed_at, load_relaxed(&span->listed_at));
}

/* ---- Filing ---- */

static MTP_NOINLINE struct mtp_claims *open_claims(struct mtp_arena *arena,
                                                   struct mtp_claimant *claimant)
{
    struct mtp_claims *claims = mtp_meta_alloc(arena->heap->meta, sizeof *claims);
    if (!claims)
        return &arena->parked;
    claims->claimant = claimant;
    mtp_list_push(&arena->claims, &claims->link);
    return claimant->claims[arena->number] = claims;
}

static inline struct mtp_claims *claims_for(struct mtp_arena *arena, const struct mtp_span *span)
{
    struct mtp_claims *claims = span->claimant->claims[arena->number];
    if (unlikely(span->flags & MTP_SPAN_DIRECT))
        return &arena->parked;
    return likely(claims) ? claims : open_claims(arena, span->claimant);
}

MTP_ALWAYS_INLINE void file_claim(struct mtp_claims *claims, struct mtp_span *span)
{
    if (!claims->index.count || mtp_epoch_precedes(span->epoch, claims->oldest_epoch))
        claims->oldest_epoch = span->epoch;
    span->kind = claims->claimant ? MTP_SPAN_CLAIMED : MTP_SPAN_PARKED;
    mtp_index_insert_as(&claims->index, span, mtp_claim_offer(span));
}

void mtp_span_file(struct mtp_arena *arena, struct mtp_span *span)
{
    if (span->claimant) {
        file_claim(claims_for(arena, span), span);
    } else if (span->flags & MTP_SPAN_DIRECT) {
        span->kind = MTP_SPAN_SPENT;
        mtp_span_list(&arena->spent, span);
    } else if (span->flags & MTP_SPAN_UNBACKED) {
        span->kind = MTP_SPAN_VACANT;
        mtp_index_insert(&arena->vacant, span);
        if (span->size == mtp_range_size(mtp_span_chunk(span)->usable))
            mtp_span_list(&arena->spent, span);
    } else {
        mtp_hole_file(arena, span);
    }
}

void mtp_span_unfile(struct mtp_arena *arena, struct mtp_span *span)
{
    if (span->kind == MTP_SPAN_HOLE)
        mtp_index_remove(&arena->holes, span);
    else if (span->kind == MTP_SPAN_CLAIMED)
        mtp_index_remove(&span->claimant->claims[arena->number]->index, span);
    else if (span->kind == MTP_SPAN_PARKED)
        mtp_index_remove(&arena->parked.index, span);
    else if (span->kind == MTP_SPAN_VACANT)
        mtp_index_remove(&arena->vacant, span);
    if (span->is_listed)
        mtp_span_unlist(span);
    span->kind = MTP_SPAN_TAKEN;
}

/* ---- Merging ---- */

MTP_ALWAYS_INLINE void merge_in_hole(struct mtp_arena *arena, struct mtp_span *span)
{
    if (span->next && span->next->kind == MTP_SPAN_HOLE) {
        mtp_hole_unfile(arena, span->next);
        mtp_span_absorb_next(arena, span);
    }
    if (span->prev && span->prev->kind == MTP_SPAN_HOLE) {
        span = span->prev;
        mtp_hole_unfile(arena, span);
        mtp_span_absorb_next(arena, span);
    }
    mtp_hole_file(arena, span);
}

static MTP_NOINLINE void merge_in_vacant(struct mtp_arena *arena, struct mtp_span *span)
{
    if (span->next && span->next->kind == MTP_SPAN_VACANT) {
        mtp_span_unfile(arena, span->next);
        mtp_span_absorb_next(arena, span);
    }
    if (span->prev && span->prev->kind == MTP_SPAN_VACANT) {
        span = span->prev;
        mtp_span_unfile(arena, span);
        mtp_span_absorb_next(arena, span);
    }
    mtp_span_file(arena, span);
}

/* A merged span waits for the later epoch, which is worth it only to a claimant that reuses it. */
static inline bool shares_claim(const struct mtp_span *neighbour, const struct mtp_span *span)
{
    return neighbour && neighbour->kind == MTP_SPAN_CLAIMED &&
           neighbour->claimant == span->claimant &&
           (span->claimant->reuses || neighbour->epoch == span->epoch);
}

MTP_ALWAYS_INLINE void absorb_next_claim(struct mtp_arena *arena, struct mtp_span *span)
{
    if (mtp_epoch_precedes(span->epoch, span->next->epoch))
        span->epoch = span->next->epoch;
    mtp_span_absorb_next(arena, span);
}

static void merge_in_claim(struct mtp_arena *arena, struct mtp_span *span)
{
    struct mtp_claims *claims = claims_for(arena, span);
    if (shares_claim(span->next, span)) {
        mtp_index_remove(&claims->index, span->next);
        absorb_next_claim(arena, span);
    }
    if (shares_claim(span->prev, span)) {
        span = span->prev;
        mtp_index_remove(&claims->index, span);
        absorb_next_claim(arena, span);
    }
    file_claim(claims, span);
}

void mtp_span_merge_in(struct mtp_arena *arena, struct mtp_span *span)
{
    while (span->claimant && unlikely(mtp_epoch_is_done(span->claimant, span->epoch)))
        mtp_span_stamp(span, atomic_load(&span->claimant->heir));
    if (span->claimant)
        merge_in_claim(arena, span);
    else if (likely(!span->flags))
        merge_in_hole(arena, span);
    else if (span->flags & MTP_SPAN_UNBACKED)
        merge_in_vacant(arena, span);
    else
        mtp_span_file(arena, span);
}

/* ---- Carving ---- */

struct mtp_span *mtp_span_carve(struct mtp_arena *arena, struct mtp_span *first,
                                struct mtp_range range, struct mtp_claimant *claimant)
{
    struct mtp_span *span = first;
    mtp_span_unfile(arena, first);
    if (first->base < range.start) {
        span = mtp_span_split(arena, first, range.start);
        mtp_span_file(arena, first);
    }

    bool claimed = span->claimant != NULL;
    for (struct mtp_span *last = span;; last = span->next) {
        if (last != span) {
            mtp_span_unfile(arena, last);
            claimed |= last->claimant != NULL;
        }
        if (mtp_span_end(last) > range.end)
            mtp_span_file(arena, mtp_span_split(arena, last, range.end));
        if (last != span)
            mtp_span_absorb_next(arena, span);
        if (mtp_span_end(span) == range.end)
            break;
    }
    span->flags &= MTP_SPAN_DIRECT;
    span->claimant = claimed ? claimant : NULL;
    mtp_arena_count_taken(arena, span->size, 0);
    return span;
}
