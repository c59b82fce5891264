/* When the program's own calls reclaim, and how much they leave.
 *
 * A pool keeps the idle memory that the program has shown it will take again. It measures that by
 * refaults: bytes that it gave back and then had to get again. One round of those may be chance,
 * such as a second job or a buffer that doubles, so only further ones raise the allowance.
 *
 *   live bytes    /\    /\    /\    /\    /\
 *                /  \  /  \  /  \  /  \  /  \
 *               /    \/    \/    \/    \/    \______________
 *                  given  given  kept  kept  kept, until decay
 *
 * Three events reclaim what is idle beyond that:
 *
 *  - A free in the drop-in malloc, if no background thread will come by. After any call such a
 *    program may sleep for good, or go on with cache hits alone.
 *  - A free or an allocation above the soft limit. There is no allowance then, and caches stay
 * small.
 *  - Growth on the host, which first returns free pages that did not serve the request. */
#ifndef MTP_SUPPLY_DEMAND_H
#define MTP_SUPPLY_DEMAND_H

#include "supply/request.h"

struct mtp_demand {
    /* Threads that race may lose counts, which only puts off a look at the pool. */
    _Atomic size_t freed_since_look;
    _Atomic size_t unused_after_reclaim;
    _Atomic size_t reserved_after_reclaim;

    /* Under the lock, which is only tried. All but the first are in bytes. */
    struct mtp_lock lock;
    unsigned periods;  /* of decay, at the last look */
    size_t given_back; /* and not refaulted yet */
    size_t refaults;
    size_t largest_fall; /* of the live bytes */
    size_t ever_added;   /* at the last look */
    size_t least_idle;   /* since the last reclaim */
    size_t most_idle;    /* in this period of decay */
};

/* `bytes` have left the program and its thread's cache. A free that may not release them leaves
 * that to the next allocation that misses. */
void mtp_demand_after_free(mtpool *pool, size_t bytes, bool may_release);

/* These two are for the soft limit. They may wait for the device, if releasing takes that. */
void mtp_demand_after_alloc(mtpool *pool);
void mtp_demand_apply_soft_limit(mtpool *pool);

void mtp_demand_before_growth(const struct mtp_request *request);

/* For each allocation that misses. */
static inline void mtp_resume_caching(mtpool *pool)
{
    if (unlikely(load_relaxed(&pool->caches.is_paused)))
        store_relaxed(&pool->caches.is_paused, false);
}

#endif
