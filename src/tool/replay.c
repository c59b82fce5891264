/* `mtpool replay`: plays a trace on a pool, and reports the memory and time that it took. */
#include "base/os.h"
#include "tool/command.h"
#include "tool/find_limit.h"
#include "tool/plot.h"
#include "tool/results.h"

#include <errno.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct replay {
    struct subject_settings settings;
    struct trace_source source;
    bool json;
    bool one_stream;
    bool wants_limit;
    const char *plot_path;

    /* The results of the measured pass. */
    uint64_t events;
    size_t peak_live;
    mtpool_stats stats;
    uint64_t fences;
    uint64_t nanoseconds;
    uint64_t driver_nanoseconds; /* 0 on a real place */
    uint64_t failed_line;
    char *failure;
    char *report; /* of the pool at the failure */
    size_t smallest_limit;
};

static char *capture_report(mtpool *pool, mtpool_format format)
{
    char *text = NULL;
    size_t length;
    FILE *file = open_memstream(&text, &length);
    if (file && mtpool_report(pool, format, write_to_file, file) != MTPOOL_OK)
        give_up("%s", mtpool_last_error());
    if (!file || fclose(file) != 0)
        give_up("no host memory for the pool's report");
    return text;
}

static void measure(struct replay *replay)
{
    struct pass pass;
    pass_begin(&pass, &replay->source, &replay->settings, "replaying");
    pass_advance(&pass, UINT64_MAX);
    replay->events = pass.events;
    replay->peak_live = pass.peak_live;
    replay->stats = subject_stats(&pass.subject);
    replay->fences = atomic_load(&pass.subject.device.fences);
    replay->driver_nanoseconds = atomic_load(&pass.subject.device.driver_nanoseconds);
    replay->nanoseconds = player_nanoseconds(pass.player);
    replay->failed_line = pass.failed_line;
    if (pass.failed_line) {
        replay->failure = new_text("%s", player_failure(pass.player));
        replay->report = capture_report(pass.subject.pool,
                                        replay->json ? MTPOOL_FORMAT_JSON : MTPOOL_FORMAT_TEXT);
    }
    pass_end(&pass);
}

static bool is_the_trace(const struct replay *replay, const char *path)
{
    struct stat trace;
    struct stat other;
    return fstat(replay->source.descriptor, &trace) == 0 && stat(path, &other) == 0 &&
           S_ISREG(trace.st_mode) && trace.st_dev == other.st_dev && trace.st_ino == other.st_ino;
}

static void plot(const struct replay *replay)
{
    if (is_the_trace(replay, replay->plot_path))
        give_up("--plot %s would overwrite the trace", replay->plot_path);
    FILE *file = fopen(replay->plot_path, "w");
    if (file)
        plot_replay(file, &replay->source, &replay->settings, replay->events);
    if (!file || ferror(file) || fclose(file) != 0)
        give_up("cannot write %s: %s", replay->plot_path, strerror(errno));
}

static void print_figures(const struct replay *replay, struct results *results)
{
    const mtpool_stats *stats = &replay->stats;
    result_text(results, "place", "place", replay->settings.place);
    result_count(results, "events", "events", replay->events);
    result_bytes(results, "peak_live", "peak live", replay->peak_live);
    result_bytes(results, "peak_reserved", "peak reserved", stats->peak_reserved);
    result_quotient(results, "ratio", "ratio", stats->peak_reserved, replay->peak_live, 4);
    result_count(results, "backend_allocs", "back-end allocations", stats->backend_allocs);
    result_count(results, "backend_frees", "back-end frees", stats->backend_frees);
    result_count(results, "synchronizations", "synchronizations", stats->synchronizations);
    if (replay->fences || replay->json)
        result_count(results, "fences", "fences", replay->fences);
    if (replay->driver_nanoseconds)
        result_quotient(results, "driver_ms", "ms in an H100's driver", replay->driver_nanoseconds,
                        MTP_MILLISECOND, 1);
    result_bytes(results, "metadata", "metadata", stats->metadata);
    if (replay->wants_limit && !replay->failure) {
        result_bytes(results, "smallest_limit", "smallest limit", replay->smallest_limit);
        result_quotient(results, "limit_ratio", "limit / peak live", replay->smallest_limit,
                        replay->peak_live, 4);
    }
    result_quotient(results, "ns_per_event", "ns an event", replay->nanoseconds, replay->events, 1);
}

