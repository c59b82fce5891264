/* Changing a pool's limit while other threads use the pool. */
#ifndef MTP_SUPPLY_LIMIT_H
#define MTP_SUPPLY_LIMIT_H

#include "pool/pool.h"

/* Sets the limit, after shrinking the pool to fit if necessary. The caller holds the pool's
 * `configuring` lock. A failure notes its cause, and leaves the limit as it was. */
mtpool_status mtp_set_limit(mtpool *pool, size_t limit);

#endif
