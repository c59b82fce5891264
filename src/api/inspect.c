/* Questions about blocks, addresses and figures. */
#include "api/arguments.h"
#include "pool/registry.h"
#include "supply/decay.h"

size_t mtpool_usable_size(mtpool *pool, const void *block)
{
    if (mtp_check_pool(pool, __func__) != MTPOOL_OK)
        return 0;
    struct mtp_block found;
    if (mtp_find_live_block(pool, block, __func__, &found) != MTPOOL_OK)
        return 0;
    size_t size = found.size - pool->store.red_zone;
    MTP_IF_WATCHED(pool->store.red_zone, mtp_watch_resize(pool, found.address, size, found.size));
    return size;
}

/* A block that is live inside the read-side section has a chunk that is published then. */
static bool describe(mtpool *pool, const void *address, mtpool_block_info *info)
{
    struct mtp_block block;
    mtp_table_read_lock(&pool->store.table);
    bool found =
        mtp_block_find(&pool->store.map, (uintptr_t)address, &block) && mtp_block_is_live(&block);
    if (found)
        *info = (mtpool_block_info){
            .base = (void *)block.address,
            .size = block.size - pool->store.red_zone,
            .chunk_base = (void *)block.chunk->base,
            .chunk_size = block.chunk->size,
            .chunk_cookie = load_acquire(&block.chunk->cookie),
        };
    mtp_table_read_unlock(&pool->store.table);
    return found;
}

mtpool_status mtpool_query(mtpool *pool, const void *address, mtpool_block_info *info,
                           size_t info_size)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    if (!info)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: info is NULL", __func__);
    mtpool_block_info found;
    if (!describe(pool, address, &found))
        return mtp_fail(MTPOOL_BAD_POINTER, "%s: %p is in no live block of pool \"%s\"", __func__,
                        address, pool->name);
    mtp_write_struct(info, info_size, &found, sizeof found);
    return MTPOOL_OK;
}

static bool holds(mtpool *pool, uintptr_t address)
{
    struct mtp_table *table = &pool->store.table;
    struct mtp_chunk *chunk;
    mtp_table_read_lock(table);
    struct mtp_table_cursor cursor = mtp_table_begin(table);
    while ((chunk = mtp_table_next(&cursor)) && address - chunk->base >= chunk->size)
        continue;
    mtp_table_read_unlock(table);
    return chunk != NULL;
}

mtpool *mtpool_owner(const void *address)
{
    mtp_notice_fork();
    mtpool *owner = NULL;
    size_t owners = 0;
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next(&cursor));) {
        if (holds(pool, (uintptr_t)address)) {
            owner = pool;
            owners++;
        }
    }
    if (owners == 1)
        return owner;
    mtp_fail(MTPOOL_BAD_POINTER, "%s: %p is in the chunks of %zu pools", __func__, address, owners);
    return NULL;
}

mtpool_status mtpool_adjacent_free(mtpool *pool, const void *block, size_t *before, size_t *after)
{
    struct mtp_block found;
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    if (!before || !after)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: before or after is NULL", __func__);
    status = mtp_find_live_block(pool, block, __func__, &found);
    if (status != MTPOOL_OK)
        return status;

    /* A small block goes back to its slab, where nothing merges. */
    *before = *after = 0;
    if (!found.slab) {
        struct mtp_lane *lane =
            mtp_lane_of_tag(&pool->lanes, mtp_state_tag(mtp_block_state(&found)));
        mtp_heap_adjacent_free(mtp_pool_heap(pool), found.span, mtp_lane_claimant(lane), before,
                               after);
    }
    return MTPOOL_OK;
}

mtpool_status mtpool_get_stats(mtpool *pool, mtpool_stats *stats, size_t stats_size)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    if (!stats)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: stats is NULL", __func__);
    mtpool_stats figures = mtp_census_between_passes(pool);
    mtp_write_struct(stats, stats_size, &figures, sizeof figures);
    return MTPOOL_OK;
}
