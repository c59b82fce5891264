/* Getting help from the process's other pools, for a request that its own pool cannot serve. */
#ifndef MTP_SUPPLY_NEIGHBOURS_H
#define MTP_SUPPLY_NEIGHBOURS_H

#include "supply/request.h"

/* Trims the pools that could make room after this `refusal`: those of the same place, and a parent
 * whose limit applies. Returns whether it trimmed any. */
bool mtp_trim_neighbours(const struct mtp_request *request, mtpool_status refusal,
                         mtp_deadline deadline);

/* Waits for the device of every other pool. Work on another device may hold this pool's memory, or
 * be what this pool's streams are waiting for. */
void mtp_synchronize_other_devices(const struct mtp_request *request, mtp_deadline deadline);

#endif
