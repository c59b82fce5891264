/* Computing a pool's statistics. Cache hits count nothing, because that would make threads write to
 * shared cache lines. So the live bytes are derived: they are the bytes taken from the heap, less
 * the free bytes in slabs, depots and caches. No block is visited. */
#ifndef MTP_POOL_STATS_H
#define MTP_POOL_STATS_H

#include "pool/pool.h"

/* Returns the pool's statistics, which are exact only while no other thread is using the pool. */
mtpool_stats mtp_gather_stats(mtpool *pool);

/* Whether the live blocks total at most `room` bytes. */
bool mtp_live_bytes_fit(mtpool *pool, size_t room);

/* While other threads work, a block may be counted twice or not at all. This adjusts the parts so
 * that they add up to `reserved` plus `asleep`. Bytes that were not seen are on their way
 * somewhere, so they count as pending. */
void mtp_stats_reconcile(mtpool_stats *stats);

#endif
