/* The pool beside its peers, all in one process, with the repetitions interleaved. */
#include "gbench.h"
#include "results.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    CROWD = 64, /* threads, far more than cores */
    TAIL_THREADS = 2
};

static struct {
    const char *workloads, *allocators, *threads; /* lists, or NULL for all */
    const char *options, *plot;
    bool virtual_memory;
    uint64_t repetitions, milliseconds;
} settings = {.repetitions = 5, .milliseconds = 100};

static struct results results;
static size_t trials_planned, trials_done;

static void print_help(void)
{
    puts("Usage: compare [OPTION]... [-- GOOGLE-BENCHMARK-FLAG...]\n"
         "  -w, --workloads=LIST   of those below (all)\n"
         "  -a, --allocators=LIST  of mtpool, streams, host, glibc, mimalloc, jemalloc and\n"
         "                         tcmalloc (all); the yardstick is always measured\n"
         "  -t, --threads=LIST     (1 to 8 times the cores, and 64)\n"
         "  -r, --repetitions=N    figures are the median of N (5)\n"
         "  -m, --milliseconds=N   the least that a repetition takes (100)\n"
         "  -o, --options=OPTIONS  for the pools\n"
         "  -v, --virtual          give the device virtual memory\n"
         "  -p, --plot=FILE.svg    draw the thread scaling\n"
         "Workloads:");
    for (size_t i = 0; i < WORKLOAD_COUNT; i++)
        printf("  %-12s %s\n", workloads[i].name, workloads[i].description);
}

static void parse_arguments(int argc, char **argv)
{
    static const struct option options[] = {
        {"workloads", required_argument, NULL, 'w'},
        {"allocators", required_argument, NULL, 'a'},
        {"threads", required_argument, NULL, 't'},
        {"repetitions", required_argument, NULL, 'r'},
        {"milliseconds", required_argument, NULL, 'm'},
        {"options", required_argument, NULL, 'o'},
        {"virtual", no_argument, NULL, 'v'},
        {"plot", required_argument, NULL, 'p'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, "w:a:t:r:m:o:vp:h", options, NULL)) != -1;) {
        switch (option) {
        case 'w':
            settings.workloads = optarg;
            break;
        case 'a':
            settings.allocators = optarg;
            break;
        case 't':
            settings.threads = optarg;
            break;
        case 'r':
            settings.repetitions = parse_count(optarg, "repetitions", MAX_REPETITIONS);
            break;
        case 'm':
            settings.milliseconds = parse_count(optarg, "milliseconds", 60000);
            break;
        case 'o':
            settings.options = optarg;
            break;
        case 'v':
            settings.virtual_memory = true;
            break;
        case 'p':
            settings.plot = optarg;
            break;
        case 'h':
            print_help();
            exit(EXIT_SUCCESS);
        default:
            give_up("see --help");
        }
    }
}

static bool is_workload(const char *name)
{
    return find_workload(name);
}

static bool is_allocator(const char *name)
{
    return find_allocator(name);
}

static double measure_row(void *context, uint64_t pairs)
{
    struct row *row = context;
    /* Google Benchmark raises the count until it fills the time, and then keeps to it. */
    if (pairs != row->pairs) {
        trials_done -= row->figures[NS_PER_PAIR].count;
        for (size_t i = 0; i < FIGURE_COUNT; i++)
            row->figures[i].count = 0;
        row->pairs = pairs;
    }
    struct outcome outcome = run_trial(&row->trial, pairs);
    for (size_t i = 0; i < FIGURE_COUNT; i++)
        series_add(&row->figures[i], outcome.figures[i]);
    show_progress(++trials_done, trials_planned);
    return outcome.figures[NS_PER_PAIR] * (double)pairs / 1e9;
}

static void add_row(enum workload_id workload, enum allocator_id allocator, unsigned threads)
{
    if (!workload_runs_on(&workloads[workload], threads) ||
        find_row(&results, workload, allocator, threads))
        return;
    struct row *row = zeroed_array(1, sizeof *row);
    row->trial = (struct trial){&workloads[workload], &allocators[allocator], threads,
                                settings.options, settings.virtual_memory};
    row->next = results.rows;
    results.rows = row;
    trials_planned += settings.repetitions;

    char name[128];
    snprintf(name, sizeof name, "%s/%s/threads:%u", workloads[workload].name,
             allocators[allocator].name, threads);
    gbench_register(name, measure_row, row);
}

static bool is_wanted(enum workload_id workload, enum allocator_id allocator, unsigned threads)
{
    if (!is_listed(settings.workloads, workloads[workload].name) ||
        !is_listed(settings.allocators, allocators[allocator].name))
        return false;
    if (workloads[workload].study == GROWTH)
        return allocator == POOL_ON_DEVICE && threads == 1;
    return workloads[workload].study == SCALING || threads == TAIL_THREADS;
}

static void add_rows(void)
{
    bool loaded[ALLOCATOR_COUNT];
    for (size_t i = 0; i < ALLOCATOR_COUNT; i++)
        loaded[i] = (i == MIMALLOC || is_listed(settings.allocators, allocators[i].name)) &&
                    load_allocator(&allocators[i]);

    for (enum workload_id workload = 0; workload < WORKLOAD_COUNT; workload++) {
        for (enum allocator_id allocator = 0; allocator < ALLOCATOR_COUNT; allocator++) {
            for (size_t i = 0; i < results.threads.count; i++) {
                unsigned threads = results.threads.values[i];
                if (!loaded[allocator] || !is_wanted(workload, allocator, threads))
                    continue;
                add_row(workload, allocator, threads);
                if (loaded[MIMALLOC] && workloads[workload].study == SCALING)
                    add_row(SMALL, MIMALLOC, threads);
            }
        }
    }
}

/* The user's flags come last, and so win. */
static void run_rows(char *program, int flag_count, char **flags)
{
    char repetitions[64];
    char min_time[64];
    snprintf(repetitions, sizeof repetitions, "--benchmark_repetitions=%ju",
             (uintmax_t)settings.repetitions);
    snprintf(min_time, sizeof min_time, "--benchmark_min_time=%g",
             (double)settings.milliseconds / 1e3);
    char *argv[64] = {program, repetitions, min_time, "--benchmark_enable_random_interleaving"};
    int argc = 4;
    for (int i = 0; i < flag_count && argc < (int)COUNT_OF(argv) - 1; i++)
        argv[argc++] = flags[i];
    if (!gbench_run(argc, argv))
        give_up("see --help");
    show_progress(trials_planned, trials_planned);
}

int main(int argc, char **argv)
{
    make_room_for_peers(argv);
    parse_arguments(argc, argv);
    check_names(settings.workloads, "workload", is_workload);
    check_names(settings.allocators, "allocator", is_allocator);
    if (settings.threads) {
        results.threads = parse_thread_counts(settings.threads);
    } else {
        results.threads = scaling_thread_counts();
        if (8 * core_count() < CROWD)
            add_thread_count(&results.threads, CROWD);
    }

    add_rows();
    if (!results.rows)
        give_up("none of those workloads runs with those allocators and threads");
    run_rows(argv[0], argc - optind, argv + optind);

    printf("Medians of %ju interleaved repetitions, on %u cores.\n",
           (uintmax_t)settings.repetitions, core_count());
    print_tables(&results);
    if (settings.plot)
        draw_scaling(&results, settings.plot);
    return EXIT_SUCCESS;
}
