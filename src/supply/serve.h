/* Serving a request that missed the fast path: its class's bin and lane, then the best fit in the
 * thread's arena, and only then the supply. A failure becomes the thread's latest. */
#ifndef MTP_SUPPLY_SERVE_H
#define MTP_SUPPLY_SERVE_H

#include "pool/pool.h"

/* `user` is the plain lane for no stream. `fresh`, which may be NULL, gets addresses that have only
 * now come from the back end. */
void *mtp_serve(mtpool *pool, struct mtp_lane *user, size_t size, const mtpool_request *wishes,
                struct mtp_range *fresh);

/* The same for a caller with no wishes. */
void *mtp_serve_plain(mtpool *pool, size_t size, struct mtp_range *fresh);
void *mtp_serve_on_stream(struct mtp_lane *user, size_t size);

#endif
