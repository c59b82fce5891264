/* A simulated device, which takes memory as NVIDIA's driver does: plain chunks in whole pages, and
 * virtual memory in pieces. Its addresses have no memory behind them, so it can be any size, and
 * they are the same in every run. Its time is counted in events: work finishes `lag` after it is
 * queued, or when the host waits for it. */
#ifndef TOOL_SIMULATOR_H
#define TOOL_SIMULATOR_H

#include <mtpool/backend.h>

#include <pthread.h>
#include <stdatomic.h>

struct simulator {
    _Atomic uint64_t now; /* the simulated time, which the simulator's user advances */
    uint64_t lag;
    size_t memory; /* 0 for no bound */
    atomic_size_t used;
    _Atomic uint64_t fences;             /* how many have been recorded; each fence is its number */
    _Atomic uint64_t finished;           /* the last fence that a synchronize has covered */
    _Atomic uint64_t driver_nanoseconds; /* the time that a real driver would have taken */

    pthread_mutex_t lock; /* protects the members below */
    void *aliases;        /* a tsearch() tree of the addresses whose pieces have moved */
    /* The address ranges that are in use, sorted by address. */
    struct address_range *ranges;
    size_t range_count;
    size_t range_capacity;
};

void simulator_init(struct simulator *device, size_t memory, uint64_t lag);
void simulator_destroy(struct simulator *device);

/* The context of this table's calls is the device. */
mtpool_backend simulator_backend(const struct simulator *device);

#endif
