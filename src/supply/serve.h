/* The slow path of an allocation. It tries the thread's cache and the depot, then the best fit in
 * the thread's arena, and only then mtp_supply(). Each function returns a block, or returns NULL
 * and sets the thread's last error. */
#ifndef MTP_SUPPLY_SERVE_H
#define MTP_SUPPLY_SERVE_H

#include "pool/pool.h"

/* Allocates a block for use on the queue `user`, which is the pool's plain queue if there is no
 * stream. Unless `fresh` is NULL, it may be set to the addresses that the back end has just
 * provided, which calloc() need not zero on the host. */
void *mtp_serve(mtpool *pool, struct mtp_queue *user, size_t size, const mtpool_request *options,
                struct mtp_range *fresh);

/* Like mtp_serve(), but the block has no size class, so no cache accepts it and freeing it takes
 * the slow path. A small request still gets a block of a slab if the pool has no other room. */
void *mtp_serve_without_class(mtpool *pool, struct mtp_queue *user, size_t size,
                              const mtpool_request *options, struct mtp_range *fresh);

/* Faster forms of mtp_serve() for a request without options, with no stream and on a stream. */
void *mtp_serve_plain(mtpool *pool, size_t size, struct mtp_range *fresh);
void *mtp_serve_on_stream(struct mtp_queue *user, size_t size);

#endif
