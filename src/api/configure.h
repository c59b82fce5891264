/* Applying options. Failures note their cause. */
#ifndef MTP_API_CONFIGURE_H
#define MTP_API_CONFIGURE_H

#include "pool/pool.h"

/* Turns limits in percent into bytes, and checks the limit against the reserve. */
mtpool_status mtp_resolve_limits(mtpool *pool, struct mtp_options *options);
/* Makes the adjustable options the pool's, once mtp_set_limit() has accepted the limit. */
void mtp_adopt_options(mtpool *pool, const struct mtp_options *options);

#endif
