/* What the threads do. The unit of work is a pair: one allocation and its free. No workload
 * touches its blocks, since a device's cannot be touched. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include "allocator.h"
#include "common/random.h"
#include "common/ring.h"

enum pattern {
    STACK,         /* allocate `blocks`, then free them, last first */
    HAND_OFF,      /* even threads allocate, and their odd neighbours free */
    REPLACE,       /* replace a random one of `blocks` */
    TIMED_REPLACE, /* the same, timing each pair */
    AMONG_HOLES    /* allocate and free, with every other one of `blocks` free */
};

/* Which thread counts and allocators a workload is for. */
enum study {
    SCALING, /* all of them */
    TAIL,    /* two threads, every allocator */
    GROWTH   /* one thread, the pool alone */
};

/* In GROWTH, each workload is followed by its larger twin. */
enum workload_id {
    CHURN,
    HANDOFF,
    SMALL,
    MEDIUM,
    LARGE,
    TAIL_SMALL,
    TAIL_MEDIUM,
    FEW_HOLES,
    MANY_HOLES,
    FEW_SMALL,
    MANY_SMALL,
    FEW_LARGE,
    MANY_LARGE,
    CACHE_HIT,
    WORKLOAD_COUNT
};

struct workload {
    const char *name;
    const char *description;
    enum study study;
    enum pattern pattern;
    size_t smallest, largest;
    uint32_t blocks;     /* of each thread */
    const char *options; /* that the pool needs for it */
};

extern const struct workload workloads[WORKLOAD_COUNT];

/* NULL for an unknown name. */
const struct workload *find_workload(const char *name);
bool workload_runs_on(const struct workload *workload, unsigned threads);

/* One thread's part. */
struct worker {
    const struct workload *workload;
    const struct size_mix *sizes;
    enum interface via;
    struct client client;
    uint64_t random;
    void **blocks;
    struct ring *ring; /* HAND_OFF: shared with the neighbour */
    bool consumes;
    uint32_t *latencies; /* TIMED_REPLACE: ns, with room for every pair */
};

enum {
    PAIRS_PER_ROUND = RING_BATCH
};

void worker_begin(struct worker *worker);
void worker_run(struct worker *worker, uint64_t rounds);
void worker_end(struct worker *worker);

#endif
