/* The slowest calls, with more threads than cores. The threads compute between calls, so they are
 * preempted all the time, but only sometimes inside the allocator. */
#include "common/team.h"
#include "device.h"
#include "workload.h"

#include <getopt.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCKS = 64, /* of each thread */
    COMPUTE_NS = 2000,
    WARM_UP_NS = 200000000,
    /* Each doubling has 16 buckets, which are from 3% to 6% wide. */
    STEP_BITS = 4,
    STEPS = 1 << STEP_BITS,
    BUCKETS = (64 - STEP_BITS + 1) * STEPS
};

enum call {
    ALLOC,
    FREE,
    CALL_COUNT
};

static const double shares[] = {0.5, 0.99, 0.999, 0.9999, 1};

struct histogram {
    uint64_t calls, longest;
    uint64_t buckets[BUCKETS];
};

struct scene {
    const char *name, *description;
    size_t smallest, largest;
    bool has_holes;
};

static const struct scene scenes[] = {
    {"small", "256 B to 32 KiB", 256, 32 * KIB, false},
    {"large", "1 to 64 MiB", MIB, 64 * MIB, false},
    {"holes", "1 to 8 MiB among 50,000 holes", MIB, 8 * MIB, true},
};

struct row {
    const struct scene *scene;
    const struct allocator *allocator;
    struct series calls, microseconds[CALL_COUNT][COUNT_OF(shares)];
};

struct run {
    enum interface via;
    struct client client;
    struct size_mix sizes;
    pthread_barrier_t barrier;
    uint64_t start, end;                        /* of the part that counts */
    struct histogram (*histograms)[CALL_COUNT]; /* of each thread */
};

static struct {
    const char *workloads, *allocators; /* lists, or NULL for all */
    const char *options;
    unsigned threads;
    uint64_t repetitions, milliseconds;
} settings = {.options = "", .threads = 20, .repetitions = 5, .milliseconds = 1000};

static void record(struct histogram *histogram, uint64_t ns)
{
    unsigned shift = (unsigned)(63 - STEP_BITS - __builtin_clzll(ns | STEPS));
    histogram->buckets[shift * STEPS + (ns >> shift)]++;
    histogram->calls++;
    if (ns > histogram->longest)
        histogram->longest = ns;
}

static double middle_of(size_t bucket)
{
    size_t shift = bucket < STEPS ? 0 : bucket / STEPS - 1;
    double width = (double)(UINT64_C(1) << shift);
    return (double)(bucket - shift * STEPS) * width + (width - 1) / 2;
}

static void merge(struct histogram *sum, const struct histogram *part)
{
    for (size_t i = 0; i < BUCKETS; i++)
        sum->buckets[i] += part->buckets[i];
    sum->calls += part->calls;
    if (part->longest > sum->longest)
        sum->longest = part->longest;
}

/* The time within which this share of the calls returned. */
static double ns_at(const struct histogram *histogram, double share)
{
    double rank = ceil(share * (double)histogram->calls);
    if (rank >= (double)histogram->calls)
        return (double)histogram->longest;
    size_t bucket = 0;
    for (uint64_t seen = histogram->buckets[0]; (double)seen < rank;)
        seen += histogram->buckets[++bucket];
    return fmin(middle_of(bucket), (double)histogram->longest);
}

/* Returns the last reading of the clock, which is when the next call begins. */
static uint64_t compute(void)
{
    uint64_t now = now_ns();
    for (uint64_t until = now + COMPUTE_NS; now < until;)
        now = now_ns();
    return now;
}

/* A call counts by when it began, so that one which outlasts the run is not lost. */
static void end_call(const struct run *run, struct histogram *histogram, uint64_t began)
{
    uint64_t ns = now_ns() - began;
    if (began >= run->start && began < run->end)
        record(histogram, ns);
}

