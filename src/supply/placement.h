/* Blocks at addresses that the caller chooses: a preferred one, and a resize. */
#ifndef MTP_SUPPLY_PLACEMENT_H
#define MTP_SUPPLY_PLACEMENT_H

#include "supply/request.h"

/* Takes the block at an address, if it is free and will do. */
bool mtp_take_preferred(struct mtp_request *request, const void *preferred);

/* For a live block. A failure notes its cause. */
mtpool_status mtp_resize(mtpool *pool, const struct mtp_block *block, size_t asked);

#endif
