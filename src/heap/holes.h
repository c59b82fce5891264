/* Splitting, merging and filing the spans of an arena that the caller holds.
 *
 * Two invariants hold whenever the arena is released:
 *  - no two neighbours are holes that could be one;
 *  - every edge of a hole lies on a granule boundary or in a committed granule, so that a vacant
 *    granule has one holder. */
#ifndef MTP_HEAP_HOLES_H
#define MTP_HEAP_HOLES_H

#include "heap/arena.h"

enum {
    MTP_SPANS_A_TAKE = 4, /* a remainder and a margin on each side */
    MTP_MOST_SPARE_SPANS = 256
};

struct mtp_span *mtp_span_create(struct mtp_heap *heap);
bool mtp_arena_restock(struct mtp_arena *arena);

/* Makes sure of the descriptors for one take. False for lack of metadata. */
static inline bool mtp_arena_stock(struct mtp_arena *arena)
{
    return likely(arena->spare_count >= MTP_SPANS_A_TAKE) || mtp_arena_restock(arena);
}

static inline void mtp_arena_count_taken(struct mtp_arena *arena, size_t added, size_t removed)
{
    store_relaxed(&arena->taken_bytes, load_relaxed(&arena->taken_bytes) + added - removed);
}

/* Cuts an unfiled span at an address inside it, and returns the upper part, unfiled too. */
static inline struct mtp_span *mtp_span_split(struct mtp_arena *arena, struct mtp_span *span,
                                              uintptr_t address)
{
    struct mtp_span *upper = container_of(mtp_list_pop(&arena->spare_spans), struct mtp_span, link);
    arena->spare_count--;
    upper->base = address;
    upper->size = mtp_span_end(span) - address;
    upper->kind = MTP_SPAN_TAKEN;
    upper->epoch = span->epoch;
    upper->claimant = span->claimant;
    store_release(&upper->chunk, mtp_span_chunk(span));
    store_relaxed(&upper->arena, arena->number);
    upper->prev = span;
    upper->next = span->next;
    if (likely(upper->next))
        upper->next->prev = upper;
    span->next = upper;
    span->size -= upper->size;
    return upper;
}

/* Makes an unfiled span and its unfiled upper neighbour one. */
static inline void mtp_span_absorb_next(struct mtp_arena *arena, struct mtp_span *span)
{
    struct mtp_span *upper = span->next;
    span->size += upper->size;
    span->next = upper->next;
    if (likely(span->next))
        span->next->prev = span;
    if (likely(arena->spare_count < MTP_MOST_SPARE_SPANS)) {
        mtp_list_push(&arena->spare_spans, &upper->link);
        arena->spare_count++;
    } else {
        mtp_stack_push(&arena->heap->spare_spans, &upper->link);
    }
}

static inline void mtp_hole_file(struct mtp_arena *arena, struct mtp_span *span)
{
    span->kind = MTP_SPAN_HOLE;
    span->stale = false;
    mtp_index_insert(&arena->holes, span);
}

/* A claimed span does not merge with the hole after it, or a stalled stream would hold that up too.
 * But it offers its claimant both, so that a stream places blocks as a plain thread would. Others
 * change the hole without telling it, so searches check the offer. */
static inline size_t mtp_claim_offer(const struct mtp_span *span)
{
    const struct mtp_span *next = span->next;
    return span->size + (next && next->kind == MTP_SPAN_HOLE ? next->size : 0);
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
