#include "results.h"

#include <math.h>
#include <stdio.h>

enum {
    COLUMN = 9
};

static double time_of(const struct results *results, enum workload_id workload,
                      enum allocator_id allocator, unsigned threads)
{
    return median_of(results, workload, allocator, threads, NS_PER_PAIR);
}

static bool was_measured(const struct results *results, enum workload_id workload, unsigned threads)
{
    for (enum allocator_id allocator = 0; allocator < ALLOCATOR_COUNT; allocator++)
        if (!isnan(time_of(results, workload, allocator, threads)))
            return true;
    return false;
}

/* A table's heading waits for its first line, so that a filtered run prints no empty tables. */
static void begin_line(const char **heading, enum workload_id workload)
{
    if (*heading)
        printf("\n%s\n", *heading);
    *heading = NULL;
    printf("%-11s", workloads[workload].name);
}

static const char *heading_with_allocators(const char *title, const char *last_column)
{
    static char heading[512];
    int length = snprintf(heading, sizeof heading, "%s\n%-11s %7s", title, "workload", "threads");
    for (size_t i = 0; i <= ALLOCATOR_COUNT; i++)
        length += snprintf(heading + length, sizeof heading - (size_t)length, " %*s", COLUMN,
                           i < ALLOCATOR_COUNT ? allocators[i].name : last_column);
    return heading;
}

/* The last column is the pool's figure over the best peer's. */
static void print_comparison(const struct results *results, enum study study, enum figure figure,
                             const char *title)
{
    const char *heading = heading_with_allocators(title, "/ best");
    for (enum workload_id workload = 0; workload < WORKLOAD_COUNT; workload++) {
        for (size_t i = 0; i < results->threads.count; i++) {
            unsigned threads = results->threads.values[i];
            if (workloads[workload].study != study || !was_measured(results, workload, threads))
                continue;
            begin_line(&heading, workload);
            printf(" %7u", threads);
            double best = NAN;
            for (enum allocator_id allocator = 0; allocator < ALLOCATOR_COUNT; allocator++) {
                double value = median_of(results, workload, allocator, threads, figure);
                print_figure(COLUMN, 1, value);
                if (allocators[allocator].library)
                    best = fmin(best, value);
            }
            print_figure(COLUMN, 2,
                         median_of(results, workload, POOL_ON_DEVICE, threads, figure) / best);
            putchar('\n');
        }
    }
}

static void print_growth(const struct results *results)
{
    const char *heading = "One thread in a larger pool\n"
                          "workload    ns a pair     ratio  metadata KiB     ratio";
    for (enum workload_id workload = FEW_HOLES; workload < WORKLOAD_COUNT; workload++) {
        if (!was_measured(results, workload, 1))
            continue;
        begin_line(&heading, workload);
        bool is_larger_twin = (workload - FEW_HOLES) % 2 == 1;
        enum workload_id twin = is_larger_twin ? workload - 1 : workload;
        double time = time_of(results, workload, POOL_ON_DEVICE, 1);
        double metadata = median_of(results, workload, POOL_ON_DEVICE, 1, METADATA_BYTES);
        print_figure(COLUMN, 1, time);
        print_figure(COLUMN, 2, time / time_of(results, twin, POOL_ON_DEVICE, 1));
        print_figure(13, 0, metadata / KIB);
        print_figure(COLUMN, 2,
                     metadata / median_of(results, twin, POOL_ON_DEVICE, 1, METADATA_BYTES));
        putchar('\n');
    }
}

static void print_scaling(const struct results *results, unsigned many, unsigned few)
{
    char title[64];
    snprintf(title, sizeof title, "Throughput of %u threads over that of %u", many, few);
    const char *heading = heading_with_allocators(title, "");
    for (enum workload_id workload = 0; workloads[workload].study == SCALING; workload++) {
        if (!was_measured(results, workload, many) || !was_measured(results, workload, few))
            continue;
        begin_line(&heading, workload);
        printf(" %5u/%u", many, few);
        for (enum allocator_id allocator = 0; allocator < ALLOCATOR_COUNT; allocator++)
            print_figure(COLUMN, 2,
                         time_of(results, workload, allocator, few) /
                             time_of(results, workload, allocator, many));
        putchar('\n');
    }
}

static void print_yardsticks(const struct results *results)
{
    const char *heading =
        "Time in yardsticks: mimalloc's on the small mix, with as many threads\n"
        "workload    threads    mtpool   streams      host  streams/mtpool  fences a free";
    for (enum workload_id workload = 0; workloads[workload].study == SCALING; workload++) {
        for (size_t i = 0; i < results->threads.count; i++) {
            unsigned threads = results->threads.values[i];
            double yardstick = time_of(results, SMALL, MIMALLOC, threads);
            double plain = time_of(results, workload, POOL_ON_DEVICE, threads);
            double streams = time_of(results, workload, POOL_ON_STREAMS, threads);
            double host = time_of(results, workload, POOL_ON_HOST, threads);
            if (isnan(plain) && isnan(streams) && isnan(host))
                continue;
            begin_line(&heading, workload);
            printf(" %7u", threads);
            print_figure(COLUMN, 2, plain / yardstick);
            print_figure(COLUMN, 2, streams / yardstick);
            print_figure(COLUMN, 2, host / yardstick);
            print_figure(15, 2, streams / plain);
            print_figure(14, 4,
                         median_of(results, workload, POOL_ON_STREAMS, threads, FENCES_PER_FREE));
            putchar('\n');
        }
    }
}

void print_tables(const struct results *results)
{
    print_comparison(results, SCALING, NS_PER_PAIR,
                     "ns an allocation and free: wall time over all threads' pairs");
    print_comparison(results, TAIL, NS_AT_P999,
                     "ns an allocation and free at p99.9, one reading of the clock included");
    print_growth(results);
    print_scaling(results, 2, 1);
    print_scaling(results, 64, 2);
    print_yardsticks(results);
}
