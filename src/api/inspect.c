/* The public calls that inspect blocks, addresses and statistics. */
#include "api/arguments.h"
#include "chunk/directory.h"
#include "profile/samples.h"
#include "stream/graph.h"
#include "supply/collect.h"
#include "supply/decay.h"

size_t mtpool_usable_size(mtpool *pool, const void *block)
{
    if (mtp_check_pool(pool, __func__) != MTPOOL_OK)
        return 0;
    struct mtp_block found;
    if (mtp_find_live_block(pool, block, __func__, &found) != MTPOOL_OK)
        return 0;
    size_t size = found.size - pool->store.red_zone;
    MTP_IF_MEMCHECK(pool->store.red_zone,
                    mtp_memcheck_resize(pool, found.address, size, found.size));
    return size;
}

/* Returns false if the address is in no live block. Another thread may free the block and release
 * its chunk at any time. But if the block was live inside the read-side section, its chunk was
 * still published then, so the chunk's descriptor stays valid until the section ends. */
static bool describe(mtpool *pool, const void *address, mtpool_block_info *info)
{
    struct mtp_block block;
    mtp_read_lock();
    bool found = mtp_queues_find_block(&pool->queues, (uintptr_t)address, &block) &&
                 mtp_block_is_live(&block);
    mtp_race_point();
    if (found)
        *info = (mtpool_block_info){
            .base = (void *)block.address,
            .size = block.size - pool->store.red_zone,
            .chunk_base = (void *)block.chunk->base,
            .chunk_size = block.chunk->size,
            .chunk_cookie = load_acquire(&block.chunk->cookie),
        };
    mtp_read_unlock();
    mtp_table_reclaim_if_due(&pool->store.table);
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

mtpool *mtpool_owner(const void *address)
{
    mtp_notice_fork();
    bool has_several;
    mtp_read_lock();
    struct mtp_table *table = mtp_directory_find((uintptr_t)address, &has_several);
    mtp_read_unlock();
    if (table && !has_several)
        return container_of(table, mtpool, store.table);
    mtp_fail(MTPOOL_BAD_POINTER, "%s: %p is in the chunks of %s", __func__, address,
             table ? "several pools" : "no pool");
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

    /* Nothing merges with a small block, which returns to its slab, or with a block that returns to
     * a graph pool. */
    *before = *after = 0;
    if (!found.slab && !mtp_graph_of_block(&found)) {
        struct mtp_queue *queue =
            mtp_queue_of_tag(&pool->queues, mtp_state_tag(mtp_block_state(&found)));
        mtp_heap_adjacent_free(mtp_heap_of(found.span), found.span, mtp_queue_owner(queue), before,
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
    mtpool_stats gathered = mtp_gather_stats_between_decays(pool);
    mtp_write_struct(stats, stats_size, &gathered, sizeof gathered);
    return MTPOOL_OK;
}

mtpool_status mtpool_on_backing(mtpool *pool, mtpool_backing_fn *callback, void *context)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    if (!callback || load_relaxed(&pool->store.on_backing))
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "%s: %s", __func__,
                        callback ? "the pool has a callback already" : "the callback is NULL");
    pool->store.backing_context = context;
    store_release(&pool->store.on_backing, callback); /* pairs with the load in announce() */
    return MTPOOL_OK;
}

mtpool_status mtpool_reset_peaks(mtpool *pool)
{
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status != MTPOOL_OK)
        return status;
    struct mtp_store *store = &pool->store;
    atomic_store(&store->peak_reserved, 0);
    atomic_raise(&store->peak_reserved, atomic_load(&store->reserved));
    mtp_flush_depots(pool); /* blocks in depots would count towards the peak */
    mtp_counter_reset_peak(&store->map.handed_out);
    mtp_samples_reset_peak(pool);
    return MTPOOL_OK;
}
