/* The steps of applying options that creating a pool and mtpool_configure() share. */
#ifndef MTP_API_CONFIGURE_H
#define MTP_API_CONFIGURE_H

#include "control/commands.h"
#include "pool/pool.h"

/* The table to pass to mtp_observers_prepare(). */
extern const struct mtp_pool_calls mtp_public_calls;

/* Converts limits in percent to bytes, and checks that the limit is not below the reserve. A
 * failure notes its cause. */
mtpool_status mtp_resolve_limits(mtpool *pool, struct mtp_options *options);
/* Stores the adjustable options in the pool. mtp_set_limit() must have accepted the limit. */
void mtp_adopt_options(mtpool *pool, const struct mtp_options *options);

#endif
