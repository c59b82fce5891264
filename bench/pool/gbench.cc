#include "gbench.h"

#include <benchmark/benchmark.h>

namespace
{

struct SilentReporter : benchmark::BenchmarkReporter {
    bool ReportContext(const Context & /*context*/) override
    {
        return true;
    }
    void ReportRuns(const std::vector<Run> & /*runs*/) override
    {
    }
};

void run_batch(benchmark::State &state, gbench_fn *function, void *context)
{
    // Outside the loop, so that the time taken to set up does not cut the iterations short.
    double seconds = function(context, static_cast<uint64_t>(state.max_iterations));
    while (state.KeepRunningBatch(state.max_iterations))
        state.SetIterationTime(seconds);
}

} // namespace

void gbench_register(const char *name, gbench_fn *function, void *context)
{
    // NOLINTNEXTLINE(clang-analyzer-cplusplus.NewDeleteLeaks): the library owns it
    benchmark::RegisterBenchmark(name, run_batch, function, context)->UseManualTime();
}

bool gbench_run(int argc, char **argv)
{
    benchmark::Initialize(&argc, argv);
    if (benchmark::ReportUnrecognizedArguments(argc, argv))
        return false;
    SilentReporter silence;
    benchmark::RunSpecifiedBenchmarks(&silence);
    benchmark::Shutdown();
    return true;
}
