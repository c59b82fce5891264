#include "trial.h"

#include "common/team.h"
#include "device.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    WARM_UP_ROUNDS = 512,
    LONGEST_WARM_UP_NS = 20000000
};

struct lap {
    uint64_t start, end, fences;
};

struct run {
    const struct trial *trial;
    struct size_mix sizes;
    struct device device;
    mtpool *pool;
    uint64_t rounds; /* of each thread */
    pthread_barrier_t barrier;
    struct ring *rings;
    uint32_t *latencies;
    struct lap *laps;
    mtpool_stats stats; /* with the blocks still live */
};

static void require(bool success)
{
    if (!success)
        give_up("%s", mtpool_last_error());
}

/* Left alone, the scheduler can take longer than a trial to spread new threads over the cores. */
static void take_own_core(unsigned thread)
{
    cpu_set_t cores;
    if (sched_getaffinity(0, sizeof cores, &cores))
        return;
    unsigned rank = 0;
    for (size_t core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &cores) && rank++ != thread)
            CPU_CLR(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
}

/* Short for an allocator that makes system calls all the time, and would warm up for seconds. A
 * producer and its consumer must agree on the rounds, so they run them all. */
static void warm_up(struct worker *worker, unsigned threads)
{
    bool may_stop = worker->via == VIA_MALLOC && worker->workload->pattern != HAND_OFF;
    uint64_t deadline = now_ns() + LONGEST_WARM_UP_NS * (uint64_t)(1 + threads / 16);
    uint32_t rounds = WARM_UP_ROUNDS + worker->workload->blocks / PAIRS_PER_ROUND;
    for (uint32_t i = 0; i < rounds && !(may_stop && now_ns() > deadline); i++)
        worker_run(worker, 1);
}

static void run_lap(struct run *run, struct worker *worker, struct lap *lap)
{
    uint64_t fences = device_fences_recorded();
    pthread_barrier_wait(&run->barrier);
    lap->start = now_ns();
    worker_run(worker, run->rounds);
    lap->end = now_ns();
    lap->fences = device_fences_recorded() - fences;

    if (pthread_barrier_wait(&run->barrier) != 0 && run->pool)
        require(mtpool_get_stats(run->pool, &run->stats, sizeof run->stats) == MTPOOL_OK);
    pthread_barrier_wait(&run->barrier);
}

static void run_thread(void *context, unsigned thread)
{
    struct run *run = context;
    const struct trial *trial = run->trial;
    struct worker worker = {
        .workload = trial->workload,
        .sizes = &run->sizes,
        .via = trial->allocator->interface,
        .client = {trial->allocator->malloc, trial->allocator->free, run->pool, NULL},
        .random = random_seed(thread),
        .ring = run->rings ? &run->rings[thread / 2] : NULL,
        .consumes = thread % 2 == 1,
        .latencies =
            run->latencies ? &run->latencies[thread * run->rounds * PAIRS_PER_ROUND] : NULL,
    };
    if (trial->threads <= core_count())
        take_own_core(thread);
    if (worker.via == VIA_STREAM) {
        worker.client.stream = mtpool_stream_attach(run->pool, &run->laps[thread]);
        require(worker.client.stream);
    }
    worker_begin(&worker);
    warm_up(&worker, trial->threads);
    run_lap(run, &worker, &run->laps[thread]);
    worker_end(&worker);
    if (worker.via == VIA_STREAM)
        require(mtpool_stream_detach(worker.client.stream) == MTPOOL_OK);
}

static void open_pool(struct run *run)
{
    const struct trial *trial = run->trial;
    const char *needed = trial->workload->options;
    char options[1024];
    snprintf(options, sizeof options, "%s%s%s", needed, *needed ? "," : "",
             trial->options ? trial->options : "");
    run->pool = trial->allocator->place
                    ? mtpool_create(trial->allocator->place, options)
                    : device_create_pool(&run->device, trial->virtual_memory,
                                         trial->allocator->interface == VIA_STREAM, options);
    require(run->pool);
}

/* A figure counts only if the pool did all of the work. */
static void close_pool(struct run *run)
{
    const struct workload *workload = run->trial->workload;
    if (workload->pattern == AMONG_HOLES && run->stats.free_blocks < workload->blocks / 2)
        give_up("%s made only %zu holes", workload->name, run->stats.free_blocks);
    mtpool_stats stats;
    require(mtpool_get_stats(run->pool, &stats, sizeof stats) == MTPOOL_OK);
    if (stats.bad_frees || stats.allocated)
        give_up("%s ended with %zu bytes live and %ju frees refused", workload->name,
                stats.allocated, (uintmax_t)stats.bad_frees);
    require(mtpool_destroy(run->pool) == MTPOOL_OK);
}

static int by_latency(const void *left, const void *right)
{
    uint32_t first = *(const uint32_t *)left;
    uint32_t second = *(const uint32_t *)right;
    return (first > second) - (first < second);
}

static uint32_t latency_at_p999(uint32_t *latencies, size_t count)
{
    qsort(latencies, count, sizeof *latencies, by_latency);
    return latencies[count - 1 - count / 1000];
}

static struct outcome sum_up(const struct run *run, uint64_t pairs)
{
    struct lap whole = {.start = UINT64_MAX};
    for (const struct lap *lap = run->laps; lap < run->laps + run->trial->threads; lap++) {
        whole.start = lap->start < whole.start ? lap->start : whole.start;
        whole.end = lap->end > whole.end ? lap->end : whole.end;
        whole.fences += lap->fences;
    }
    bool has_streams = run->trial->allocator->interface == VIA_STREAM;
    return (struct outcome){{
        [NS_PER_PAIR] = (double)(whole.end - whole.start) / (double)pairs,
        [NS_AT_P999] = run->latencies ? (double)latency_at_p999(run->latencies, pairs) : NAN,
        [FENCES_PER_FREE] = has_streams ? (double)whole.fences / (double)pairs : NAN,
        [METADATA_BYTES] = run->pool ? (double)run->stats.metadata : NAN,
    }};
}

struct outcome run_trial(const struct trial *trial, uint64_t pairs)
{
    const struct workload *workload = trial->workload;
    if (!workload_runs_on(workload, trial->threads))
        give_up("%s needs an even number of threads", workload->name);
    unsigned queues = workload->pattern == HAND_OFF ? trial->threads / 2 : trial->threads;
    uint64_t pairs_a_round = (uint64_t)queues * PAIRS_PER_ROUND;

    struct run run = {.trial = trial, .rounds = (pairs + pairs_a_round - 1) / pairs_a_round};
    pairs = run.rounds * pairs_a_round;
    size_mix_init(&run.sizes, workload->smallest, workload->largest);
    run.laps = zeroed_array(trial->threads, sizeof *run.laps);
    if (workload->pattern == HAND_OFF)
        run.rings = zeroed_array(queues, sizeof *run.rings);
    if (workload->pattern == TIMED_REPLACE)
        run.latencies = zeroed_array(pairs, sizeof *run.latencies);
    if (trial->allocator->interface != VIA_MALLOC)
        open_pool(&run);

    pthread_barrier_init(&run.barrier, NULL, trial->threads);
    run_team(trial->threads, run_thread, &run);
    pthread_barrier_destroy(&run.barrier);

    struct outcome outcome = sum_up(&run, pairs);
    if (run.pool)
        close_pool(&run);
    free(run.latencies);
    free(run.rings);
    free(run.laps);
    return outcome;
}
