/* The measured process: one model of a server, on whichever malloc was preloaded. */
#include "servers.h"

#include "common/random.h"
#include "common/team.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static uint64_t serve_trivial(struct share share)
{
    free(granted(malloc(100)));
    return share.threads;
}

static const struct {
    const char *name;
    server_fn *serve;
    void (*prepare)(unsigned threads);
} servers[] = {
    {"lifo", serve_lifo, NULL},
    {"store", serve_store, NULL},
    {"handoff", serve_handoff, NULL},
    {"relay", serve_relay, NULL},
    {"buffers", serve_buffers, NULL},
    {"trees", serve_trees, NULL},
    {"bursts", serve_bursts, NULL},
    {"shifts", serve_shifts, deal_records},
    {"neighbours", serve_neighbours, deal_arguments},
    {"spread", serve_spread, NULL},
    {"list", serve_list, NULL},
    {"phases", serve_phases, NULL},
    {"rebuild", serve_rebuild, NULL},
    {"reads", serve_reads, NULL},
    {"zeroed", serve_zeroed, NULL},
    {"brief", serve_brief, NULL},
    {"columns", serve_columns, NULL},
    {"trivial", serve_trivial, NULL},
};

struct job {
    server_fn *serve;
    unsigned threads;
    _Atomic uint64_t sum;
};

static void serve_share(void *context, unsigned thread)
{
    struct job *job = context;
    job->sum += job->serve((struct share){thread, job->threads, random_seed(thread)});
}

/* The loader only warns of a library that it cannot preload, so the runner asks. */
static void print_home_of_malloc(void)
{
    Dl_info home;
    if (dladdr(dlsym(RTLD_DEFAULT, "malloc"), &home))
        puts(home.dli_fname);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "whose-malloc") == 0) {
        print_home_of_malloc();
        return EXIT_SUCCESS;
    }
    if (argc != 3)
        give_up("expected WORKLOAD THREADS");
    struct job job = {.threads = (unsigned)parse_count(argv[2], "threads", MAX_THREADS)};
    for (size_t i = 0; i < COUNT_OF(servers); i++) {
        if (strcmp(servers[i].name, argv[1]) != 0)
            continue;
        job.serve = servers[i].serve;
        if (servers[i].prepare)
            servers[i].prepare(job.threads);
    }
    if (!job.serve)
        give_up("there is no workload named \"%s\"", argv[1]);

    /* One thread means a single-threaded process, which some allocators treat apart. */
    if (job.threads == 1)
        serve_share(&job, 0);
    else
        run_team(job.threads, serve_share, &job);
    printf("%ju\n", (uintmax_t)job.sum);
    return EXIT_SUCCESS;
}
