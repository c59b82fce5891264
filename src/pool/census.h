/* Counting where a pool's bytes are. Nothing is counted as blocks come and go, which would make
 * threads write to shared lines; the figures come from a walk of the heap and the caches. */
#ifndef MTP_POOL_CENSUS_H
#define MTP_POOL_CENSUS_H

#include "pool/pool.h"

mtpool_stats mtp_take_census(mtpool *pool);

/* Whether a slab or the shared depot has a free block of a small class, though another thread may
 * have the slab or the magazine in its hands. */
bool mtp_has_free_block(mtpool *pool, unsigned size_class);

#endif
