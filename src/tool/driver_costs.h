/* How long the calls of NVIDIA's driver take, in nanoseconds, as measured on an H100 of 80 GB with
 * driver 580. The time depends on the number of handles, and hardly on their size. */
#ifndef TOOL_DRIVER_COSTS_H
#define TOOL_DRIVER_COSTS_H

#include <stddef.h>
#include <stdint.h>

enum driver_call {
    DRIVER_ALLOC,      /* cuMemAlloc */
    DRIVER_FREE,       /* cuMemFree, on an idle device */
    DRIVER_CREATE,     /* cuMemCreate */
    DRIVER_MAP,        /* cuMemMap and cuMemSetAccess */
    DRIVER_UNMAP,      /* cuMemUnmap */
    DRIVER_RELEASE,    /* cuMemRelease of the last reference to a handle */
    DRIVER_EVENT,      /* recording or querying an event */
    DRIVER_SYNCHRONIZE /* on an idle device */
};

static inline uint64_t driver_cost(enum driver_call call, size_t size)
{
    static const struct {
        uint64_t fixed;
        uint64_t for_a_gibibyte;
    } costs[] = {
        [DRIVER_ALLOC] = {60000, 45000},  [DRIVER_FREE] = {39000, 331000},
        [DRIVER_CREATE] = {11000, 12000}, [DRIVER_MAP] = {30000, 39000},
        [DRIVER_UNMAP] = {19000, 17000},  [DRIVER_RELEASE] = {12000, 331000},
        [DRIVER_EVENT] = {170, 0},        [DRIVER_SYNCHRONIZE] = {360, 0},
    };
    return costs[call].fixed + costs[call].for_a_gibibyte * (size >> 20) / 1024;
}

#endif
