/* Draining empties chunks that running threads keep in use, so that a lower limit can be met. */
#ifndef MTP_SUPPLY_DRAIN_H
#define MTP_SUPPLY_DRAIN_H

#include "pool/pool.h"

struct mtp_drain {
    mtpool *pool;
    size_t limit;     /* the new limit */
    size_t most_held; /* the most bytes that the pool may hold during the drain */
    mtp_deadline deadline;
    uintptr_t cursor; /* where the next window starts */
};

/* Returns the state for a new drain. It does not change the pool. */
struct mtp_drain mtp_drain_begin(mtpool *pool, size_t limit);

/* Drains one window of addresses, and releases the memory that became free. The store's ceiling
 * must be at the new limit, and is there again on return. Failures are left for the caller's next
 * trim to report. */
void mtp_drain_next_window(struct mtp_drain *drain);

#endif
