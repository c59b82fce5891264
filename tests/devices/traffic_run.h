/* Runs the stress driver (tool/workload.h) on a vendor's simulated driver, which ends the case if
 * memory is reused or released while work can still touch it. */
#ifndef TESTS_DEVICES_TRAFFIC_RUN_H
#define TESTS_DEVICES_TRAFFIC_RUN_H

#include <stdbool.h>
#include <stddef.h>

struct traffic {
    const char *options;
    size_t device_memory; /* 0 for plenty */
    size_t largest_block; /* 0 for 4 MiB */
    bool pinned;
    bool captures;
    bool faults; /* driver calls fail now and then */
    bool forks;
};

/* Once in a process. Afterwards everything must be back with the driver. */
void run_traffic(struct traffic traffic);

#endif
