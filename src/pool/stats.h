/* Counting where a pool's bytes are. Cache hits count nothing, which would make threads write to
 * shared lines. So the live bytes are what has left the heap, less what the slabs, the depots and
 * the caches have. No block is visited. */
#ifndef MTP_POOL_STATS_H
#define MTP_POOL_STATS_H

#include "pool/pool.h"

mtpool_stats mtp_gather_stats(mtpool *pool);

bool mtp_live_bytes_fit(mtpool *pool, size_t room);

/* While other threads work, a block may be seen in two places or in none. This makes the parts add
 * up to `reserved`: what was not seen is on its way somewhere, so it is pending. */
void mtp_stats_reconcile(mtpool_stats *stats);

#endif
