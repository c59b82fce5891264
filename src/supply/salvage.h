/* In the child of a fork, taking back the free memory that the parent's other threads had in their
 * hands. The background thread may have had nearly all of it, on its way to the kernel. */
#ifndef MTP_SUPPLY_SALVAGE_H
#define MTP_SUPPLY_SALVAGE_H

#include "pool/pool.h"

/* Whether there may be any. Ask before the pool's counts are reset. */
bool mtp_needs_salvage(mtpool *pool);

/* It walks every span, while no other thread does more than hit its cache. */
void mtp_salvage(mtpool *pool);

#endif
