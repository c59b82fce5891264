/* The general operation that takes a span: choose a site in an arena, cut it out, and give it a
 * descriptor. */
#include "heap/arenas.h"

struct mtp_span *mtp_heap_take_site(struct mtp_heap *heap, struct mtp_arena *arena,
                                    enum mtp_steal_policy steal_policy, mtp_site_chooser *choose,
                                    void *context)
{
    /* A descriptor popped from the arena is ours only if the hold succeeds. A freshly allocated one
     * is ours regardless, so it is kept across retries. */
    struct mtp_span *fresh = NULL;
    struct mtp_span *span;
    struct mtp_cut cut;
    struct mtp_hold hold;
    do {
        span = NULL;
        struct mtp_site site;
        hold = mtp_hold(arena, steal_policy);
        if (!hold.space || !choose(hold.space, context, &site) ||
            !mtp_space_can_cut(hold.space, &site))
            continue;
        span = fresh ? fresh : mtp_hold_pop_spare(&hold);
        if (!span)
            span = fresh = mtp_span_create(&heap->descriptors, arena->number);
        if (span)
            cut = mtp_space_cut(hold.space, &site);
        mtp_race_point();
    } while (hold.space && !mtp_end_hold(arena, hold));

    if (fresh && fresh != span)
        mtp_span_destroy(&heap->descriptors, fresh);
    if (!span)
        return NULL;
    mtp_span_begin(span, arena, &cut);
    return span;
}

struct revisit {
    const struct mtp_extent_data *seen;
    struct mtp_range range;
};

static bool choose_seen(struct mtp_space *space, void *context, struct mtp_site *site)
{
    const struct revisit *revisit = context;
    const struct mtp_extent_data *seen = revisit->seen;
    for (enum mtp_side side = MTP_LOW; side <= MTP_HIGH; side++) {
        struct mtp_extent *extent = mtp_space_find(space, side, seen->edge[side]);
        if (mtp_extent_is(extent, seen->status.kind) && extent->data.chunk == seen->chunk &&
            extent->data.owner == seen->owner &&
            extent->data.status.chunk_use == seen->status.chunk_use &&
            mtp_extent_start(extent) <= revisit->range.start &&
            mtp_extent_end(extent) >= revisit->range.end) {
            *site = (struct mtp_site){extent, revisit->range};
            return true;
        }
    }
    return false;
}

struct mtp_span *mtp_heap_take_seen(struct mtp_heap *heap, struct mtp_arena *arena,
                                    const struct mtp_extent_data *seen, struct mtp_range range)
{
    return mtp_heap_take_site(heap, arena, MTP_ALWAYS_STEAL, choose_seen,
                              &(struct revisit){seen, range});
}
