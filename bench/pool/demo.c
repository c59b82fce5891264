/* Thread scaling of a host pool beside the system's malloc, in about 15 seconds on any machine. */
#include "trial.h"

#include <stdio.h>
#include <stdlib.h>

#define MEASURING_NS 10e9

enum {
    REPETITIONS = 3,
    SOUNDING_PAIRS = 50000,
    SIDES = 2
};

static const enum workload_id shown[] = {SMALL, MEDIUM, HANDOFF};
static const enum allocator_id sides[SIDES] = {POOL_ON_HOST, GLIBC};

static void show_line(const struct workload *workload, unsigned threads, double ns_a_trial)
{
    struct series times[SIDES] = {0};
    for (size_t side = 0; side < SIDES * REPETITIONS; side++) {
        struct series *time = &times[side % SIDES];
        struct trial trial = {workload, &allocators[sides[side % SIDES]], threads, NULL, false};
        double expected = time->count ? series_median(time)
                                      : run_trial(&trial, SOUNDING_PAIRS).figures[NS_PER_PAIR];
        uint64_t pairs = 1 + (uint64_t)(ns_a_trial / expected);
        series_add(time, run_trial(&trial, pairs).figures[NS_PER_PAIR]);
    }
    double ours = series_median(&times[0]);
    double system = series_median(&times[1]);
    printf("%9u %12.1f %14.1f %8.1fx\n", threads, 1e3 / ours, 1e3 / system, system / ours);
    fflush(stdout);
}

int main(void)
{
    if (!load_allocator(&allocators[GLIBC]))
        return EXIT_FAILURE;
    struct thread_counts threads = scaling_thread_counts();
    size_t trials = COUNT_OF(shown) * threads.count * SIDES * REPETITIONS;

    printf("Million allocations and frees a second, all threads together, on %u cores\n",
           core_count());
    for (size_t i = 0; i < COUNT_OF(shown); i++) {
        const struct workload *workload = &workloads[shown[i]];
        printf("\n%s\n  threads    libmtpool  system malloc     ratio\n", workload->description);
        for (size_t j = 0; j < threads.count; j++)
            if (workload_runs_on(workload, threads.values[j]))
                show_line(workload, threads.values[j], MEASURING_NS / (double)trials);
    }
    return EXIT_SUCCESS;
}
