/* mtpool_walk(). It visits the regions of a snapshot, and splits each slab into its blocks. */
#include "api/arguments.h"
#include "chunk/purged.h"
#include "report/snapshot.h"

struct walk {
    mtpool *pool;
    mtpool_extent_fn *visit;
    void *context;
};

static void visit_extent(const struct walk *walk, const struct mtp_region *region,
                         struct mtp_range range, mtpool_extent_state state)
{
    const mtpool_extent extent = {.struct_size = sizeof extent,
                                  .base = (void *)range.start,
                                  .size = mtp_range_size(range),
                                  .chunk_base = (void *)region->chunk_base,
                                  .chunk_size = region->chunk_size,
                                  .state = state};
    if (extent.size)
        walk->visit(walk->context, &extent);
}

static bool starts_live_block(mtpool *pool, struct mtp_range range)
{
    struct mtp_block block;
    return mtp_block_find(&pool->store.map, range.start, &block) && block.address == range.start &&
           block.size == mtp_range_size(range) && mtp_block_is_live(&block);
}

/* Visits a run of free blocks in a slab, leaving out the pages that have been purged. */
static void visit_free_run(const struct walk *walk, const struct mtp_region *slab,
                           struct mtp_range run)
{
    for (struct mtp_page_set purged = mtp_page_set_of(
             (struct mtp_range){slab->address, slab->address + slab->size}, slab->purged_pages);
         purged.pages;) {
        struct mtp_range gone = mtp_page_set_pop_run(&purged);
        if (gone.start < run.end && gone.end > run.start) {
            visit_extent(walk, slab, (struct mtp_range){run.start, gone.start},
                         MTPOOL_EXTENT_CACHED);
            run.start = gone.end;
        }
    }
    visit_extent(walk, slab, run, MTPOOL_EXTENT_CACHED);
}

static void visit_slab(const struct walk *walk, const struct mtp_region *slab)
{
    uintptr_t end = slab->address + slab->size;
    uintptr_t visited = slab->address;
    for (uintptr_t at = slab->address; at + slab->block_size <= end; at += slab->block_size) {
        const struct mtp_range block = {at, at + slab->block_size};
        if (starts_live_block(walk->pool, block)) {
            visit_free_run(walk, slab, (struct mtp_range){visited, at});
            visit_extent(walk, slab, block, MTPOOL_EXTENT_ALLOCATED);
            visited = block.end;
        }
    }
    visit_free_run(walk, slab, (struct mtp_range){visited, end});
}

static void visit_region(const struct walk *walk, const struct mtp_region *region)
{
    static const mtpool_extent_state states[] = {[MTP_REGION_ALLOCATED] = MTPOOL_EXTENT_ALLOCATED,
                                                 [MTP_REGION_CACHED] = MTPOOL_EXTENT_CACHED,
                                                 [MTP_REGION_PENDING] = MTPOOL_EXTENT_PENDING,
                                                 [MTP_REGION_FREE] = MTPOOL_EXTENT_FREE};
    if (region->state == MTP_REGION_SLAB)
        visit_slab(walk, region);
    else
        visit_extent(walk, region,
                     (struct mtp_range){region->address, region->address + region->size},
                     states[region->state]);
}

mtpool_status mtpool_walk(mtpool *pool, mtpool_extent_fn *visit, void *context)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    if (!visit)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: visit is NULL", __func__);
    struct mtp_snapshot snapshot;
    if (!mtp_snapshot_take(&snapshot, pool, MTP_DETAIL_MAP))
        return mtp_fail(MTPOOL_OUT_OF_MEMORY, "%s: no host memory for the map", __func__);

    const struct walk walk = {pool, visit, context};
    const struct mtp_pool_snapshot *found = mtp_snapshot_pool(&snapshot, 0);
    uintptr_t visited = 0;
    for (size_t i = 0; i < found->region_count; i++) {
        const struct mtp_region *region = mtp_snapshot_region(&snapshot, found, i);
        /* Addresses that were freed or allocated during the snapshot may appear in it twice. */
        if (region->address >= visited) {
            visit_region(&walk, region);
            visited = region->address + region->size;
        }
    }
    mtp_snapshot_destroy(&snapshot);
    return MTPOOL_OK;
}
