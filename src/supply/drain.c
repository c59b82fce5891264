/* A chunk can be released only when all of it is free. Under load that may never happen, even if
 * every block is short-lived, because new blocks keep going into the chunk's holes and slabs. So a
 * drain chooses a window of addresses, and quarantines the memory there as it becomes free. New
 * blocks then have to go elsewhere.
 *
 * Quarantined bytes do not count against the new limit, or a pool of one large chunk would have
 * nowhere to put the new blocks. That exemption is capped at `most_held`, because a new chunk may
 * be drained in its turn. There is no telling which blocks are long-lived, so when a window stops
 * emptying, the drain moves on to the next. */
#include "supply/drain.h"

#include "base/tuning.h"
#include "chunk/charge.h"
#include "slab/lists.h"
#include "supply/reclaim.h"
#include "supply/release.h"

struct mtp_drain mtp_drain_begin(mtpool *pool, size_t limit)
{
    return (struct mtp_drain){.pool = pool,
                              .limit = limit,
                              .most_held = atomic_load(&pool->store.charged) + limit,
                              .deadline = mtp_deadline_in(MTP_DRAIN_TIMEOUT)};
}

static bool has_returnable_memory(const struct mtp_heap_entry *span)
{
    return span->chunk_use == MTP_CHUNK_SHARED && span->kind != MTP_DECOMMITTED_EXTENT;
}

/* ---- Choosing a window ---- */

struct choice {
    const struct mtp_drain *drain;
    size_t wanted;   /* the free bytes that the window should contain */
    uintptr_t below; /* entries that start at or above this address are ignored */
    size_t found;    /* the free bytes in `window` */
    struct mtp_range window;
};

/* Extends the window over one entry of the heap. Only free bytes count towards the window's size,
 * so that a turn is not wasted on long-lived blocks such as a model's weights. */
static void widen_window(void *context, const struct mtp_heap_entry *seen)
{
    struct choice *choice = context;
    if (!has_returnable_memory(seen) || seen->range.end <= choice->drain->cursor ||
        seen->range.start >= choice->below)
        return;
    struct mtp_range unit = choice->drain->pool->is_virtual ? seen->range : seen->chunk_range;
    choice->window.start = min_size(choice->window.start, unit.start);
    choice->window.end = max_size(choice->window.end, unit.end);
    choice->found += seen->span ? 0 : mtp_range_size(seen->range);
}

static struct choice survey(struct choice choice, uintptr_t below,
                            void (*visit)(struct mtp_heap *, mtp_visitor *, void *))
{
    choice.below = below;
    MTP_FOR_EACH_HEAP (heap, &choice.drain->pool->domain)
        visit(heap, widen_window, &choice);
    return choice;
}

/* Finds the shortest window after the cursor that has enough free bytes. The heap is visited in no
 * particular order, so the window's end is found by bisection. */
static struct choice choose_window(struct mtp_drain *drain)
{
    mtpool *pool = drain->pool;
    struct mtp_store *store = &pool->store;
    struct choice choice = {
        .drain = drain,
        .wanted = max_size(subtract_or_zero(atomic_load(&store->charged), drain->limit),
                           mtp_unused_bytes(pool) / MTP_WINDOWS_PER_POOL),
        .window.start = UINTPTR_MAX,
    };
    struct choice all = survey(choice, UINTPTR_MAX, mtp_heap_visit_extents);
    struct mtp_range ends =
        all.found >= choice.wanted ? all.window : (struct mtp_range){UINTPTR_MAX, UINTPTR_MAX};
    while (mtp_range_size(ends) > pool->alignment) {
        uintptr_t middle = ends.start + mtp_range_size(ends) / 2;
        bool suffices = survey(choice, middle, mtp_heap_visit_extents).found >= choice.wanted;
        *(suffices ? &ends.end : &ends.start) = middle;
    }
    choice = survey(choice, ends.end, mtp_heap_visit);
    drain->cursor = choice.found >= choice.wanted ? choice.window.end : 0;
    if (pool->is_virtual) /* the last piece can only be released whole */
        choice.window.end += max_size(store->backend.piece_size, store->backend.granularity);
    return choice;
}

