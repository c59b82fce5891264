/* Emptying chunks that working threads keep in use, so that a lower limit can be met. */
#ifndef MTP_SUPPLY_DRAIN_H
#define MTP_SUPPLY_DRAIN_H

#include "pool/pool.h"

/* Drains one stretch of addresses and releases what that emptied. It starts at `*cursor`, which is
 * 0 at first, and leaves there where the next should start. The caller has lowered the ceiling to
 * `limit`, and finds it there again. What fails here is left for the caller's next trim to report.
 */
void mtp_drain(mtpool *pool, size_t limit, uintptr_t *cursor, mtp_deadline deadline);

#endif
