/* Taking spans out of the heap. */
#include "heap/arenas.h"
#include "heap/lending.h"

struct mtp_span *mtp_heap_take_site(struct mtp_heap *heap, struct mtp_arena *arena,
                                    enum mtp_insistence insistence, mtp_site_chooser *choose,
                                    void *context)
{
    struct mtp_span *fresh = NULL; /* the caller's own, whoever commits */
    struct mtp_span *span;
    struct mtp_cut cut;
    struct mtp_hold hold;
    do {
        span = NULL;
        struct mtp_site site;
        hold = mtp_hold(arena, insistence);
        if (!hold.space || !choose(hold.space, context, &site) ||
            !mtp_space_can_cut(hold.space, &site))
            continue;
        span = fresh ? fresh : mtp_hold_pop_spare(&hold);
        if (!span)
            span = fresh = mtp_span_create(&heap->descriptors, arena->number);
        if (span)
            cut = mtp_space_cut(hold.space, &site);
        mtp_race_point();
    } while (hold.space && !mtp_commit(arena, hold));

    if (fresh && fresh != span)
        mtp_span_destroy(&heap->descriptors, fresh);
    if (!span)
        return NULL;
    mtp_span_begin(span, arena, &cut);
    return span;
}

/* ---- What has been seen ---- */

struct revisit {
    const struct mtp_fact *seen;
    struct mtp_range range;
};

static bool choose_seen(struct mtp_space *space, void *context, struct mtp_site *site)
{
    const struct revisit *revisit = context;
    const struct mtp_fact *seen = revisit->seen;
    for (enum mtp_side side = MTP_LOW; side <= MTP_HIGH; side++) {
        struct mtp_extent *extent = mtp_space_find(space, side, seen->edge[side]);
        if (mtp_extent_is(extent, seen->status.kind) && extent->fact.chunk == seen->chunk &&
            extent->fact.claimant == seen->claimant &&
            extent->fact.status.chunk_use == seen->status.chunk_use &&
            mtp_extent_start(extent) <= revisit->range.start &&
            mtp_extent_end(extent) >= revisit->range.end) {
            *site = (struct mtp_site){extent, revisit->range};
            return true;
        }
    }
    return false;
}

struct mtp_span *mtp_heap_take_seen(struct mtp_heap *heap, struct mtp_arena *arena,
                                    const struct mtp_fact *seen, struct mtp_range range)
{
    return mtp_heap_take_site(heap, arena, MTP_INSIST, choose_seen, &(struct revisit){seen, range});
}

/* ---- The best fit ---- */

struct wish {
    const struct mtp_shape *shape;
    enum mtp_effort effort;
};

static bool choose_backed(struct mtp_space *space, void *context, struct mtp_site *site)
{
    const struct wish *wish = context;
    return mtp_fit_backed(space, wish->shape, wish->effort, site);
}

static struct mtp_span *take_from(struct mtp_heap *heap, struct mtp_arena *arena,
                                  enum mtp_insistence insistence, struct wish wish)
{
    struct mtp_span *span = mtp_heap_take_site(heap, arena, insistence, choose_backed, &wish);
    if (!span)
        return NULL;
    /* Of the shape's two claimants, this is the one whose claims nobody else gets. */
    span->claimant = span->claimant ? wish.shape->claimant : NULL;
    mtp_chunk_warm(span->chunk, mtp_span_range(span));
    return span;
}

static MTP_NOINLINE struct mtp_span *take_with_care(struct mtp_heap *heap, struct mtp_arena *arena,
                                                    size_t size, struct mtp_claimant *claimant)
{
    const struct mtp_shape shape = {size, heap->settings.alignment, claimant};
    return take_from(heap, arena, MTP_UNLESS_COSTLY, (struct wish){&shape, MTP_AT_HOME});
}

/* Whether the smallest fit is also the best, and the block lies at its start and inside it. */
MTP_ALWAYS_INLINE bool is_plainly_best(const struct mtp_extent *extent, size_t size,
                                       struct mtp_claimant *claimant)
{
    return !mtp_extent_is_frontier(extent) && mtp_fact_size(&extent->fact) >= size &&
           !mtp_extent_serves(extent->neighbour[MTP_LOW],
                              &(struct mtp_shape){.claimant = claimant});
}

