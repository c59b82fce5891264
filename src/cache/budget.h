/* The bound on the total capacity of a pool's caches. Each thread has a budget, and a pool may also
 * limit all its threads together to a number of such budgets. */
#ifndef MTP_CACHE_BUDGET_H
#define MTP_CACHE_BUDGET_H

#include "cache/cache.h"

/* Returns the bytes of capacity that are left under the pool's bound. */
size_t mtp_caches_unused_capacity(struct mtp_caches *caches);
/* Returns one cache's equal share of the pool's bound, in bytes. */
size_t mtp_caches_share(struct mtp_caches *caches);

/* Returns roughly the base-2 logarithm of the number of threads for each budget in the pool's
 * bound. The result is 0 if there is a budget for every thread, or no bound. */
static inline unsigned mtp_caches_oversubscription(struct mtp_caches *caches)
{
    size_t threads = load_relaxed(&caches->bound_count);
    return caches->total_budgets && threads > caches->total_budgets
               ? highest_bit(threads) - highest_bit(caches->total_budgets)
               : 0;
}

#endif
