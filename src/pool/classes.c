#include "pool/classes.h"

enum {
    LAST_STEP = MTP_STEPS_UP_TO(MTP_MAX_CACHED_BITS)
};

unsigned mtp_class_of_step(const mtpool *pool, size_t step)
{
    if (step > LAST_STEP)
        return MTP_NO_CLASS;
    size_t size = mtp_padded_size(pool, mtp_step_size(step), mtp_option(pool, MTP_PADDING));
    return mtp_class_of(size);
}

/* Fills a pair of tables. Sizes above `largest` get no class, and so take the slow path. */
static void tabulate(const mtpool *pool, struct mtp_class_tables *tables, size_t largest)
{
    size_t quanta = 0;
    for (size_t step = 1; step <= LAST_STEP; step++) {
        unsigned size_class = mtp_step_size(step) <= largest ? mtp_class_of_step(pool, step) : 0;
        store_relaxed(&tables->by_step[step], (uint8_t)size_class);
        if (!mtp_class_is_small(size_class))
            size_class = MTP_NO_CLASS;
        for (; quanta < MTP_SMALL_QUANTA && quanta * MTP_TINY <= mtp_step_size(step); quanta++)
            store_relaxed(&tables->by_quanta[quanta],
                          (uint8_t)(size_class && mtp_is_tiny(pool, quanta * MTP_TINY)
                                        ? MTP_TINY_CLASS
                                        : size_class));
    }
}

/* Returns the size above which a badly placed block can decide whether a device pool fits its
 * limit. See collect_if_near_limit() in supply/serve.c. */
static size_t large_request_size(const mtpool *pool)
{
    uint64_t limit = mtp_option(pool, MTP_LIMIT);
    return pool->has_device && limit != MTP_NO_BOUND
               ? max_size(limit / MTP_LARGE_REQUEST_DIVISOR, MTP_MAX_CACHED)
               : SIZE_MAX;
}

void mtp_tabulate_classes(mtpool *pool)
{
    size_t largest = min_size(mtp_option(pool, MTP_MAX_ALLOC), mtp_option(pool, MTP_DIRECT_ABOVE));
    store_relaxed(&pool->largest_simple, largest);
    store_relaxed(&pool->large_request_size, large_request_size(pool));
    bool is_sampling = mtp_option(pool, MTP_PROFILE) == MTP_ON;
    if (is_sampling)
        tabulate(pool, &pool->counted_classes, largest);
    tabulate(pool, &pool->classes, is_sampling ? 0 : largest);
}
