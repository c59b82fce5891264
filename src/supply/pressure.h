/* The program's pressure callback, which gets a chance to free memory before a request fails. */
#ifndef MTP_SUPPLY_PRESSURE_H
#define MTP_SUPPLY_PRESSURE_H

#include "supply/request.h"

struct mtp_pressure_callback {
    struct mtp_lock lock; /* keeps the function and its context consistent */
    mtpool_pressure_fn *function;
    void *context;
};

void mtp_set_pressure_callback(mtpool *pool, mtpool_pressure_fn *function, void *context);

/* Calls the callback for a request that is about to fail, and returns whether to try the request
 * again. `attempt` counts from 0. A request with flags gets no callback. The caller holds no
 * lock. */
bool mtp_report_pressure(const struct mtp_request *request, mtpool_status cause, unsigned attempt);

#endif