/* What take_with_care() does in the common case, in fewer steps. */
struct mtp_span *mtp_heap_take_simple(struct mtp_heap *heap, size_t size,
                                      struct mtp_claimant *claimant)
{
    mtp_heap_settle(heap, MTP_UNLESS_COSTLY);
    struct mtp_arena *arena = mtp_arena_home(heap);
    struct mtp_hold hold = mtp_hold(arena, MTP_UNLESS_COSTLY);
    if (unlikely(!hold.space))
        return NULL;
    struct mtp_extent *extent = mtp_smallest_fit(hold.space, size, claimant);
    struct mtp_span *span = likely(extent && is_plainly_best(extent, size, claimant))
                                ? mtp_hold_pop_spare(&hold)
                                : NULL;
    if (unlikely(!span))
        return mtp_commit(arena, hold) && !extent ? NULL
                                                  : take_with_care(heap, arena, size, claimant);

    uintptr_t start = mtp_extent_start(extent);
    const struct mtp_cut cut = {
        {start, start + size}, extent->fact.chunk, extent->fact.claimant, 0};
    if (likely(cut.range.end < mtp_extent_end(extent)))
        mtp_space_cut_front(hold.space, extent, cut.range.end);
    else
        mtp_space_remove(hold.space, extent);
    mtp_race_point();
    if (unlikely(!mtp_commit(arena, hold)))
        return take_with_care(heap, arena, size, claimant);
    mtp_span_begin(span, arena, &cut);
    mtp_chunk_warm(cut.chunk, cut.range);
    return span;
}

/* A pool that is growing misses again and again, and a hold would disturb the arena's threads. */
static bool surely_lacks(struct mtp_arena *arena, const struct mtp_shape *shape)
{
    return !mtp_arena_may_have_claims(arena, shape->claimant) &&
           mtp_arena_surely_lacks_hole(arena, shape->size);
}

static struct mtp_span *take_anywhere(struct mtp_heap *heap, enum mtp_insistence insistence,
                                      struct wish wish)
{
    struct mtp_arena *home = mtp_arena_home(heap);
    struct mtp_span *span = NULL;
    if (!surely_lacks(home, wish.shape) && (span = take_from(heap, home, insistence, wish)))
        return span;
    MTP_FOR_EACH_ARENA (arena, heap) {
        if (arena != home && mtp_arenas_may_trade(home, arena, wish.effort) &&
            !surely_lacks(arena, wish.shape) && (span = take_from(heap, arena, insistence, wish))) {
            if (mtp_arenas_may_trade(home, arena, MTP_THOROUGH) && !mtp_arena_is_stalled(home))
                mtp_heap_note_loan(heap, arena, home, span, wish.shape, insistence == MTP_INSIST);
            return span;
        }
    }
    return NULL;
}

struct mtp_span *mtp_heap_take(struct mtp_heap *heap, const struct mtp_shape *shape,
                               enum mtp_effort effort)
{
    const struct wish wish = {shape, effort};
    if (effort == MTP_AT_HOME)
        return shape->alignment == heap->settings.alignment
                   ? mtp_heap_take_simple(heap, shape->size, shape->claimant)
                   : take_from(heap, mtp_arena_home(heap), MTP_UNLESS_COSTLY, wish);
    struct mtp_arena *home = mtp_arena_home(heap);
    if (mtp_arena_is_stalled(home))
        mtp_arena_leave_stalled_home(heap, home);
    /* A large arena is stolen only if no other will do. */
    unsigned given_up = mtp_holds_given_up;
    mtp_heap_settle(heap, MTP_UNLESS_COSTLY);
    struct mtp_span *span = take_anywhere(heap, MTP_UNLESS_COSTLY, wish);
    if (span || (given_up == mtp_holds_given_up && !atomic_load(&heap->overdue_arenas)))
        return span;
    mtp_heap_settle(heap, MTP_INSIST);
    return take_anywhere(heap, MTP_INSIST, wish);
}