static void run_thread(void *context, unsigned thread)
{
    struct run *run = context;
    uint64_t random = random_seed(thread);
    void *blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = client_alloc(&run->client, run->via, random_size(&random, &run->sizes));

    if (pthread_barrier_wait(&run->barrier) != 0) {
        run->start = now_ns() + WARM_UP_NS;
        run->end = run->start + settings.milliseconds * 1000000;
    }
    pthread_barrier_wait(&run->barrier);
    for (uint64_t began = 0; began < run->end;) {
        void **slot = &blocks[random_below(&random, BLOCKS)];
        size_t size = random_size(&random, &run->sizes);
        began = compute();
        client_free(&run->client, run->via, *slot);
        end_call(run, &run->histograms[thread][FREE], began);
        began = compute();
        *slot = client_alloc(&run->client, run->via, size);
        end_call(run, &run->histograms[thread][ALLOC], began);
    }
    /* Nobody cleans up while another thread's last call is still being timed. */
    pthread_barrier_wait(&run->barrier);
    for (size_t i = 0; i < BLOCKS; i++)
        client_free(&run->client, run->via, blocks[i]);
}

static mtpool_stats stats_of(mtpool *pool)
{
    mtpool_stats stats;
    if (mtpool_get_stats(pool, &stats, sizeof stats) != MTPOOL_OK)
        give_up("%s", mtpool_last_error());
    return stats;
}

static mtpool *open_pool(const struct row *row, struct device *device)
{
    const char *needed = row->scene->has_holes ? workloads[MANY_HOLES].options : "";
    char options[1024];
    snprintf(options, sizeof options, "%s%s%s", needed, *needed ? "," : "", settings.options);
    mtpool *pool = row->allocator->place ? mtpool_create(row->allocator->place, options)
                                         : device_create_pool(device, false, false, options);
    if (!pool)
        give_up("%s", mtpool_last_error());
    return pool;
}

/* A figure counts only if the pool did all of the work. */
static void close_pool(mtpool *pool)
{
    mtpool_stats stats = stats_of(pool);
    if (stats.bad_frees || stats.allocated)
        give_up("the pool ended with %zu bytes live and %ju frees refused", stats.allocated,
                (uintmax_t)stats.bad_frees);
    if (mtpool_destroy(pool) != MTPOOL_OK)
        give_up("%s", mtpool_last_error());
}

static void add_figures(struct row *row, const struct run *run)
{
    uint64_t calls = 0;
    for (enum call call = 0; call < CALL_COUNT; call++) {
        struct histogram sum = {0};
        for (unsigned thread = 0; thread < settings.threads; thread++)
            merge(&sum, &run->histograms[thread][call]);
        for (size_t i = 0; sum.calls > 0 && i < COUNT_OF(shares); i++)
            series_add(&row->microseconds[call][i], ns_at(&sum, shares[i]) / 1e3);
        calls += sum.calls;
    }
    series_add(&row->calls, (double)calls / CALL_COUNT);
}

static void measure(struct row *row)
{
    const struct allocator *allocator = row->allocator;
    struct device device;
    mtpool *pool = allocator->interface == VIA_POOL ? open_pool(row, &device) : NULL;
    struct run run = {
        .via = allocator->interface,
        .client = {allocator->malloc, allocator->free, pool, NULL},
        .histograms = zeroed_array(settings.threads, sizeof *run.histograms),
    };
    size_mix_init(&run.sizes, row->scene->smallest, row->scene->largest);

    struct worker holes = {
        .workload = &workloads[MANY_HOLES],
        .sizes = &run.sizes,
        .via = run.via,
        .client = run.client,
        .random = random_seed(settings.threads),
    };
    if (row->scene->has_holes) {
        worker_begin(&holes);
        size_t made = stats_of(pool).free_blocks;
        if (made < holes.workload->blocks / 2)
            give_up("%s made only %zu holes", row->scene->name, made);
    }

    pthread_barrier_init(&run.barrier, NULL, settings.threads);
    run_team(settings.threads, run_thread, &run);
    pthread_barrier_destroy(&run.barrier);

    if (holes.blocks)
        worker_end(&holes);
    if (pool)
        close_pool(pool);
    add_figures(row, &run);
    free(run.histograms);
}

