/* The program's pressure callback. */
#ifndef MTP_SUPPLY_PRESSURE_H
#define MTP_SUPPLY_PRESSURE_H

#include "supply/request.h"

struct mtp_pressure_callback {
    struct mtp_lock lock;
    mtpool_pressure_fn *function;
    void *context;
};

void mtp_set_pressure_callback(mtpool *pool, mtpool_pressure_fn *function, void *context);

/* For a request that is about to fail, with nothing held. True if it is to be tried again. */
bool mtp_report_pressure(const struct mtp_request *request, mtpool_status cause, unsigned attempt);

#endif
