#include "chunk/purged.h"

#include "chunk/charge.h"
#include "chunk/hooks.h"

struct mtp_range mtp_page_set_pop_run(struct mtp_page_set *set)
{
    if (!set->pages)
        return (struct mtp_range){0, 0};
    uint64_t rest = set->pages & (set->pages + (set->pages & -set->pages));
    const struct mtp_page_set run = {set->base, set->page, set->pages ^ rest};
    uintptr_t start = set->base + (size_t)lowest_bit(run.pages) * set->page;
    set->pages = rest;
    return (struct mtp_range){start, start + mtp_page_set_bytes(run)};
}

static void announce_as_backed(struct mtp_store *store, struct mtp_page_set set)
{
    while (set.pages) {
        struct mtp_range run = mtp_page_set_pop_run(&set);
        mtp_hooks_announce(store, run.start, mtp_range_size(run), true);
    }
}

/* One thread may purge a slab while another unpurges it. As soon as a page's bit has changed, the
 * other thread may change it back and subtract the page from a counter. So that no counter
 * underflows, a purge adds to `purged` before it sets the bits, and an unpurge adds to `charged`
 * and `reserved` before it clears them. */

static void count_purged(struct mtp_store *store, struct mtp_page_set set, _Atomic uint64_t *pages)
{
    size_t size = mtp_page_set_bytes(set);
    add_relaxed(&store->purged, size);
    mtp_race_point();
    __attribute__((unused)) uint64_t before = atomic_fetch_or(pages, set.pages);
    MTP_ASSERT(!(before & set.pages));
    mtp_race_point();
    mtp_changes_note_move(&store->changes);
    add_relaxed(&store->purges, 1);
    sub_relaxed(&store->reserved, size);
    mtp_store_refund(store, size);
}

size_t mtp_store_purge(struct mtp_store *store, struct mtp_chunk *chunk, struct mtp_range slab,
                       _Atomic uint64_t *pages, struct mtp_range range, mtp_discarder *discard)
{
    struct mtp_page_set rest = mtp_page_set_of(slab, 0);
    rest.pages = mtp_page_set_bits(rest, range) & ~atomic_load(pages);
    struct mtp_page_set discarded = mtp_page_set_of(slab, 0);
    while (rest.pages) {
        const struct mtp_range run = mtp_page_set_pop_run(&rest);
        mtp_race_point();
        mtp_hooks_announce(store, run.start, mtp_range_size(run), false);
        if (discard(chunk, run))
            discarded.pages |= mtp_page_set_bits(discarded, run);
        else
            mtp_hooks_announce(store, run.start, mtp_range_size(run), true);
    }
    if (discarded.pages)
        count_purged(store, discarded, pages);
    return mtp_page_set_bytes(discarded);
}

bool mtp_store_unpurge(struct mtp_store *store, struct mtp_range slab, _Atomic uint64_t *pages)
{
    struct mtp_page_set set = mtp_page_set_of(slab, atomic_load(pages));
    if (!set.pages)
        return true;
    size_t charge = mtp_page_set_bytes(set);
    mtp_race_point();
    if (!mtp_store_charge(store, charge))
        return false;
    add_relaxed(&store->reserved, charge);
    mtp_race_point();
    set.pages &= atomic_fetch_and(pages, ~set.pages);
    mtp_race_point();
    size_t size = mtp_page_set_bytes(set);
    if (size < charge) { /* another thread has unpurged some of the pages, and paid for them */
        mtp_changes_note_move(&store->changes);
        sub_relaxed(&store->reserved, charge - size);
        mtp_store_refund(store, charge - size);
    }
    atomic_raise(&store->peak_reserved, load_relaxed(&store->reserved));
    sub_relaxed(&store->purged, size);
    announce_as_backed(store, set);
    return true;
}

void mtp_store_decommit_purged(struct mtp_store *store, struct mtp_chunk *chunk,
                               struct mtp_range slab, struct mtp_page_set set)
{
    size_t size = mtp_page_set_bytes(set);
    size_t granule = store->backend.granularity;
    const struct mtp_range granules = {align_up(slab.start, granule),
                                       align_down(slab.end, granule)};
    MTP_ASSERT(size <= mtp_range_size(granules));
    /* The decommit will announce the whole range as gone, so the purged pages must first be
     * announced as present. */
    announce_as_backed(store, set);
    if (mtp_store_decommit_but_for(store, chunk, granules, size) != MTPOOL_OK) {
        /* The range becomes ordinary free memory, so the purged pages must count again, even if
         * that exceeds the limit. */
        atomic_fetch_add(&store->charged, size);
        add_relaxed(&store->reserved, size);
    }
    sub_relaxed(&store->purged, size);
}
