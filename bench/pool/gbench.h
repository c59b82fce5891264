/* Google Benchmark, for C. It finds how many iterations fill the time, repeats and interleaves;
 * the benchmarks keep their own threads and time, because its clock for each thread starts only
 * when that thread first runs, which flatters more threads than cores. */
#ifndef BENCH_GBENCH_H
#define BENCH_GBENCH_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Returns the seconds that this many iterations took. */
typedef double gbench_fn(void *context, uint64_t iterations);

void gbench_register(const char *name, gbench_fn *function, void *context);

/* Takes the --benchmark_* flags, and prints only where --benchmark_out says. Returns false for a
 * flag that it does not know. */
bool gbench_run(int argc, char **argv);

#ifdef __cplusplus
}
#endif
#endif
