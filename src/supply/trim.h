/* Giving back as much as possible, on request. Failures note a cause. */
#ifndef MTP_SUPPLY_TRIM_H
#define MTP_SUPPLY_TRIM_H

#include "pool/pool.h"

/* As mtpool_trim(). It waits only for what other threads had under way when it began, and for that
 * only until the deadline. */
mtpool_status mtp_trim(mtpool *pool, size_t keep, bool waits_for_device, mtp_deadline deadline);

#endif
