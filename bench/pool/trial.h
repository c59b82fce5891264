/* One measurement: a workload on an allocator, with new threads and a new pool. */
#ifndef BENCH_TRIAL_H
#define BENCH_TRIAL_H

#include "workload.h"

struct trial {
    const struct workload *workload;
    const struct allocator *allocator;
    unsigned threads;
    const char *options; /* more for the pool, or NULL */
    bool virtual_memory; /* whether the device has it */
};

/* A figure that the trial cannot give is NAN. */
enum figure {
    NS_PER_PAIR, /* first thread's start to last thread's end, over all threads' pairs */
    NS_AT_P999,
    FENCES_PER_FREE,
    METADATA_BYTES,
    FIGURE_COUNT
};

struct outcome {
    double figures[FIGURE_COUNT];
};

/* Warms up, then shares out about this many pairs among the threads. */
struct outcome run_trial(const struct trial *trial, uint64_t pairs);

#endif
