/* What the processes took, and the tables made of it. */
#ifndef BENCH_SCORES_H
#define BENCH_SCORES_H

#include "common/common.h"

#ifdef __GLIBC__
#define LIBC "glibc"
#else
#define LIBC "musl"
#endif

enum {
    MAX_ALLOCATORS = 16
};

enum origin {
    OURS = 1,
    DEBIAN = 2,
    NAMED = 4 /* on the command line */
};

struct allocator {
    const char *name;
    const char *library; /* NULL for libc */
    enum origin origin;
};

struct field {
    size_t count;
    struct allocator allocators[MAX_ALLOCATORS];
};

enum figure {
    MILLISECONDS,
    PEAK_MIB,
    FIGURE_COUNT
};

/* Medians of one workload, for each allocator of the field. */
struct score {
    const char *workload;
    unsigned threads;
    double figures[FIGURE_COUNT][MAX_ALLOCATORS];
};

void print_heading(const struct field *field, const char *title, const char *last_column);
/* Ends with ours over the best of the others. */
void print_score(const struct field *field, const struct score *score, enum figure figure);
void print_summary(const struct field *field, const struct score *scores, size_t count);
/* What each allocator adds to a trivial program. */
void print_overhead(const struct field *field, const struct score *trivial);

#endif
