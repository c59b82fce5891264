#include "supply/purge.h"

#include "base/tuning.h"
#include "chunk/transit.h"
#include "supply/pages.h"
#include "supply/state.h"

static void discard(void *context, struct mtp_chunk *chunk, struct mtp_range range)
{
    mtpool *pool = context;
    if (!mtp_pages_discard(chunk, range))
        return;
    add_relaxed(&mtp_supply_of(pool)->purging.discards, 1);
    /* The blocks have lost the marks by which free() would know them: see preload/bad_free.h. */
    for (uintptr_t page = align_down(range.start, MTP_PAGE); page < range.end; page += MTP_PAGE)
        mtp_map_set_window_class(&pool->store.map, page, MTP_NO_CLASS);
}

void mtp_purge(mtpool *pool)
{
    if (!pool->is_host_memory || !pool->is_virtual)
        return;
    for (unsigned size_class = 1; size_class <= MTP_LAST_SMALL_CLASS; size_class++) {
        struct mtp_transit transit;
        mtp_transit_begin(&pool->store, &transit);
        if (mtp_slabs_visit_free_runs(&pool->domain.slabs, size_class, discard, pool))
            mtp_traffic_note_move(&pool->store.traffic);
        mtp_transit_end(&transit);
    }
}

void mtp_purge_if_sparse(mtpool *pool)
{
    if (mtp_slabs_idle_bytes(&pool->domain.slabs) >
        mtp_domain_taken_bytes(&pool->domain) / MTP_IDLE_DIVISOR_TO_PURGE)
        mtp_purge(pool);
}
