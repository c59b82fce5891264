/* A heap's arenas, and running operations on them with what those need in stock.
 *
 * Arenas only spread contention, and keep NUMA nodes apart. Every thread of a node starts in the
 * same one, so uncontended use is true best fit. */
#ifndef MTP_HEAP_ARENAS_H
#define MTP_HEAP_ARENAS_H

#include "base/tuning.h"
#include "heap/heap.h"
#include "heap/hold.h"

static inline struct mtp_arena *mtp_arena_at(struct mtp_heap *heap, size_t number)
{
    return load_acquire(&heap->arenas[number]); /* pairs with the swap in mtp_arena_open() */
}

/* For lack of metadata it gives arena 0. */
struct mtp_arena *mtp_arena_open(struct mtp_heap *heap, size_t number);

static inline struct mtp_arena *mtp_arena_home(struct mtp_heap *heap)
{
    unsigned number = mtp_home_number(&heap->settings);
    struct mtp_arena *arena = mtp_arena_at(heap, number);
    return likely(arena) ? arena : mtp_arena_open(heap, number);
}

static inline bool mtp_arenas_may_trade(const struct mtp_arena *a, const struct mtp_arena *b,
                                        enum mtp_effort effort)
{
    return mtp_group_is_in(mtp_groups_within(&a->settings, a->number, effort), b->number);
}

/* NULL starts and ends the walk. */
static inline struct mtp_arena *mtp_arena_next(struct mtp_heap *heap, const struct mtp_arena *arena)
{
    /* Pairs with the update in mtp_arena_open(). */
    uint64_t later =
        load_acquire(&heap->open_arenas) & (arena ? (UINT64_MAX - 1) << arena->number : UINT64_MAX);
    struct mtp_arena *next = NULL;
    for (; later && !next; later &= later - 1)
        next = mtp_arena_at(heap, lowest_bit(later));
    return next;
}

#define MTP_FOR_EACH_ARENA(each, heap)                                                             \
    for (struct mtp_arena * (each) = NULL; ((each) = mtp_arena_next(heap, each));)

/* A descriptor for the caller to bring to an operation, or NULL for lack of metadata. */
static inline struct mtp_span *mtp_heap_create_spare(struct mtp_heap *heap)
{
    return mtp_span_create(&heap->descriptors, mtp_home_number(&heap->settings));
}

/* False for lack of metadata. */
bool mtp_arena_restock(struct mtp_heap *heap, struct mtp_arena *arena);
void mtp_arena_tend(struct mtp_heap *heap, struct mtp_arena *arena);

/* MTP_NEEDS_SPARES means that there is no metadata for them. */
MTP_ALWAYS_INLINE enum mtp_result mtp_arena_run(struct mtp_heap *heap, struct mtp_arena *arena,
                                                mtp_operation *operation, void *arguments)
{
    enum mtp_result result;
    do
        result = mtp_hold_and_run(arena, operation, arguments);
    while (unlikely(result == MTP_NEEDS_SPARES) && mtp_arena_restock(heap, arena));
    if (unlikely(MTP_PEEK(arena->crowded_index) ||
                 MTP_PEEK(arena->spare_count) > MTP_MOST_SPARE_SPANS))
        mtp_arena_tend(heap, arena);
    return result;
}

static inline struct mtp_arena *mtp_arena_of(struct mtp_heap *heap, const struct mtp_span *span)
{
    return mtp_arena_at(heap, mtp_span_peek(span).arena - 1U);
}

/* In the arena of a taken span, wherever that is by now. */
MTP_ALWAYS_INLINE enum mtp_result mtp_arena_run_for(struct mtp_heap *heap,
                                                    const struct mtp_span *span,
                                                    mtp_operation *operation, void *arguments)
{
    enum mtp_result result;
    do
        result = mtp_arena_run(heap, mtp_arena_of(heap, span), operation, arguments);
    while (unlikely(result == MTP_ELSEWHERE));
    return result;
}

bool mtp_claims_open_index(struct mtp_heap *heap, struct mtp_claims *claims);

/* Without an index, a claimant's spans are parked until their epoch is done. False for that. */
static inline bool mtp_claims_prepare(struct mtp_heap *heap, struct mtp_claimant *claimant,
                                      const struct mtp_arena *arena)
{
    struct mtp_claims *claims = &claimant->claims[arena->number_in_pool];
    return likely(load_relaxed(&claims->index)) ||
           (claimant->reuses && mtp_claims_open_index(heap, claims));
}

#endif
