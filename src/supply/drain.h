/* Emptying chunks that working threads keep in use, so that a lower limit can be met. */
#ifndef MTP_SUPPLY_DRAIN_H
#define MTP_SUPPLY_DRAIN_H

#include "pool/pool.h"

struct mtp_drain {
    mtpool *pool;
    size_t limit;     /* the new one */
    size_t most_held; /* meanwhile */
    mtp_deadline deadline;
    uintptr_t cursor; /* where the next window starts */
};

struct mtp_drain mtp_drain_begin(mtpool *pool, size_t limit);

/* Drains one window of addresses, and releases what that emptied. The caller has lowered the
 * ceiling to the new limit, and finds it there again. What fails is left for its next trim to
 * report. */
void mtp_drain_next_window(struct mtp_drain *drain);

#endif
