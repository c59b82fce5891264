/* Runs whole processes under each malloc in turn, and compares their time and peak memory. */
#include "process.h"
#include "scores.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SERVE "bench/malloc/serve" /* in the build tree, which is the working directory */
#define SCRIPTS SOURCE_DIR "/bench/malloc/"

enum {
    TRIVIAL_REPETITIONS = 201
};

struct workload {
    char *name;
    const char *description;
    char *command[3]; /* of a real program; `serve` runs the others */
    bool has_one_thread;
};

static const struct workload workloads[] = {
    {.name = "lifo", "small temporaries, freed last first"},
    {.name = "store", "random replacement in a large working set, written and read"},
    {.name = "handoff", "producer to consumer"},
    {.name = "relay", "objects handed between short-lived threads"},
    {.name = "buffers", "64 KiB to 16 MiB, written from end to end"},
    {.name = "trees", "trees that grow by realloc"},
    {.name = "python", "python3 serving JSON", {"/usr/bin/python3", SCRIPTS "orders.py"}},
    {.name = "perl", "perl indexing text", {"/usr/bin/perl", SCRIPTS "index.pl"}},
    {.name = "bursts", "1,600 equal blocks at a time, on threads that share nothing"},
    {.name = "shifts", "tables that pass from thread to thread, replaced unread"},
    {.name = "neighbours", "threads that free each other's neighbours"},
    {.name = "spread", "a few MiB over every size up to 16 kB"},
    {.name = "list", "four million blocks of 8 bytes"},
    {.name = "phases", "phases on new threads, which build up data and drop it"},
    {.name = "rebuild", "lists that are built, walked and freed in no order"},
    {.name = "reads", "large buffers, some aligned, that are hardly used"},
    {.name = "zeroed", "random replacement by calloc, up to 16 kB"},
    {.name = "brief", "a thread for each request"},
    {.name = "columns", "equal columns of 64 KiB, walked row by row"},
    {.name = "jq", "jq grouping JSON", {"/usr/bin/jq", "-nf", SCRIPTS "group.jq"}, true},
    {.name = "sqlite",
     "SQLite in memory",
     {"/usr/bin/sqlite3", ":memory:", ".read '" SCRIPTS "ledger.sql'"},
     true},
};

static const struct workload trivial = {.name = "trivial", "one allocation"};

static struct field candidates = {
    5,
    {
        {"mtpool", ".libs/libmtpool-malloc.so", OURS},
        {LIBC, NULL, DEBIAN},
        {"mimalloc", "libmimalloc.so.2", DEBIAN},
        {"jemalloc", "libjemalloc.so.2", DEBIAN},
        {"tcmalloc", "libtcmalloc_minimal.so.4", DEBIAN},
    },
};

static struct {
    const char *workloads, *allocators; /* lists, or NULL for all */
    const char *threads;
    uint64_t repetitions;
} settings = {.threads = "1,2,16", .repetitions = 5};

static bool warms_huge_pages;

static void print_help(void)
{
    puts("Usage: race [OPTION]... [[NAME=]LIBRARY]...\n"
         "  -w, --workloads=LIST   of those below (all)\n"
         "  -a, --allocators=LIST  of mtpool, " LIBC ", mimalloc, jemalloc, tcmalloc and the\n"
         "                         libraries named (all)\n"
         "  -t, --threads=LIST     (1,2,16)\n"
         "  -r, --repetitions=N    figures are the median of N (5)\n"
         "  -H, --warm-huge-pages  touch and free huge pages before each run\n"
         "Workloads:");
    for (size_t i = 0; i < COUNT_OF(workloads); i++)
        printf("  %-10s %s\n", workloads[i].name, workloads[i].description);
    printf("  %-10s %s\n", trivial.name, trivial.description);
}

static const char *file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static void add_library(char *argument)
{
    if (candidates.count == MAX_ALLOCATORS)
        give_up("more than %d allocators", MAX_ALLOCATORS);
    struct allocator library = {file_name(argument), argument, NAMED};
    char *equals = strchr(argument, '=');
    if (equals) {
        *equals = '\0';
        library = (struct allocator){argument, equals + 1, NAMED};
    }
    candidates.allocators[candidates.count++] = library;
}

static void parse_arguments(int argc, char **argv)
{
    static const struct option options[] = {
        {"workloads", required_argument, NULL, 'w'},
        {"allocators", required_argument, NULL, 'a'},
        {"threads", required_argument, NULL, 't'},
        {"repetitions", required_argument, NULL, 'r'},
        {"warm-huge-pages", no_argument, NULL, 'H'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    for (int option; (option = getopt_long(argc, argv, "w:a:t:r:Hh", options, NULL)) != -1;) {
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
        case 'H':
            warms_huge_pages = true;
            break;
        case 'h':
            print_help();
            exit(EXIT_SUCCESS);
        default:
            give_up("see --help");
        }
    }
    while (optind < argc)
        add_library(argv[optind++]);
}

static bool is_workload(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(workloads); i++)
        if (strcmp(workloads[i].name, name) == 0)
            return true;
    return strcmp(trivial.name, name) == 0;
}

static bool is_allocator(const char *name)
{
    for (size_t i = 0; i < candidates.count; i++)
        if (strcmp(candidates.allocators[i].name, name) == 0)
            return true;
    return false;
}

