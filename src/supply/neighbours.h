/* What other pools can do for a request that its own pool cannot serve. */
#ifndef MTP_SUPPLY_NEIGHBOURS_H
#define MTP_SUPPLY_NEIGHBOURS_H

#include "supply/request.h"

/* Trims the other pools of the same place. False if there is none. */
bool mtp_trim_neighbours(const struct mtp_request *request, mtpool_status refusal,
                         mtp_deadline deadline);

/* Work on another device may hold this one's memory, or be what its streams are waiting for. */
void mtp_synchronize_other_devices(const struct mtp_request *request, mtp_deadline deadline);

#endif
