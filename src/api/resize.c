/* The calls that resize a block in place, and those for malloc's work on whole pages. */
#include "api/arguments.h"
#include "api/private.h"
#include "supply/pages.h"
#include "supply/placement.h"

void mtpool_private_zero(mtpool *pool, void *block, struct mtp_range range)
{
    mtp_pages_zero(pool, block, range);
}

void mtpool_private_move(mtpool *pool, void *to, void *from, size_t size)
{
    mtp_pages_move(pool, to, from, size);
}

bool mtpool_private_try_resize(mtpool *pool, void *block, size_t size)
{
    struct mtp_block found;
    mtp_notice_fork();
    return mtp_block_find(&pool->store.map, (uintptr_t)block, &found) &&
           mtp_resize(pool, &found, size) == MTPOOL_OK;
}

mtpool_status mtpool_resize(mtpool *pool, void *block, size_t size)
{
    struct mtp_block found;
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status == MTPOOL_OK)
        status = mtp_find_live_block(pool, block, __func__, &found);
    if (status != MTPOOL_OK || (status = mtp_resize(pool, &found, size)) == MTPOOL_OK)
        return status;
    return mtp_fail(status,
                    "%s: the block at %p of pool \"%s\" cannot grow from %zu to %zu bytes: %s",
                    __func__, block, pool->name, found.size, size, mtp_cause());
}