static bool provides_malloc(const struct allocator *allocator)
{
    struct process asked = run_process((char *[]){SERVE, "whose-malloc", NULL}, allocator->library);
    if (!asked.succeeded)
        return false;
    if (allocator->library)
        return strstr(asked.output, file_name(allocator->library));
    return strstr(asked.output, "libc.so") || strstr(asked.output, "ld-musl");
}

static struct field choose_field(void)
{
    struct field field = {0};
    for (size_t i = 0; i < candidates.count; i++) {
        const struct allocator *allocator = &candidates.allocators[i];
        if (!is_listed(settings.allocators, allocator->name))
            continue;
        if (provides_malloc(allocator))
            field.allocators[field.count++] = *allocator;
        else if (allocator->origin == DEBIAN)
            printf("Leaving out %s: it is not installed.\n", allocator->name);
        else
            give_up("preloading %s does not replace malloc", allocator->library);
    }
    return field;
}

/* Some virtual machines give their free huge pages back to the host, which makes the next use of
 * each very slow. Pages that were freed a moment ago are still there, as on other machines. */
static void warm_huge_pages(void)
{
    const size_t size = (size_t)512 << 20;
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        give_up("there is no memory to warm huge pages");
    madvise(pages, size, MADV_HUGEPAGE);
    for (size_t offset = 0; offset < size; offset += 4096)
        pages[offset] = 1;
    munmap(pages, size);
}

/* The allocators take turns, and another goes first each time. */
static struct score race(const struct field *field, const struct workload *workload,
                         unsigned threads, uint64_t repetitions)
{
    char count[16];
    snprintf(count, sizeof count, "%u", threads);
    char *model[] = {SERVE, workload->name, count, NULL};
    char *const *command = workload->command;
    char *program[] = {command[0], command[1], workload->has_one_thread ? command[2] : count, NULL};

    struct series(*series)[FIGURE_COUNT] = zeroed_array(field->count, sizeof *series);
    struct process first = {0};
    for (size_t turn = 0; turn < repetitions * field->count; turn++) {
        size_t i = (turn + turn / field->count) % field->count;
        const struct allocator *allocator = &field->allocators[i];
        if (warms_huge_pages)
            warm_huge_pages();
        struct process run = run_process(command[0] ? program : model, allocator->library);
        if (turn == 0)
            first = run;
        if (!run.succeeded || strcmp(run.output, first.output) != 0)
            give_up("%s on %u threads %s under %s", workload->name, threads,
                    run.succeeded ? "gave another answer" : "failed", allocator->name);
        series_add(&series[i][MILLISECONDS], run.milliseconds);
        series_add(&series[i][PEAK_MIB], run.peak_mib);
        show_progress(turn + 1, repetitions * field->count);
    }

    struct score score = {.workload = workload->name, .threads = threads};
    for (size_t i = 0; i < field->count; i++)
        for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
            score.figures[figure][i] = series_median(&series[i][figure]);
    free(series);
    return score;
}

/* A library that is built for musl cannot be preloaded into a program that is built for glibc. */
static bool uses_our_libc(char *program)
{
    struct process libraries = run_process((char *[]){"/usr/bin/ldd", program, NULL}, NULL);
    return (strstr(libraries.output, "musl") != NULL) == (strcmp(LIBC, "musl") == 0);
}

static void race_workloads(const struct field *field, const struct thread_counts *threads)
{
    static struct score scores[COUNT_OF(workloads) * MAX_THREAD_COUNTS];
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(workloads); i++) {
        const struct workload *workload = &workloads[i];
        if (!is_listed(settings.workloads, workload->name))
            continue;
        if (workload->command[0] && access(workload->command[0], X_OK) != 0) {
            printf("Leaving out %s: there is no %s.\n", workload->name, workload->command[0]);
            continue;
        }
        if (workload->command[0] && !uses_our_libc(workload->command[0])) {
            printf("Leaving out %s: %s is built for another libc.\n", workload->name,
                   workload->command[0]);
            continue;
        }
        for (size_t j = 0; j < threads->count; j++) {
            if (workload->has_one_thread && threads->values[j] != 1)
                continue;
            if (count == 0)
                print_heading(field, "Time in ms, by workload and threads", "/ best");
            scores[count] = race(field, workload, threads->values[j], settings.repetitions);
            print_score(field, &scores[count++], MILLISECONDS);
        }
    }
    if (count == 0)
        return;
    print_heading(field, "Peak resident MiB", "/ best");
    for (size_t i = 0; i < count; i++)
        print_score(field, &scores[i], PEAK_MIB);
    print_summary(field, scores, count);
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    parse_arguments(argc, argv);
    check_names(settings.workloads, "workload", is_workload);
    check_names(settings.allocators, "allocator", is_allocator);
    struct thread_counts threads = parse_thread_counts(settings.threads);
    struct field field = choose_field();

    printf("Medians of %ju interleaved runs, on %u cores. \"/ best\" is mtpool over the best of"
           " the others.\n",
           (uintmax_t)settings.repetitions, core_count());
    race_workloads(&field, &threads);
    if (is_listed(settings.workloads, trivial.name)) {
        struct score score = race(&field, &trivial, 1, TRIVIAL_REPETITIONS);
        print_overhead(&field, &score);
    }
    return EXIT_SUCCESS;
}
