/* `mtpool stress`: runs the stress driver for a time, and reports on the pool's memory. */
#include "base/compiler.h"
#include "base/size_text.h"
#include "tool/command.h"
#include "tool/results.h"
#include "tool/subject.h"
#include "tool/workload.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

enum {
    MOST_THREADS = 4096,
    MOST_BLOCKS = 10 * 1000 * 1000,
    PERIODS = 20,
    LONGEST_TICK_NANOSECONDS = 100 * 1000 * 1000,
    FEWEST_TICKS_PER_PERIOD = 8 /* so that each sees every range of sizes */
};

/* The most that any sample showed. */
struct peaks {
    size_t allocated;
    size_t reserved;
    size_t metadata;
};

struct stress {
    struct subject_settings pool;
    struct workload_settings work;
    double seconds;
    bool json;

    struct peaks periods[PERIODS];
    uint64_t nanoseconds;
};

static struct peaks merge(struct peaks first, struct peaks second)
{
    return (struct peaks){max_size(first.allocated, second.allocated),
                          max_size(first.reserved, second.reserved),
                          max_size(first.metadata, second.metadata)};
}

static struct peaks peaks_between(const struct stress *stress, size_t first, size_t end)
{
    struct peaks peaks = {0};
    for (size_t period = first; period < end; period++)
        peaks = merge(peaks, stress->periods[period]);
    return peaks;
}

/* Samples the pool and shifts the sizes at every tick, until the time is up or an error shows. */
static void sample_until_done(struct stress *stress, struct subject *subject,
                              struct workload *workload)
{
    uint64_t period_length = (uint64_t)(stress->seconds * 1e9 / (double)PERIODS) + 1;
    uint64_t tick = period_length / FEWEST_TICKS_PER_PERIOD;
    struct timespec pause = {.tv_nsec = tick < LONGEST_TICK_NANOSECONDS ? (long)tick
                                                                        : LONGEST_TICK_NANOSECONDS};
    uint64_t start = now_nanoseconds();
    for (size_t period = 0; period < PERIODS && workload_stats(workload).errors == 0;) {
        nanosleep(&pause, NULL);
        mtpool_stats stats = subject_stats(subject);
        stress->periods[period] =
            merge(stress->periods[period],
                  (struct peaks){stats.allocated, stats.reserved, stats.metadata});
        workload_shift_sizes(workload);

        stress->nanoseconds = now_nanoseconds() - start;
        period += stress->nanoseconds >= (period + 1) * period_length;
        show_progress("%.0f of %g s: %" PRIu64 " operations, %s reserved",
                      (double)stress->nanoseconds / 1e9, stress->seconds,
                      workload_stats(workload).operations, mtp_size_text(stats.reserved).text);
    }
}

static void print_timeline(const struct stress *stress, struct results *results)
{
    struct mtp_output *out = &results->out;
    if (results->json)
        mtp_json_open(out, "timeline", '[');
    else
        mtp_print(out, "\n%10s%14s%14s%14s\n", "seconds", "allocated", "reserved", "metadata");
    for (size_t period = 0; period < PERIODS; period++) {
        const struct peaks *peaks = &stress->periods[period];
        double end = stress->seconds * (double)(period + 1) / (double)PERIODS;
        if (!results->json) {
            mtp_print(out, "%10.2f%14s%14s%14s\n", end, mtp_size_text(peaks->allocated).text,
                      mtp_size_text(peaks->reserved).text, mtp_size_text(peaks->metadata).text);
            continue;
        }
        mtp_json_open(out, NULL, '{');
        mtp_json_key(out, "seconds");
        mtp_print(out, "%g", end);
        mtp_json_number(out, "allocated", peaks->allocated);
        mtp_json_number(out, "reserved", peaks->reserved);
        mtp_json_number(out, "metadata", peaks->metadata);
        mtp_json_close(out, '}');
    }
    if (results->json)
        mtp_json_close(out, ']');
    else
        mtp_print(out, "\n");
}

/* Growth over the second half: the last quarter's peak against the third's. */
static void print_growth(const struct stress *stress, struct results *results)
{
    struct peaks third = peaks_between(stress, PERIODS / 2, PERIODS * 3 / 4);
    struct peaks last = peaks_between(stress, PERIODS * 3 / 4, PERIODS);
    result_quotient(results, "reserved_growth", "reserved growth", last.reserved, third.reserved,
                    3);
    result_quotient(results, "metadata_growth", "metadata growth", last.metadata, third.metadata,
                    3);
}

static void print_results(const struct stress *stress, const struct subject *subject,
                          const struct workload *workload)
{
    struct workload_stats stats = workload_stats(workload);
    struct results results;
    results_begin(&results, stress->json);
    result_text(&results, "place", "place", stress->pool.place);
    result_count(&results, "threads", "threads", stress->work.threads);
    result_count(&results, "seed", "seed", stress->work.seed);
    result_quotient(&results, "seconds", "seconds", stress->nanoseconds, 1000000000, 2);
    result_count(&results, "operations", "operations", stats.operations);
    result_count(&results, "refused", "refused requests", stats.refusals);
    result_bytes(&results, "peak_reserved", "peak reserved", subject_stats(subject).peak_reserved);
    result_bytes(&results, "peak_metadata", "peak metadata",
                 peaks_between(stress, 0, PERIODS).metadata);
    if (stress->work.soak && stats.errors == 0) {
        result_count(&results, "threads_started", "threads started", stats.threads_started);
        print_timeline(stress, &results);
        print_growth(stress, &results);
    }
    result_count(&results, "errors", "errors", stats.errors);
    if (stats.errors > 0 && stress->json)
        mtp_json_string(&results.out, "error", workload_first_error(workload));
    results_end(&results);
}

