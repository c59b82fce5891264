/* The threads of a stress run, and the checks on every block that they handle. */
#ifndef TOOL_WORKLOAD_H
#define TOOL_WORKLOAD_H

#include "tool/command.h"
#include "tool/subject.h"

struct workload_settings {
    uint64_t threads;
    uint64_t blocks; /* that each thread holds */
    uint64_t seed;
    struct size_range sizes;
    bool soak; /* sizes shift, and threads end and hand their blocks to new ones */
};

struct workload_figures {
    uint64_t operations;
    uint64_t refusals; /* requests that met the limit, or a full device */
    uint64_t threads_started;
    uint64_t errors;
};

struct workload;

struct workload *workload_start(struct subject *subject, const struct workload_settings *settings);

/* In a soak, narrows the sizes to the next of a cycle of windows. */
void workload_shift_sizes(struct workload *workload);

/* Ends the threads, frees their blocks, and checks that the pool has every byte back. */
void workload_finish(struct workload *workload);

struct workload_figures workload_figures(const struct workload *workload);
/* After workload_finish(); NULL if there was none. */
const char *workload_first_error(const struct workload *workload);

void workload_destroy(struct workload *workload);

#endif
