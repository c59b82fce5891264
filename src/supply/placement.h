/* Taking memory at a particular address: for a request with a preferred address, and for resizing a
 * block in place. */
#ifndef MTP_SUPPLY_PLACEMENT_H
#define MTP_SUPPLY_PLACEMENT_H

#include "supply/request.h"

/* Serves the request at the address `preferred`, if that is free and suitable. Returns whether it
 * did. */
bool mtp_take_preferred(struct mtp_request *request, const void *preferred);

/* Resizes a live block without moving it. Shrinking always succeeds, but may leave the block as
 * large as it was. A failure notes its cause. */
mtpool_status mtp_resize(mtpool *pool, const struct mtp_block *block, size_t asked);

#endif