/* ---- Emptying a window ---- */

struct pass {
    struct mtp_range window;
    struct mtp_heap *heap;
    size_t quarantined; /* bytes of the window that are in quarantine */
    size_t busy;        /* bytes of the window that are not */
};

static void quarantine_if_in_window(void *context, const struct mtp_heap_entry *span)
{
    struct pass *pass = context;
    if (!has_returnable_memory(span) || span->range.end <= pass->window.start ||
        !mtp_heap_window_has(pass->heap, max_size(span->range.start, pass->window.start),
                             span->chunk_birth))
        return;
    bool is_quarantined = span->kind == MTP_HOLE ? mtp_heap_quarantine(pass->heap, span)
                                                 : span->owner == &pass->heap->quarantined;
    *(is_quarantined ? &pass->quarantined : &pass->busy) += mtp_range_size(span->range);
}

static struct pass quarantine_window(struct mtp_domain *domain, struct mtp_range window)
{
    struct pass pass = {.window = window};
    MTP_FOR_EACH_HEAP (heap, domain) {
        pass.heap = heap;
        mtp_heap_visit(heap, quarantine_if_in_window, &pass);
    }
    size_t in_slabs = mtp_slabs_quarantine(&domain->slabs);
    pass.quarantined += in_slabs;
    pass.busy -= min_size(in_slabs, pass.busy);
    return pass;
}

/* Sets the ceiling to the new limit plus the exemption for quarantined bytes. */
static void exempt_from_limit(const struct mtp_drain *drain, size_t quarantined)
{
    mtp_store_set_ceiling(&drain->pool->store,
                          min_size(drain->limit + quarantined, drain->most_held));
}

static void set_window(struct mtp_domain *domain, struct mtp_range window)
{
    MTP_FOR_EACH_HEAP (heap, domain)
        mtp_heap_set_window(heap, window);
}

/* Collects and quarantines repeatedly, until the window is empty or has stopped emptying. */
static void empty_window(const struct mtp_drain *drain, struct choice choice,
                         struct mtp_watch *watch)
{
    size_t most_quarantined = choice.found;
    size_t least_busy = SIZE_MAX;
    mtp_deadline progress_deadline = MTP_NEVER;
    /* Raise the ceiling before the holes disappear, or a request would find no room. */
    exempt_from_limit(drain, most_quarantined);
    set_window(&drain->pool->domain, choice.window);
    for (unsigned round = 0; least_busy && mtp_back_off_until(&round, progress_deadline);) {
        if (mtp_collect_and_wait(watch, true) != MTPOOL_OK)
            return;
        struct pass pass = quarantine_window(&drain->pool->domain, choice.window);
        most_quarantined = max_size(most_quarantined, pass.quarantined);
        exempt_from_limit(drain, most_quarantined);
        if (pass.busy < least_busy) {
            least_busy = pass.busy;
            progress_deadline = min_size(mtp_deadline_in(MTP_LONG_IDLE), drain->deadline);
            round = 0;
        }
    }
}

void mtp_drain_next_window(struct mtp_drain *drain)
{
    mtpool *pool = drain->pool;
    struct mtp_watch watch = mtp_watch_changes(pool, drain->deadline);
    empty_window(drain, choose_window(drain), &watch);
    exempt_from_limit(drain, 0);
    mtp_reclaim(pool, (struct mtp_reclaim){
                          .mode = MTP_RECLAIM_THOROUGH, .watch = &watch, .wanted = SIZE_MAX});
    /* End the quarantine only after the release, or a thread might allocate in the window again. */
    set_window(&pool->domain, (struct mtp_range){0, 0});
    mtp_end_quarantine(pool);
    mtp_unwatch_changes(&watch);
}
