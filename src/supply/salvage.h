/* Recovering, in the child of a fork, the free memory that the parent's other threads held while
 * they were in flight. That can be nearly all of it, if the background thread was in the middle of
 * a release. */
#ifndef MTP_SUPPLY_SALVAGE_H
#define MTP_SUPPLY_SALVAGE_H

#include "pool/pool.h"

/* Whether there may be memory to recover, and recovering it is safe. Call this before the pool's
 * count of threads in flight is reset. */
bool mtp_needs_salvage(mtpool *pool);

/* Walks every span, and returns the ownerless ones to the heap. Meanwhile other threads may make
 * only cache hits. */
void mtp_salvage(mtpool *pool);

#endif
