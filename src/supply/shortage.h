/* The message of a request that found no memory. */
#ifndef MTP_SUPPLY_SHORTAGE_H
#define MTP_SUPPLY_SHORTAGE_H

#include "supply/request.h"

/* Makes it the thread's latest failure, with the noted cause and all that an operator needs. */
void mtp_explain_shortage(const struct mtp_request *request, mtpool_status status,
                          bool has_pending);

#endif
