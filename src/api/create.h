/* Making pools. Failures note their cause. */
#ifndef MTP_API_CREATE_H
#define MTP_API_CREATE_H

#include "pool/pool.h"

/* The library's defaults, then the place's. */
struct mtp_options mtp_options_of_place(const struct mtp_place_id *id);
/* `room` is NULL, except for the drop-in malloc's pool. */
mtpool_status mtp_pool_create_at(const struct mtp_place_id *id, const struct mtp_options *options,
                                 mtpool *room, mtpool **pool);

/* Turns a limit in percent into bytes, and checks it against the reserve. */
mtpool_status mtp_resolve_limit(mtpool *pool, struct mtp_options *options);
/* Makes the adjustable options the pool's. */
void mtp_adopt_options(mtpool *pool, const struct mtp_options *options);

/* Copies and checks a caller's table. */
mtpool_status mtp_read_backend(const mtpool_backend *given, mtpool_backend *backend);

void mtp_permanent_pools_after_fork(void);
extern const char mtp_process_hooks;

#endif
