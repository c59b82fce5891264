/* Filing, merging and carving the free spans of an arena that the caller has locked.
 *
 * A free span is *filed* in the index for its kind, and is unfiled before it changes. Whenever the
 * arena is unlocked, no two neighbours are both holes or both vacant; check.c has all the rules. */
#ifndef MTP_HEAP_HOLES_H
#define MTP_HEAP_HOLES_H

#include "heap/descriptor.h"

static inline void mtp_arena_count_taken(struct mtp_arena *arena, size_t added, size_t removed)
{
    MTP_ASSERT(load_relaxed(&arena->taken_bytes) >= removed);
    store_relaxed(&arena->taken_bytes, load_relaxed(&arena->taken_bytes) + added - removed);
}

/* ---- What can go back to the back end.
 *
 * A pool at its limit looks for that at every miss, so it must not have to walk the heap. A hole of
 * two granules or more always has a whole one in it, and the index leads to those. The few others
 * that will do are also on the arena's `returnable` list. Spent direct chunks and wholly vacant
 * ranges are on its `spent` list. ---- */

static inline bool mtp_hole_is_listed(const struct mtp_heap *heap, const struct mtp_span *hole)
{
    size_t granule = heap->granule;
    if (granule ? hole->size >= heap->listed_below ||
                      align_up(hole->base, granule) + granule > mtp_span_end(hole)
                : hole->prev || hole->next)
        return false;
    return mtp_span_chunk(hole)->use == MTP_CHUNK_SHARED;
}

void mtp_span_list(_Atomic(struct mtp_span *) *list, struct mtp_span *span);
void mtp_span_unlist(struct mtp_span *span);

/* ---- Filing ---- */

static inline void mtp_hole_file(struct mtp_arena *arena, struct mtp_span *span)
{
    span->kind = MTP_SPAN_HOLE;
    mtp_index_insert(&arena->holes, span);
    if (unlikely(mtp_hole_is_listed(arena->heap, span)))
        mtp_span_list(&arena->returnable, span);
}

static inline void mtp_hole_unfile(struct mtp_arena *arena, struct mtp_span *span)
{
    mtp_index_remove(&arena->holes, span);
    if (unlikely(span->is_listed))
        mtp_span_unlist(span);
}

/* A claimed span does not merge with the hole after it, or a stalled stream would hold that up too.
 * Yet a stream should place blocks as a plain thread would, for which the two are one. So the claim
 * is filed under the size of both: its *offer*.
 *
 *   | block | claimed |   hole   | block |
 *           '------ offer -------'
 *
 * Others change the hole without telling the claim, so searches check the offer. */
static inline size_t mtp_claim_offer(const struct mtp_span *span)
{
    const struct mtp_span *next = span->next;
    return span->size + (next && next->kind == MTP_SPAN_HOLE ? next->size : 0);
}

static inline bool mtp_epoch_precedes(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

static inline bool mtp_epoch_is_done(struct mtp_claimant *claimant, uint32_t epoch)
{
    /* Pairs with the store in mtp_heap_finish_epoch(). */
    return mtp_epoch_precedes(epoch, load_acquire(&claimant->first_undone_epoch));
}

/* Sets a span aside for a claimant's open epoch or, with NULL, for anyone.
 *
 * The caller queued its device work before this. If it reads an epoch that is being closed, the
 * closer has yet to record the fence, which therefore covers that work. If it reads the next one,
 * it also sees `unfenced` cleared, and sets it again. */
static inline void mtp_span_stamp(struct mtp_span *span, struct mtp_claimant *claimant)
{
    span->claimant = claimant;
    if (claimant) {
        span->epoch = atomic_load(&claimant->open_epoch);
        mtp_race_point();
        mtp_claimant_note_given(claimant, 1, span->size);
    }
}

/* These two handle every kind of free span, by its `claimant` and `flags`. */
void mtp_span_file(struct mtp_arena *arena, struct mtp_span *span);
void mtp_span_unfile(struct mtp_arena *arena, struct mtp_span *span);

/* Frees an unfiled span and merges it with its neighbours. */
void mtp_span_merge_in(struct mtp_arena *arena, struct mtp_span *span);

/* Takes `range` out of the free spans that begin with `first`, which holds its start. The arena
 * must be stocked. The result has `claimant` if any part of it was claimed, and otherwise none. */
struct mtp_span *mtp_span_carve(struct mtp_arena *arena, struct mtp_span *first,
                                struct mtp_range range, struct mtp_claimant *claimant);

#endif
