/* Runs the stress driver (tool/workload.h) on a rig, whose fake device checks that no block is
 * reused while work still touches it. Nearly every block is freed by another thread. */
#ifndef TESTS_CHURN_H
#define TESTS_CHURN_H

#include "rig.h"

struct churn_plan {
    uint64_t seed;
    size_t threads;
    size_t steps; /* of each thread */
    size_t slots; /* at most slots + threads blocks are live */
    size_t largest;
    size_t trim_every; /* steps, on average; 0 for never */
    bool shaped;       /* also aligned and preferred requests, and resizes */
    bool captures;     /* graphs too; others may then meet MTPOOL_NOT_READY */
    /* The one failure to accept. The device is healed before the last blocks are freed. */
    mtpool_status tolerated;
};

/* Leaves no block live, and no stream attached unless its detach met the tolerated failure. */
void churn(const struct rig *rig, struct churn_plan plan);

struct workload;

/* Fails the case with the stress driver's first error, if it has found one. */
void check_no_error(const struct workload *workload);

#endif
