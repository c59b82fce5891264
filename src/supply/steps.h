/* The entry point for a request that found no memory in its thread's cache or arena. steps.c
 * decides which steps to run and when to give up, and search.c implements the steps. */
#ifndef MTP_SUPPLY_STEPS_H
#define MTP_SUPPLY_STEPS_H

#include "supply/request.h"

enum {
    MTP_SUPPLY_STEPS = 6
};

struct mtp_steps {
    _Atomic uint64_t runs[MTP_SUPPLY_STEPS]; /* how often each step has run, for reports */
};

/* Finds memory wherever it can, and waits if the request allows that. Returns true with the result
 * in the request. Otherwise it sets the thread's last error, unless the request has MTP_SILENT. */
bool mtp_supply(struct mtp_request *request);

/* Returns the name under which reports show a step. `step` is below MTP_SUPPLY_STEPS. */
const char *mtp_step_name(size_t step);

#endif
