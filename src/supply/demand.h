/* Deciding when the program's own calls give memory back, and how much they leave.
 *
 * *Idle* memory is reserved but in no live block. Releasing it when the program is about to need
 * it again just causes page faults. So a pool keeps an *allowance* of idle memory, which it derives
 * from its *refaults*: the bytes that it gave back and then had to get again. One round of refaults
 * may be chance, such as a second job or a buffer that doubles, so the allowance is twice the
 * refaults beyond the first round.
 *
 *   live bytes    /\    /\    /\    /\    /\
 *                /  \  /  \  /  \  /  \  /  \
 *               /    \/    \/    \/    \/    \______________
 *                  given  given  kept  kept  kept, until decay
 *
 * Three events give memory back:
 *
 *  - A free in the drop-in malloc releases what is idle beyond the allowance, if there is no
 *    background thread. Decay cannot be relied on there, since after any call the program may block
 *    forever, or make only cache hits. Turning `decay` or `background` off turns this off too.
 *    The pool checks each time that 256 KiB have been freed past the cache. It reclaims if the idle
 *    bytes have risen from their lowest point by 256 KiB and by an eighth of the live bytes, and
 *    exceed the allowance by more than 256 KiB.
 *  - A free or an allocation above the soft limit releases the excess. There is no allowance then,
 *    and caches stay small.
 *  - Growth on the host first releases free pages that could not serve the request. */
#ifndef MTP_SUPPLY_DEMAND_H
#define MTP_SUPPLY_DEMAND_H

#include "supply/request.h"

struct mtp_demand {
    /* These five are accessed without the lock. A race can lose a count, which only delays a
     * check. */
    _Atomic size_t freed_since_check;
    _Atomic size_t unused_after_reclaim;
    _Atomic size_t reserved_after_reclaim;
    _Atomic size_t released_for_growth; /* bytes released just before the pool grew */
    _Atomic unsigned period_of_growth;  /* the period of decay that those bytes are from */

    /* The lock guards the remaining members. No thread waits for it. */
    struct mtp_lock lock;
    unsigned periods;    /* the periods of decay that had ended at the last check */
    size_t given_back;   /* bytes released and not yet refaulted */
    size_t refaults;     /* bytes released and then added again */
    size_t largest_drop; /* the largest drop in live bytes, which is one round of refaults */
    size_t ever_added;   /* mtp_bytes_ever_added() at the last check */
    size_t least_idle;   /* the fewest idle bytes since the last reclaim */
    size_t most_idle;    /* the most idle bytes in this period of decay */
};

/* Called when a free has passed `bytes` on beyond the thread's cache. It may reclaim memory, unless
 * `may_release` is false, in which case that is left to the next allocation that misses. */
void mtp_demand_after_free(mtpool *pool, size_t bytes, bool may_release);

/* Called after an allocation's slow path. Applies the soft limit if the pool has crossed it, or is
 * above it and has changed enough. It may wait for the device. */
void mtp_demand_after_alloc(mtpool *pool);
/* Releases the excess over the soft limit, unless another thread is already reclaiming. It may wait
 * for the device. */
void mtp_demand_apply_soft_limit(mtpool *pool);

/* Before a host pool grows for a request, releases some of its surplus free pages. */
void mtp_demand_before_growth(const struct mtp_request *request);

/* Lets bins grow again, if a run of frees has paused that. Every allocation that misses calls
 * it. */
static inline void mtp_resume_caching(mtpool *pool)
{
    if (unlikely(load_relaxed(&pool->caches.is_paused)))
        store_relaxed(&pool->caches.is_paused, false);
}

#endif
