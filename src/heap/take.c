/* Taking spans that have memory behind them. */
#include "heap/arenas.h"
#include "heap/lending.h"

MTP_ALWAYS_INLINE struct mtp_span *take_from(struct mtp_heap *heap, struct mtp_arena *arena,
                                             mtp_operation *operation, struct mtp_taking *taking)
{
    enum mtp_result result;
    do
        result = mtp_arena_run(heap, arena, operation, taking);
    while (unlikely(result == MTP_UNFINISHED));
    if (unlikely(result != MTP_DONE))
        return NULL;
    if (heap->settings.granule)
        mtp_chunk_warm(taking->span->chunk, mtp_span_range(taking->span));
    return taking->span;
}

struct mtp_span *mtp_heap_take_simple(struct mtp_heap *heap, size_t size,
                                      struct mtp_claimant *claimant)
{
    struct mtp_taking taking = {.shape = {size, heap->settings.alignment, claimant, NULL}};
    return take_from(heap, mtp_arena_home(heap), mtp_arena_take_simple, &taking);
}

static bool has_claims_in(const struct mtp_arena *arena, struct mtp_claimant *claimant)
{
    return claimant && atomic_load(&claimant->has_used[arena->number_in_pool]);
}

/* A pool that is growing misses again and again, and a hold would disturb the arena's threads. */
static bool surely_lacks(struct mtp_arena *arena, const struct mtp_shape *shape)
{
    return !has_claims_in(arena, shape->claimant) && !has_claims_in(arena, shape->graph_claimant) &&
           mtp_surely_lacks_hole(arena, shape->size);
}

struct mtp_span *mtp_heap_take(struct mtp_heap *heap, const struct mtp_shape *shape,
                               enum mtp_effort effort)
{
    if (effort == MTP_AT_HOME && shape->alignment == heap->settings.alignment &&
        !shape->graph_claimant)
        return mtp_heap_take_simple(heap, shape->size, shape->claimant);
    struct mtp_taking taking = {.shape = *shape, .effort = effort};
    struct mtp_arena *home = mtp_arena_home(heap);
    struct mtp_span *span = take_from(heap, home, mtp_arena_take, &taking);
    if (span || effort == MTP_AT_HOME)
        return span;
    MTP_FOR_EACH_ARENA (arena, heap) {
        if (arena == home || !mtp_arenas_may_trade(home, arena, effort) ||
            surely_lacks(arena, shape) || !(span = take_from(heap, arena, mtp_arena_take, &taking)))
            continue;
        if (mtp_arenas_may_trade(home, arena, MTP_THOROUGH))
            mtp_heap_note_loan(heap, arena, home, span);
        return span;
    }
    return NULL;
}
