#ifndef BENCH_PROCESS_H
#define BENCH_PROCESS_H

#include <stdbool.h>

struct process {
    bool succeeded;
    double milliseconds; /* from fork to exit */
    double peak_mib;     /* resident */
    char output[512];    /* the beginning of it */
};

/* `preload` is a library, or NULL for glibc's malloc. */
struct process run_process(char *const *argv, const char *preload);

#endif
