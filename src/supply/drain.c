/* A chunk can go back only when all of it is free. Under load that may never happen, though each of
 * its blocks is short-lived, because best fit keeps putting new ones into its holes. So the holes
 * in a window of addresses are withheld as they appear, and new blocks go elsewhere.
 *
 * Withheld bytes do not count against the new limit, or a pool of one large chunk would have
 * nowhere to put those blocks. The old limit still holds. Nobody can tell which blocks will stay,
 * so a window that stops emptying is given up for the next. */
#include "supply/drain.h"

#include "base/tuning.h"
#include "chunk/charge.h"
#include "supply/release.h"

struct drain {
    mtpool *pool;
    struct mtp_range window;
    size_t wanted; /* free bytes that the window is to have */
    size_t free;   /* in the window, at the last walk; withheld ones too */
    size_t busy;   /* and the rest */
};

static bool has_returnable_memory(const struct mtp_span_copy *span)
{
    return span->chunk_use == MTP_CHUNK_SHARED && span->kind != MTP_SPAN_VACANT;
}

/* Full chunks count for nothing, so no time is spent on a model's weights. */
static void widen_window(void *context, const struct mtp_span_copy *span)
{
    struct drain *drain = context;
    if (!has_returnable_memory(span) || span->kind == MTP_SPAN_TAKEN ||
        span->range.end <= drain->window.start || drain->free >= drain->wanted)
        return;
    drain->free += mtp_range_size(span->range);
    drain->window.end =
        max_size(drain->window.end, drain->pool->is_virtual ? span->range.end : span->chunk.end);
}

static void withhold_if_in_window(void *context, const struct mtp_span_copy *span)
{
    struct drain *drain = context;
    struct mtp_heap *heap = mtp_pool_heap(drain->pool);
    if (!has_returnable_memory(span) || span->range.end <= drain->window.start ||
        span->range.start >= drain->window.end)
        return;
    bool is_withheld = span->kind == MTP_SPAN_HOLE ? mtp_heap_withhold(heap, span)
                                                   : span->claimant == &heap->withheld;
    *(is_withheld ? &drain->free : &drain->busy) += mtp_range_size(span->range);
}

static void empty_window(struct drain *drain, size_t limit, struct mtp_watch *watch)
{
    mtpool *pool = drain->pool;
    const mtp_deadline deadline = watch->deadline;
    size_t most_free = 0;
    size_t least_busy = SIZE_MAX;
    mtp_deadline stuck = MTP_NEVER;
    for (unsigned round = 0; least_busy && mtp_back_off_until(&round, stuck);) {
        /* Before the holes go, so that no request finds neither them nor room. */
        most_free = max_size(most_free, drain->free);
        mtp_store_set_ceiling(&pool->store, limit + most_free);
        if (mtp_reclaim_for_release(watch, true) != MTPOOL_OK)
            return;
        drain->free = drain->busy = 0;
        mtp_heap_visit(mtp_pool_heap(pool), withhold_if_in_window, drain);
        if (drain->busy < least_busy) {
            least_busy = drain->busy;
            stuck = min_size(mtp_deadline_in(MTP_LONG_IDLE), deadline);
            round = 0;
        }
    }
}

void mtp_drain(mtpool *pool, size_t limit, uintptr_t *cursor, mtp_deadline deadline)
{
    struct mtp_store *store = &pool->store;
    struct drain drain = {
        .pool = pool,
        .window = {*cursor, *cursor},
        .wanted = max_size(subtract_or_zero(atomic_load(&store->charged), limit),
                           mtp_unused_bytes(pool) / MTP_WINDOWS_A_POOL),
    };
    mtp_heap_visit(mtp_pool_heap(pool), widen_window, &drain);
    *cursor = drain.free >= drain.wanted ? drain.window.end : 0;
    if (pool->is_virtual) /* the last piece can go back only whole */
        drain.window.end += max_size(store->backend.piece_size, store->backend.granularity);

    struct mtp_watch watch = mtp_watch_traffic(pool, deadline);
    empty_window(&drain, limit, &watch);
    mtp_domain_gather(&pool->domain);
    mtp_store_set_ceiling(store, limit);
    mtp_heap_stop_withholding(mtp_pool_heap(pool));
    /* At once, since the threads will soon find those holes again. */
    mtp_release(
        pool, (struct mtp_release){.choice = MTP_UNUSED_ANY, .wanted = SIZE_MAX, .watch = &watch});
    mtp_unwatch_traffic(&watch);
}
