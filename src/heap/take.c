/* Taking committed spans: the fast path in the home arena, and the search of the other arenas. */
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

/* Takes the best fit in one arena, or returns NULL. */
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

/* The fallback of mtp_heap_take_simple(). */
static MTP_NOINLINE struct mtp_span *take_in_general(struct mtp_heap *heap, struct mtp_arena *arena,
                                                     size_t size, struct mtp_owner *owner)
{
    const struct mtp_shape shape = {size, heap->settings.alignment, owner};
    return take_from(heap, arena, MTP_STEAL_IF_CHEAP, (struct wanted){&shape, MTP_LOCAL});
}

/* Whether the general search would put the block at the start of this smallest fit, and entirely
 * inside it. It would not if the extent is wilderness, if it fits only together with the hole after
 * it, or if its run starts further down. */
MTP_ALWAYS_INLINE bool is_simple_best_fit(const struct mtp_extent *extent, size_t size,
                                          struct mtp_owner *owner)
{
    return !mtp_extent_is_wilderness(extent) && mtp_extent_data_size(&extent->data) >= size &&
           !mtp_extent_is_usable_for(extent->neighbour[MTP_LOW],
                                     &(struct mtp_shape){.owner = owner});
}

/* The common case is to cut the front off one extent, using a spare descriptor from the arena.
 * Every other case, and a hold that is stolen, falls back on take_in_general(). */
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

/* Tests without a hold whether an arena cannot serve a request. A growing pool misses again and
 * again, and holding every arena each time would disturb their threads. */
static bool surely_lacks(struct mtp_arena *arena, const struct mtp_shape *shape)
{
    return !mtp_arena_may_have_pending(arena, shape->owner) &&
           mtp_arena_surely_lacks_hole(arena, shape->size);
}

/* Tries the home arena, and then every other arena that the effort allows. */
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
    /* Stealing a large arena is expensive, so the first pass skips stalled ones. The second pass
     * steals them, and runs only if the first skipped something. */
    unsigned given_up = mtp_holds_given_up;
    mtp_heap_settle(heap, MTP_STEAL_IF_CHEAP);
    struct mtp_span *span = take_anywhere(heap, MTP_STEAL_IF_CHEAP, wanted);
    if (span || (given_up == mtp_holds_given_up && !atomic_load(&heap->overdue_arenas)))
        return span;
    mtp_heap_settle(heap, MTP_ALWAYS_STEAL);
    return take_anywhere(heap, MTP_ALWAYS_STEAL, wanted);
}
