/* Changing a pool's limit while other threads work. */
#ifndef MTP_SUPPLY_LIMIT_H
#define MTP_SUPPLY_LIMIT_H

#include "pool/pool.h"

/* Under the lock for configuring. A failure notes its cause, and leaves the limit as it was. */
mtpool_status mtp_set_limit(mtpool *pool, size_t limit);

#endif
