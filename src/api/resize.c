/* The calls that resize a block, and the drop-in malloc's calls that remap, zero or move pages. */
#include "api/arguments.h"
#include "api/private.h"
#include "pool/sampling.h"
#include "profile/samples.h"
#include "record/trace.h"
#include "supply/demand.h"
#include "supply/pages.h"
#include "supply/placement.h"
#include "supply/remap.h"

/* A profile treats a resized block as a new allocation, which may be sampled. That is allowed
 * because a block whose size has changed has no size class. `entry` is where the call stack
 * starts. */
static void note_new_size(mtpool *pool, void *block, size_t old_size, size_t new_size, size_t asked,
                          const void *entry)
{
    uint64_t rate = load_acquire(&pool->sampling_rate);
    if (rate && mtp_sampler_picks(rate, asked))
        mtp_samples_add(pool, block, asked, entry);
    if (new_size > old_size)
        mtp_demand_after_alloc(pool);
}

static mtpool_status resize(mtpool *pool, const struct mtp_block *block, size_t size,
                            const void *entry)
{
    mtpool_status status = mtp_resize(pool, block, size);
    size_t new_size = load_relaxed(&block->span->block_size);
    if (load_relaxed(&pool->is_observed) && new_size != block->size) {
        mtp_samples_remove(pool, (void *)block->address);
        note_new_size(pool, (void *)block->address, block->size, new_size, size, entry);
    }
    return status;
}

bool mtpool_private_has_own_mapping(mtpool *pool, void *block)
{
    struct mtp_block found;
    return mtp_block_find(&pool->store.map, (uintptr_t)block, &found) &&
           mtp_can_remap(pool, &found);
}

/* The trace and the samples must record the free before the remap, because another thread may get
 * the old address immediately. They therefore see a new block even if the remap fails. */
void *mtpool_private_remap(mtpool *pool, void *block, size_t size)
{
    struct mtp_block found;
    mtp_notice_fork();
    mtp_block_find(&pool->store.map, (uintptr_t)block, &found);
    if (!load_relaxed(&pool->is_observed))
        return mtp_remap(pool, &found, size);
    mtp_samples_remove(pool, block);
    if (pool->trace)
        mtp_trace_free(pool->trace, block, 0);
    void *moved = mtp_remap(pool, &found, size);
    block = moved ? moved : block;
    size = moved ? size : found.size;
    if (pool->trace)
        mtp_trace_alloc(pool->trace, block, size, 0);
    note_new_size(pool, block, found.size, size, size, __builtin_return_address(0));
    return moved;
}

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
           resize(pool, &found, size, __builtin_return_address(0)) == MTPOOL_OK;
}

mtpool_status mtpool_resize(mtpool *pool, void *block, size_t size)
{
    struct mtp_block found;
    mtpool_status status = mtp_check_pool(pool, __func__);
    if (status == MTPOOL_OK)
        status = mtp_find_live_block(pool, block, __func__, &found);
    if (status != MTPOOL_OK ||
        (status = resize(pool, &found, size, __builtin_return_address(0))) == MTPOOL_OK)
        return status;
    return mtp_fail(status,
                    "%s: the block at %p of pool \"%s\" cannot grow from %zu to %zu bytes: %s",
                    __func__, block, pool->name, found.size, size, mtp_cause());
}
