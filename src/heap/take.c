/* Taking spans out of the heap. */
#include "heap/arenas.h"

struct wanted {
    const struct mtp_shape *shape;
    enum mtp_effort effort;
};

static bool choose_backed(struct mtp_space *space, void *context, struct mtp_site *site)
{
    const struct wanted *wanted = context;
    return mtp_fit_backed(space, wanted->shape, wanted->effort, site);
}

static struct mtp_span *take_from(struct mtp_heap *heap, struct mtp_arena *arena,
                                  enum mtp_steal_policy steal_policy, struct wanted wanted)
{
    struct mtp_span *span = mtp_heap_take_site(heap, arena, steal_policy, choose_backed, &wanted);
    if (!span)
        return NULL;
    span->owner = span->owner ? wanted.shape->owner : NULL;
    mtp_chunk_warm(span->chunk, mtp_span_range(span));
    return span;
}

static MTP_NOINLINE struct mtp_span *take_in_general(struct mtp_heap *heap, struct mtp_arena *arena,
                                                     size_t size, struct mtp_owner *owner)
{
    const struct mtp_shape shape = {size, heap->settings.alignment, owner};
    return take_from(heap, arena, MTP_STEAL_IF_CHEAP, (struct wanted){&shape, MTP_LOCAL});
}

/* Whether the smallest fit is also the best, and the block lies at its start and inside it. */
MTP_ALWAYS_INLINE bool is_simple_best_fit(const struct mtp_extent *extent, size_t size,
                                          struct mtp_owner *owner)
{
    return !mtp_extent_is_wilderness(extent) && mtp_extent_data_size(&extent->data) >= size &&
           !mtp_extent_is_usable_for(extent->neighbour[MTP_LOW],
                                     &(struct mtp_shape){.owner = owner});
}

/* What take_with_care() does in the common case, in fewer steps. */
struct mtp_span *mtp_heap_take_simple(struct mtp_heap *heap, size_t size, struct mtp_owner *owner)
{
    mtp_heap_settle(heap, MTP_STEAL_IF_CHEAP);
    struct mtp_arena *arena = mtp_arena_home(heap);
    struct mtp_hold hold = mtp_hold(arena, MTP_STEAL_IF_CHEAP);
    if (unlikely(!hold.space))
        return NULL;
    struct mtp_extent *extent = mtp_smallest_fit(hold.space, size, owner);
    struct mtp_span *span = likely(extent && is_simple_best_fit(extent, size, owner))
                                ? mtp_hold_pop_spare(&hold)
                                : NULL;
    if (unlikely(!span))
        return mtp_end_hold(arena, hold) && !extent ? NULL
                                                    : take_in_general(heap, arena, size, owner);

    uintptr_t start = mtp_extent_start(extent);
    const struct mtp_cut cut = {{start, start + size}, extent->data.chunk, extent->data.owner, 0};
    if (likely(cut.range.end < mtp_extent_end(extent)))
        mtp_space_cut_front(hold.space, extent, cut.range.end);
    else
        mtp_space_remove(hold.space, extent);
    mtp_race_point();
    if (unlikely(!mtp_end_hold(arena, hold)))
        return take_in_general(heap, arena, size, owner);
    mtp_span_begin(span, arena, &cut);
    mtp_chunk_warm(cut.chunk, cut.range);
    return span;
}

/* A pool that is growing misses again and again, and a hold would disturb the arena's threads. */
static bool surely_lacks(struct mtp_arena *arena, const struct mtp_shape *shape)
{
    return !mtp_arena_may_have_pending(arena, shape->owner) &&
           mtp_arena_surely_lacks_hole(arena, shape->size);
}

static struct mtp_span *take_anywhere(struct mtp_heap *heap, enum mtp_steal_policy steal_policy,
                                      struct wanted wanted)
{
    struct mtp_arena *home = mtp_arena_home(heap);
    struct mtp_span *span = NULL;
    if (!surely_lacks(home, wanted.shape) && (span = take_from(heap, home, steal_policy, wanted)))
        return span;
    MTP_FOR_EACH_ARENA (arena, heap) {
        if (arena != home && mtp_arenas_may_lend(home, arena, wanted.effort) &&
            !surely_lacks(arena, wanted.shape) &&
            (span = take_from(heap, arena, steal_policy, wanted))) {
            if (mtp_arenas_may_lend(home, arena, MTP_THOROUGH) && !mtp_arena_is_stalled(home))
                mtp_heap_note_loan(heap, arena, home, span, wanted.shape,
                                   steal_policy == MTP_ALWAYS_STEAL);
            return span;
        }
    }
    return NULL;
}

struct mtp_span *mtp_heap_take(struct mtp_heap *heap, const struct mtp_shape *shape,
                               enum mtp_effort effort)
{
    const struct wanted wanted = {shape, effort};
    if (effort == MTP_LOCAL)
        return shape->alignment == heap->settings.alignment
                   ? mtp_heap_take_simple(heap, shape->size, shape->owner)
                   : take_from(heap, mtp_arena_home(heap), MTP_STEAL_IF_CHEAP, wanted);
    struct mtp_arena *home = mtp_arena_home(heap);
    if (mtp_arena_is_stalled(home))
        mtp_arena_leave_stalled_home(heap, home);
    /* A large arena is stolen only if no other will do. */
    unsigned given_up = mtp_holds_given_up;
    mtp_heap_settle(heap, MTP_STEAL_IF_CHEAP);
    struct mtp_span *span = take_anywhere(heap, MTP_STEAL_IF_CHEAP, wanted);
    if (span || (given_up == mtp_holds_given_up && !atomic_load(&heap->overdue_arenas)))
        return span;
    mtp_heap_settle(heap, MTP_ALWAYS_STEAL);
    return take_anywhere(heap, MTP_ALWAYS_STEAL, wanted);
}