/* Nothing is queued on the streams, so a real device needs only its default one. */
static void *create_stream(void *context, size_t number)
{
    const struct subject *subject = context;
    return subject->simulated ? (void *)(number + 1) : NULL;
}

static void advance_clock(void *context, size_t worker, uint64_t step, size_t operations)
{
    (void)worker, (void)step;
    struct subject *subject = context;
    atomic_fetch_add_explicit(&subject->device.now, operations, memory_order_relaxed);
}

/* Checks that the pool's statistics add up, and agree with the bytes that the threads hold. */
static void check_stats(struct subject *subject, struct workload *workload, size_t held,
                        size_t most_reserved)
{
    if (mtpool_trim(subject->pool, 0) != MTPOOL_OK)
        workload_note_error(workload, new_text("a trim failed: %s", mtpool_last_error()));
    mtpool_stats stats = subject_stats(subject);
    size_t parts = stats.allocated + stats.cached + stats.pending + stats.free + stats.unusable;
    char *error = NULL;
    if (stats.allocated != held)
        error = new_text("blocks are lost: the pool counts %zu allocated bytes, and the threads "
                         "hold %zu",
                         stats.allocated, held);
    else if (parts != stats.reserved)
        error = new_text("the pool has reserved %zu bytes, and accounts for %zu", stats.reserved,
                         parts);
    else if (stats.reserved > most_reserved)
        error = new_text("blocks are lost: %zu bytes stay reserved after every free and a trim",
                         stats.reserved);
    if (error)
        workload_note_error(workload, error);
}

static void finish(struct subject *subject, struct workload *workload, size_t reserved_at_start)
{
    workload_stop(workload);
    size_t held = workload_join(workload);
    if (workload_first_error(workload))
        return;
    /* The statistics are exact only while the background thread is not at work. */
    mtpool_configure(subject->pool, "background=off,decay=never");
    check_stats(subject, workload, held, SIZE_MAX);
    workload_free_all(workload);
    check_stats(subject, workload, 0, reserved_at_start);
}

static int run_stress(int argc, char **argv)
{
    struct stress stress = {
        .pool = {.place = "host", .defaults = "name=stress", .lag = DEFAULT_LAG},
        .work = {.threads = 4,
                 .blocks = 64,
                 .seed = 1,
                 .sizes = {16, (size_t)1024 * 1024},
                 .shared_blocks = 64,
                 .blocks_per_handoff = 4,
                 .blocks_per_special_request = 16,
                 .largest_alignment = 4096,
                 .allowed_refusals =
                     STATUS_BIT(MTPOOL_LIMIT_EXCEEDED) | STATUS_BIT(MTPOOL_OUT_OF_MEMORY)},
        .seconds = 2,
    };
    const struct flag flags[] = {
        {"threads", "N", "threads at a time (default: 4)", .count = &stress.work.threads,
         .least = 1, .most = MOST_THREADS},
        {"seconds", "SECONDS", "how long to run (default: 2)", .seconds = &stress.seconds},
        {"sizes", "MIN-MAX", "sizes are log-uniform in this range (default: 16-1M)",
         .sizes = &stress.work.sizes},
        {"blocks", "N", "blocks that each thread holds (default: 64)", .count = &stress.work.blocks,
         .least = 1, .most = MOST_BLOCKS},
        {"seed", "N", "of each thread's choices (default: 1)", .count = &stress.work.seed,
         .most = UINT64_MAX},
        {"soak", NULL, "shift sizes, replace threads, and show memory over time",
         .on = &stress.work.soak},
        {"place", "PLACE", "simulated, cuda:0 and so on (default: host)",
         .text = &stress.pool.place},
        {"options", "LIST", "the pool's options, such as limit=64M", .text = &stress.pool.options},
        {"json", NULL, "print the results as JSON", .on = &stress.json},
        {0},
    };
    parse_arguments(&stress_command, flags, NULL, argc, argv);

    struct subject subject;
    subject_open(&subject, &stress.pool);
    const struct workload_device device = {
        .create_stream = subject.has_streams ? create_stream : NULL, .on_step = advance_clock};
    stress.work.pool = subject.pool;
    stress.work.device = &device;
    stress.work.context = &subject;
    stress.work.cpu_access = subject.cpu_access;
    size_t reserved_at_start = subject_stats(&subject).reserved;
    struct workload *workload = workload_start(&stress.work);
    sample_until_done(&stress, &subject, workload);
    finish(&subject, workload, reserved_at_start);
    print_results(&stress, &subject, workload);

    bool failed = workload_first_error(workload) != NULL;
    if (failed)
        complain("%s", workload_first_error(workload));
    else if (subject_stats(&subject).peak_reserved == 0)
        give_up("the pool refused every request, so nothing was tested");
    workload_destroy(workload);
    subject_close(&subject);
    return failed ? EXIT_POOL_FAILED : EXIT_SUCCESS;
}

const struct command stress_command = {
    .name = "stress",
    .summary = "check from many threads that no blocks overlap and none is lost",
    .usage = "[FLAGS]",
    .description =
        "Threads replace random blocks and hand some to each other, each on a stream if the place\n"
        "has streams. Every block is checked against all live ones, and at the end the pool must\n"
        "have every byte back. The checks take most of the time, so this is no benchmark.\n",
    .run = run_stress,
};
