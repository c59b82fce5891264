/* How much capacity the caches may have. */
#ifndef MTP_CACHE_BUDGET_H
#define MTP_CACHE_BUDGET_H

#include "cache/cache.h"

/* Bytes of capacity: what the bound on all caches together leaves, and one cache's part of it. */
size_t mtp_caches_room(struct mtp_caches *caches);
size_t mtp_caches_share(struct mtp_caches *caches);

/* The logarithm of how many threads there are to each budget of that bound; 0 with no bound. */
static inline unsigned mtp_caches_crowding(struct mtp_caches *caches)
{
    size_t threads = load_relaxed(&caches->bound_count);
    return caches->budgets_in_all && threads > caches->budgets_in_all
               ? highest_bit(threads) - highest_bit(caches->budgets_in_all)
               : 0;
}

#endif
