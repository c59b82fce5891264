/* The error message for a request that found no memory. */
#ifndef MTP_SUPPLY_SHORTAGE_H
#define MTP_SUPPLY_SHORTAGE_H

#include "supply/request.h"

/* Counts the failure and sets the thread's last error, as far as the request's flags allow. The
 * message has the noted cause, advice, and the pool's statistics. `has_pending` says that freed
 * memory is still waiting for the device. */
void mtp_explain_shortage(const struct mtp_request *request, mtpool_status status,
                          bool has_pending);

#endif
