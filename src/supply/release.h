/* Bringing free memory back to the heap, and from there to the back end. Failures note a cause. */
#ifndef MTP_SUPPLY_RELEASE_H
#define MTP_SUPPLY_RELEASE_H

#include "pool/pool.h"
#include "stream/epoch.h"

struct mtp_reclaimed {
    struct mtp_reclaimed_caches caches;
    struct mtp_poll_result poll;
};

/* Empties caches and depots, fences every lane and collects what has finished. It never waits for
 * the device, and for other threads only with MTP_ALL_CACHES. */
struct mtp_reclaimed mtp_reclaim(mtpool *pool, enum mtp_victims victims);

/* The same before the pool grows for a request on `lane`. */
void mtp_reclaim_for(mtpool_stream *lane);

/* Returns the shared depot's blocks to their slabs; meanwhile they count as in transit. */
void mtp_flush_depot(mtpool *pool);

/* As mtp_lanes_wait_for_device(), after a reclaim of all caches. If the pool then stays quiet, this
 * synchronize also serves the release that follows. */
mtpool_status mtp_wait_for_device(mtpool *pool);

/* Slow paths call this before a block can reach the heap, and after they may have opened a cache.
 */
static inline void mtp_end_lull(mtpool *pool)
{
    if (unlikely(load_relaxed(&pool->lull))) {
        atomic_fetch_add(&pool->lulls_ended, 1);
        atomic_store(&pool->lull, 0);
    }
}

/* Gives back at least `wanted` bytes if it finds them, after one synchronize for all. */
mtpool_status mtp_release_unused(mtpool *pool, enum mtp_unused_choice choice, size_t wanted,
                                 bool wait_for_threads);
void mtp_release_from_heap(mtpool *pool, struct mtp_heap *heap, size_t wanted);

/* As mtpool_trim(). */
mtpool_status mtp_trim(mtpool *pool, size_t keep);

#endif
