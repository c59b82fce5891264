#include "heap/holes.h"

enum {
    SPANS_A_BATCH = 31
};

/* ---- Descriptors ---- */

/* Made in batches, to align them: processors fetch cache lines in aligned pairs. */
struct mtp_span *mtp_span_create(struct mtp_heap *heap)
{
    struct mtp_link *spare = mtp_stack_pop(&heap->spare_spans);
    if (spare)
        return container_of(spare, struct mtp_span, link);
    void *batch = mtp_meta_alloc(heap->meta, (SPANS_A_BATCH + 1) * sizeof(struct mtp_span));
    if (!batch)
        return NULL;
    struct mtp_span *spans = (void *)align_up((uintptr_t)batch, sizeof *spans);
    for (size_t i = SPANS_A_BATCH - 1; i > 0; i--)
        mtp_stack_push(&heap->spare_spans, &spans[i].link);
    return spans;
}

bool mtp_arena_restock(struct mtp_arena *arena)
{
    for (; arena->spare_count < MTP_SPANS_A_TAKE; arena->spare_count++) {
        struct mtp_span *span = mtp_span_create(arena->heap);
        if (!span)
            return false;
        mtp_list_push(&arena->spare_spans, &span->link);
    }
    return true;
}

/* ---- Claims ---- */

static bool epoch_precedes(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

static bool epoch_is_done(struct mtp_claimant *claimant, uint32_t epoch)
{
    /* Pairs with the store in mtp_heap_finish_epoch(). */
    return epoch_precedes(epoch, load_acquire(&claimant->first_undone_epoch));
}

/* The caller queued its device work before this. If it reads an epoch that is being closed, the
 * closer has yet to record the fence, which therefore covers that work. If it reads the next one,
 * it also sees `unfenced` cleared, and sets it again. */
static void stamp(struct mtp_span *span, struct mtp_claimant *claimant)
{
    span->claimant = claimant;
    if (claimant) {
        span->epoch = atomic_load(&claimant->open_epoch);
        mtp_race_point();
        mtp_claimant_mark_unfenced(claimant);
    }
}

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
    if (!claims->index.rows_used || epoch_precedes(span->epoch, claims->oldest_epoch))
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
    span->kind = MTP_SPAN_TAKEN;
}

/* ---- Merging ---- */

MTP_ALWAYS_INLINE void merge_in_hole(struct mtp_arena *arena, struct mtp_span *span)
{
    if (span->next && span->next->kind == MTP_SPAN_HOLE) {
        mtp_index_remove(&arena->holes, span->next);
        mtp_span_absorb_next(arena, span);
    }
    if (span->prev && span->prev->kind == MTP_SPAN_HOLE) {
        span = span->prev;
        mtp_index_remove(&arena->holes, span);
        mtp_span_absorb_next(arena, span);
    }
    mtp_hole_file(arena, span);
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
    if (epoch_precedes(span->epoch, span->next->epoch))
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
    while (span->claimant && unlikely(epoch_is_done(span->claimant, span->epoch)))
        stamp(span, atomic_load(&span->claimant->heir));
    if (span->claimant)
        merge_in_claim(arena, span);
    else if (likely(!span->flags))
        merge_in_hole(arena, span);
    else
        mtp_span_file(arena, span);
}

static MTP_NOINLINE struct mtp_span *absorb_margins(struct mtp_arena *arena, struct mtp_span *span)
{
    unsigned flags = span->flags;
    span->flags &= MTP_SPAN_DIRECT;
    if (flags & MTP_SPAN_WITH_NEXT)
        mtp_span_absorb_next(arena, span);
    if (flags & MTP_SPAN_WITH_PREV) {
        span->prev->claimant = span->claimant;
        span->prev->epoch = span->epoch;
        span = span->prev;
        mtp_span_absorb_next(arena, span);
    }
    return span;
}

static inline void take_back(struct mtp_arena *arena, struct mtp_span *span)
{
    if (unlikely(span->flags))
        span = absorb_margins(arena, span);
    mtp_arena_count_taken(arena, 0, span->size);
    mtp_span_merge_in(arena, span);
}

/* Another thread's arena is left to that thread, which then never finds it held. */
void mtp_heap_give(struct mtp_heap *heap, struct mtp_span *span, struct mtp_claimant *claimant)
{
    stamp(span, claimant);
    struct mtp_arena *arena = mtp_arena_of(heap, span);
    if (likely(arena == mtp_arena_home(heap) && mtp_arena_try_lock(arena))) {
        bool still_here = load_relaxed(&span->arena) == arena->number;
        if (likely(still_here))
            take_back(arena, span);
        mtp_arena_unlock(arena);
        if (likely(still_here))
            return;
    }
    mtp_inbox_push(&arena->inbox, &span->link);
}

/* ---- Catching up ---- */

static void ripen(struct mtp_arena *arena, struct mtp_claims *claims)
{
    if (!claims->index.rows_used ||
        (claims->claimant && !epoch_is_done(claims->claimant, claims->oldest_epoch)))
        return;

    /* Out of the index first, since merging would change it under the walk. */
    struct mtp_link *ripe = NULL;
    bool any_left = false;
    for (struct mtp_span *span = mtp_index_best_fit(&claims->index, 0), *next; span; span = next) {
        next = mtp_index_next(&claims->index, span);
        if (epoch_is_done(span->claimant, span->epoch)) {
            mtp_span_unfile(arena, span);
            mtp_list_push(&ripe, &span->link);
        } else if (!any_left || epoch_precedes(span->epoch, claims->oldest_epoch)) {
            claims->oldest_epoch = span->epoch;
            any_left = true;
        }
    }
    for (struct mtp_link *link; (link = mtp_list_pop(&ripe));)
        mtp_span_merge_in(arena, container_of(link, struct mtp_span, link));
}

void mtp_arena_catch_up(struct mtp_arena *arena)
{
    struct mtp_heap *heap = arena->heap;
    uint32_t epochs_finished = load_acquire(&heap->epochs_finished);
    if (arena->epochs_seen != epochs_finished) {
        arena->epochs_seen = epochs_finished;
        for (struct mtp_link *link = arena->claims; link; link = link->next)
            ripen(arena, container_of(link, struct mtp_claims, link));
    }

    struct mtp_link *frees = mtp_inbox_take_all(&arena->inbox);
    for (struct mtp_link *link; (link = mtp_list_pop(&frees));) {
        struct mtp_span *span = container_of(link, struct mtp_span, link);
        struct mtp_arena *owner = mtp_arena_of(heap, span);
        if (likely(owner == arena)) {
            take_back(arena, span);
        } else {
            mtp_inbox_push(&owner->inbox, link);
            atomic_fetch_add(&heap->moves, 1);
        }
    }
}

void mtp_heap_finish_epoch(struct mtp_heap *heap, struct mtp_claimant *claimant, uint32_t epoch)
{
    store_release(&claimant->first_undone_epoch, epoch + 1);
    atomic_fetch_add(&heap->epochs_finished, 1);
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
    span->claimant = claimed ? claimant : NULL;
    mtp_arena_count_taken(arena, span->size, 0);
    return span;
}
