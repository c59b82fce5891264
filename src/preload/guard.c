#include "preload/guard.h"

#include "pool/classes.h"
#include "preload/signals.h"
#include "profile/guard.h"

static _Atomic bool keeps_promised_sizes;

void mtp_guard_keep_promised_sizes(void)
{
    if (!load_relaxed(&keeps_promised_sizes))
        store_relaxed(&keeps_promised_sizes, true);
}

static void *allocate(mtpool *pool, size_t size, size_t alignment, const void *caller)
{
    if (size > mtp_option(pool, MTP_MAX_ALLOC))
        return NULL;
    if (load_relaxed(&keeps_promised_sizes) || mtp_option(pool, MTP_PADDING))
        size = mtp_promised_size(pool, size, alignment);
    alignment = max_size(alignment, pool->alignment);
    if (size > MTP_MAX_SMALL || alignment > MTP_SMALLEST_PAGE)
        return NULL;
    mtp_catch_guard_faults();
    return mtpool_private_guard_alloc(max_size(size, 1), alignment, caller);
}

void *mtp_guard_try_alloc(mtpool *pool, size_t size, size_t alignment, const void *caller)
{
    struct mtp_sampler *sampler = &mtpool_private_sampler;
    uint64_t period = mtp_option(pool, MTP_GUARD);
    /* Pairs with the store in mtp_observers_adopt(). */
    if (!period || !load_acquire(&pool->guarded_size)) {
        sampler->blocks_to_guard = 0;
        sampler->has_guard_countdown = false;
        return NULL;
    }
    /* A new thread starts with a random countdown, so that its first block is no more likely to be
     * guarded than any other. */
    if (!sampler->has_guard_countdown) {
        sampler->has_guard_countdown = true;
        sampler->blocks_to_guard = mtpool_private_draw_guard_gap(period) - 1;
        if (sampler->blocks_to_guard >= 0)
            return NULL;
    }
    sampler->blocks_to_guard = INT64_MAX; /* so that a nested malloc() is not guarded */
    void *block = allocate(pool, size, alignment, caller);
    sampler->blocks_to_guard = mtpool_private_draw_guard_gap(period);
    return block;
}
