/* The one supply of memory: what a request does when its own cache and arena have none. */
#ifndef MTP_SUPPLY_STEPS_H
#define MTP_SUPPLY_STEPS_H

#include "supply/request.h"

enum {
    MTP_SUPPLY_STEPS = 6
};

struct mtp_steps {
    _Atomic uint64_t runs[MTP_SUPPLY_STEPS];
};

/* True with a result in the request. Otherwise the failure is the thread's latest. */
bool mtp_supply(struct mtp_request *request);

/* For reports. */
const char *mtp_step_name(size_t step);

#endif