static void print_rows(const struct row *rows, size_t count)
{
    printf("Microseconds a call: medians of %ju interleaved repetitions of %ju ms, %u threads on "
           "%u cores.\n",
           (uintmax_t)settings.repetitions, (uintmax_t)settings.milliseconds, settings.threads,
           core_count());
    for (const struct row *row = rows; row < rows + count; row++) {
        if (row == rows || row->scene != row[-1].scene)
            printf("\n%s: %s\n%-15s %10s %10s %10s %10s %10s %10s\n", row->scene->name,
                   row->scene->description, "", "median", "99%", "99.9%", "99.99%", "maximum",
                   "pairs");
        for (enum call call = 0; call < CALL_COUNT; call++) {
            printf("%-9s %-5s", row->allocator->name, call == ALLOC ? "alloc" : "free");
            for (size_t i = 0; i < COUNT_OF(shares); i++)
                print_figure(10, 2, series_median(&row->microseconds[call][i]));
            if (call == ALLOC)
                print_figure(10, 0, series_median(&row->calls));
            putchar('\n');
        }
    }
}

static void print_help(void)
{
    puts("Usage: latency [OPTION]...\n"
         "  -w, --workloads=LIST   of those below (all)\n"
         "  -a, --allocators=LIST  of mtpool, host, glibc, mimalloc, jemalloc and tcmalloc (all)\n"
         "  -t, --threads=N        (20)\n"
         "  -r, --repetitions=N    figures are the median of N (5)\n"
         "  -m, --milliseconds=N   of a repetition, after its warm-up (1000)\n"
         "  -o, --options=OPTIONS  for the pools\n"
         "Workloads:");
    for (size_t i = 0; i < COUNT_OF(scenes); i++)
        printf("  %-6s %s%s\n", scenes[i].name, scenes[i].description,
               scenes[i].has_holes ? ", for mtpool alone" : "");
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
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, "w:a:t:r:m:o:h", options, NULL)) != -1;) {
        switch (option) {
        case 'w':
            settings.workloads = optarg;
            break;
        case 'a':
            settings.allocators = optarg;
            break;
        case 't':
            settings.threads = (unsigned)parse_count(optarg, "threads", MAX_THREADS);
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
        case 'h':
            print_help();
            exit(EXIT_SUCCESS);
        default:
            give_up("see --help");
        }
    }
    if (optind < argc)
        give_up("see --help");
}

static bool is_scene(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(scenes); i++)
        if (strcmp(scenes[i].name, name) == 0)
            return true;
    return false;
}

static bool is_allocator(const char *name)
{
    const struct allocator *allocator = find_allocator(name);
    return allocator && allocator->interface != VIA_STREAM;
}

static size_t choose_rows(struct row *rows)
{
    bool loaded[ALLOCATOR_COUNT];
    for (size_t i = 0; i < ALLOCATOR_COUNT; i++)
        loaded[i] = is_allocator(allocators[i].name) &&
                    is_listed(settings.allocators, allocators[i].name) &&
                    load_allocator(&allocators[i]);

    size_t count = 0;
    for (const struct scene *scene = scenes; scene < scenes + COUNT_OF(scenes); scene++) {
        for (size_t i = 0; i < ALLOCATOR_COUNT; i++) {
            /* Real memory could not hold the blocks between the holes. */
            bool fits = !scene->has_holes || i == POOL_ON_DEVICE;
            if (loaded[i] && fits && is_listed(settings.workloads, scene->name))
                rows[count++] = (struct row){.scene = scene, .allocator = &allocators[i]};
        }
    }
    return count;
}

int main(int argc, char **argv)
{
    make_room_for_peers(argv);
    parse_arguments(argc, argv);
    check_names(settings.workloads, "workload", is_scene);
    check_names(settings.allocators, "allocator", is_allocator);

    static struct row rows[COUNT_OF(scenes) * ALLOCATOR_COUNT];
    size_t count = choose_rows(rows);
    if (count == 0)
        give_up("none of those workloads runs with those allocators");
    size_t trials = count * settings.repetitions;
    for (size_t done = 0; done < trials; done++) {
        show_progress(done, trials);
        measure(&rows[done % count]);
    }
    show_progress(trials, trials);
    print_rows(rows, count);
    return EXIT_SUCCESS;
}
