#include "results.h"

#include <math.h>

struct row *find_row(const struct results *results, enum workload_id workload,
                     enum allocator_id allocator, unsigned threads)
{
    for (struct row *row = results->rows; row; row = row->next)
        if (row->trial.workload == &workloads[workload] &&
            row->trial.allocator == &allocators[allocator] && row->trial.threads == threads)
            return row;
    return NULL;
}

double median_of(const struct results *results, enum workload_id workload,
                 enum allocator_id allocator, unsigned threads, enum figure figure)
{
    const struct row *row = find_row(results, workload, allocator, threads);
    return row ? series_median(&row->figures[figure]) : NAN;
}
