/* Resizing a host block that has a mapping of its own with mremap(), for realloc(). The kernel
 * moves the pages instead of copying them, and needs addresses only for the new size.
 *
 * Pages are never moved into a range that blocks share. They would remain a separate mapping there
 * even after the free, and by default a process may have only 65,530 mappings. */
#ifndef MTP_SUPPLY_REMAP_H
#define MTP_SUPPLY_REMAP_H

#include "pool/pool.h"

/* Whether mtp_remap() may be used on this live block. */
bool mtp_can_remap(const mtpool *pool, const struct mtp_block *block);

/* Resizes the block and returns its new address. On failure it returns NULL, and the block keeps
 * its address and contents. In either case its span descriptor may change, so `block` is stale. */
void *mtp_remap(mtpool *pool, const struct mtp_block *block, size_t size);

#endif
