/* Resizing a block of the host's memory that has a mapping of its own, for realloc(). The kernel
 * moves the pages instead of copying them, and needs addresses only for the new size.
 *
 * Pages are never moved into a range that blocks share. They would stay a separate mapping there
 * even after the free, and a process may have only 65,530 of those. */
#ifndef MTP_SUPPLY_REMAP_H
#define MTP_SUPPLY_REMAP_H

#include "pool/pool.h"

bool mtp_can_remap(const mtpool *pool, const struct mtp_block *block);

/* Gives the block's address from now on. NULL leaves the block as it was, but for its descriptor.
 */
void *mtp_remap(mtpool *pool, const struct mtp_block *block, size_t size);

#endif