static void print_results(const struct replay *replay)
{
    struct results results;
    results_begin(&results, replay->json);
    print_figures(replay, &results);
    if (replay->json)
        mtp_json_bool(&results.out, "completed", !replay->failure);
    if (replay->json && replay->failure) {
        mtp_json_number(&results.out, "failed_line", replay->failed_line);
        mtp_json_string(&results.out, "error", replay->failure);
        mtp_json_key(&results.out, "report");
        mtp_output_flush(&results.out);
        fputs(replay->report, stdout);
    }
    results_end(&results);

    if (replay->failure)
        complain("%s: line %" PRIu64 ": %s", replay->source.name, replay->failed_line,
                 replay->failure);
    if (replay->failure && !replay->json)
        fprintf(stderr, "\n%s", replay->report);
}

/* A pool keeps small blocks by processor, so the figures would otherwise depend on the scheduler.
 */
static void stay_on_this_processor(void)
{
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET((size_t)sched_getcpu(), &only);
    sched_setaffinity(0, sizeof only, &only);
}

static int run_replay(int argc, char **argv)
{
    /* A trace has no clock, so decay would only make runs differ. */
    struct replay replay = {.settings = {.place = SIMULATED_PLACE,
                                         .defaults = "name=replay,decay=never,background=off",
                                         .lag = DEFAULT_LAG}};
    const struct flag flags[] = {
        {"place", "PLACE", "host, cuda:0 and so on (default: simulated)",
         .text = &replay.settings.place},
        {"options", "LIST", "the pool's options, such as limit=8G,virtual=on",
         .text = &replay.settings.options},
        {"memory", "SIZE", "the simulated device's memory (default: no bound)",
         .size = &replay.settings.memory},
        {"lag", "EVENTS", "how long simulated work takes (default: 64)",
         .count = &replay.settings.lag, .most = UINT32_MAX},
        {"one-stream", NULL, "put the events that name no stream on stream 0",
         .on = &replay.one_stream},
        {"find-limit", NULL, "find the smallest limit that completes", .on = &replay.wants_limit},
        {"plot", "FILE", "draw bytes over time and the map of blocks, as SVG",
         .text = &replay.plot_path},
        {"json", NULL, "print the results as JSON", .on = &replay.json},
        {0},
    };
    const char *path = parse_arguments(&replay_command, flags, "TRACE", argc, argv);
    replay.source =
        trace_source_open(path, replay.wants_limit || replay.plot_path, replay.one_stream);
    if (replay.wants_limit)
        replay.settings.limit = SIZE_MAX;

    stay_on_this_processor();
    measure(&replay);
    if (!replay.events && !replay.failure)
        complain("%s has no events. A recorded trace is complete only once its program has called "
                 "exit() or destroyed the pool; a crash, _exit() or exec loses the last events",
                 replay.source.name);
    if (replay.plot_path)
        plot(&replay);
    if (replay.wants_limit && !replay.failure)
        replay.smallest_limit = find_limit(&replay.source, &replay.settings, replay.peak_live,
                                           replay.stats.peak_reserved);
    print_results(&replay);
    free(replay.failure);
    free(replay.report);
    return replay.failed_line ? EXIT_POOL_FAILED : EXIT_SUCCESS;
}

const struct command replay_command = {
    .name = "replay",
    .summary = "play a trace of allocations, and measure footprint and time",
    .usage = "TRACE [FLAGS]",
    .description =
        "Plays a trace on a fresh pool. TRACE is a file, plain or gzipped, or - for standard\n"
        "input. Its lines are \"a ID BYTES\" and \"f ID\", each with optional t=THREAD and\n"
        "s=STREAM; the pool option trace=FILE records one. The simulated device takes no real\n"
        "memory, and counts it as NVIDIA's driver does. The Python package's options are\n"
        "--options virtual=on,cross_stream_reuse=off,alignment=512.\n",
    .run = run_replay,
};
