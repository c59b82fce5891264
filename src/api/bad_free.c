/* The queries that the drop-in malloc makes when it suspects a bad free: see preload/bad_free.h. */
#include "api/private.h"
#include "api/process.h"
#include "base/tuning.h"
#include "slab/purge.h"
#include "supply/collect.h"

/* The only way to search another thread's cache for a block is to empty the cache. */
static void return_all_blocks_to_their_slabs(mtpool *pool)
{
    struct mtp_watch watch = mtp_watch_changes(pool, mtp_deadline_in(MTP_REQUEST_TIMEOUT));
    mtp_collect_all(&watch);
    mtp_grace_await(&pool->store.threads_in_flight, watch.deadline);
    mtp_unwatch_changes(&watch);
}

bool mtpool_private_is_freed(mtpool *pool, const void *address, bool searches_caches)
{
    mtp_notice_fork();
    if (searches_caches)
        return_all_blocks_to_their_slabs(pool);
    struct mtp_block block;
    if (!mtp_block_find(&pool->store.map, (uintptr_t)address, &block) || !block.slab ||
        mtp_slab_has_block(&block))
        return true;
    mtp_slab_restore_flat_class(&pool->store.map, &block);
    return false;
}

bool mtpool_private_was_ours(mtpool *pool, const void *address)
{
    struct mtp_last_error earlier;
    mtp_save_last_error(&earlier);
    bool was_ours = mtpool_owner(address) == pool || mtp_os_is_unmapped(address);
    mtp_restore_last_error(&earlier);
    return was_ours;
}
