/* Every repetition of every trial, and the tables and plot made of their medians. */
#ifndef BENCH_RESULTS_H
#define BENCH_RESULTS_H

#include "trial.h"

struct row {
    struct trial trial;
    uint64_t pairs; /* of each repetition */
    struct series figures[FIGURE_COUNT];
    struct row *next;
};

struct results {
    struct row *rows;
    struct thread_counts threads;
};

/* NULL and NAN for what was not measured. */
struct row *find_row(const struct results *results, enum workload_id workload,
                     enum allocator_id allocator, unsigned threads);
double median_of(const struct results *results, enum workload_id workload,
                 enum allocator_id allocator, unsigned threads, enum figure figure);

void print_tables(const struct results *results);
/* Throughput against threads, as SVG. */
void draw_scaling(const struct results *results, const char *path);

#endif
