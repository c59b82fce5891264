/* A device whose driver costs nothing: its memory is bare addresses, and its work is always
 * finished. What is left to measure is the pool. */
#ifndef BENCH_DEVICE_H
#define BENCH_DEVICE_H

#include <mtpool/mtpool.h>

#include <stdatomic.h>
#include <stdbool.h>

struct device {
    atomic_size_t used; /* addresses given out; none is given twice */
};

mtpool *device_create_pool(struct device *device, bool virtual_memory, bool streams,
                           const char *options);

/* By the calling thread: a shared counter would pass for contention in the pool. */
uint64_t device_fences_recorded(void);

#endif
