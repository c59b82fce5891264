/* Serving a request that missed the fast path: its class's bin and queue, then the best fit in the
 * thread's arena, and only then the supply. A failure becomes the thread's latest. */
#ifndef MTP_SUPPLY_SERVE_H
#define MTP_SUPPLY_SERVE_H

#include "pool/pool.h"

/* `user` is the plain queue for no stream. `fresh`, which may be NULL, gets addresses that have
 * only now come from the back end. */
void *mtp_serve(mtpool *pool, struct mtp_queue *user, size_t size, const mtpool_request *options,
                struct mtp_range *fresh);

/* The same, with a block that has no class, so that no cache takes it and its free is a slow path.
 * A small request still gets a slab's block if the pool has run out of other room. */
void *mtp_serve_without_class(mtpool *pool, struct mtp_queue *user, size_t size,
                              const mtpool_request *options, struct mtp_range *fresh);

/* As mtp_serve(), for a caller with no options. */
void *mtp_serve_plain(mtpool *pool, size_t size, struct mtp_range *fresh);
void *mtp_serve_on_stream(struct mtp_queue *user, size_t size);

#endif
