/* The threads of the stress driver, and the choice of each one's next step. */
#include "tool/workload.h"

#include "tool/random.h"
#include "tool/worker.h"

#include <stdlib.h>

enum {
    MOST_STEPS_PER_SOAK_THREAD = 256,
    STEPS_PER_USE = 3,
    STEPS_PER_FINISH = 16,
    STEPS_PER_REPLAY = 6,
    BYTES_THAT_SOME_TRIMS_KEEP = 1024 * 1024
};

/* ---- Steps ---- */

/* Replaces a burst of random blocks, after swapping some of them for shared ones. Returns the
 * number of allocations and frees. */
static size_t replace_blocks(struct worker *worker)
{
    struct workload *workload = worker->workload;
    const struct workload_settings *settings = &workload->settings;
    size_t held = settings->blocks;
    size_t count = 1 + worker_random_below(worker, held < LONGEST_BURST ? held : LONGEST_BURST);
    for (size_t i = 0; i < count; i++) {
        struct block **other = &worker->blocks[i + worker_random_below(worker, held - i)];
        struct block *chosen = *other;
        *other = worker->blocks[i];
        if (worker_one_in(worker, settings->blocks_per_handoff)) {
            size_t slot = worker_random_below(worker, settings->shared_blocks);
            chosen = atomic_exchange(&workload->shared_blocks[slot], chosen);
        }
        worker->blocks[i] = chosen;
    }
    for (size_t i = 0; i < count; i++)
        if (settings->device->launch && worker_one_in(worker, STEPS_PER_USE))
            worker_use_block(worker, worker->blocks[i]);
    size_t freed = worker_free_blocks(worker, worker->blocks, count);
    worker_allocate_blocks(worker, worker->blocks, count);
    return freed + count;
}

/* The new stream is likely to get the old one's handle, while the old one's work runs on. */
static void replace_own_stream(struct worker *worker)
{
    struct workload *workload = worker->workload;
    worker_destroy_graph(worker);
    if (workload->settings.device->create_stream && stream_close(workload, worker->streams))
        worker->streams = stream_open(workload, workload->settings.shared_streams + worker->number,
                                      worker->streams);
}

static size_t step(struct worker *worker)
{
    const struct workload_settings *settings = &worker->workload->settings;
    size_t operations = replace_blocks(worker);
    if (worker_one_in(worker, STEPS_PER_FINISH))
        worker_finish_stream(worker);
    if (worker_one_in(worker, settings->steps_per_new_stream))
        replace_own_stream(worker);
    if (worker_one_in(worker, settings->steps_per_capture))
        worker_capture_graph(worker);
    if (worker->graph_pool && worker_one_in(worker, STEPS_PER_REPLAY))
        settings->device->replay(worker->graph, worker->streams->native);
    if (worker_one_in(worker, settings->steps_per_trim)) {
        size_t keep = worker_one_in(worker, 2) ? 0 : BYTES_THAT_SOME_TRIMS_KEEP;
        workload_check(worker->workload, "a trim", mtpool_trim(settings->pool, keep));
    }
    return operations;
}

/* ---- Threads ---- */

static bool is_stopping(const struct workload *workload)
{
    return atomic_load_explicit(&workload->stopping, memory_order_relaxed);
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    const struct workload_settings *settings = &worker->workload->settings;
    const struct workload_device *device = settings->device;
    atomic_fetch_add(&worker->workload->threads_started, 1);
    if (device->on_start)
        device->on_start(settings->context, worker->number);
    replace_own_stream(worker);
    uint64_t steps = settings->soak ? 1 + worker_random_below(worker, MOST_STEPS_PER_SOAK_THREAD)
                                    : settings->steps;
    uint64_t done = 0;
    do {
        size_t operations = step(worker);
        atomic_fetch_add_explicit(&worker->operations, operations, memory_order_relaxed);
        if (device->on_step)
            device->on_step(settings->context, worker->number, done, operations);
    } while (++done != steps && !is_stopping(worker->workload));
    worker_destroy_graph(worker);
    stream_close(worker->workload, worker->streams);
    if (device->on_end)
        device->on_end(settings->context, worker->number);
    return NULL;
}

static void *run_worker(void *argument)
{
    struct worker *worker = argument;
    if (!worker->workload->settings.soak)
        work(worker);
    while (worker->workload->settings.soak && !is_stopping(worker->workload))
        pthread_join(start_thread(work, worker), NULL);
    atomic_fetch_sub(&worker->workload->running_workers, 1);
    return NULL;
}

/* ---- The run ---- */

struct workload *workload_start(const struct workload_settings *settings)
{
    struct workload *workload = new_array(1, sizeof *workload);
    workload->settings = *settings;
    workload->live_blocks = live_blocks_create(settings->sizes.largest);
    workload->shared_blocks = new_array(settings->shared_blocks, sizeof *workload->shared_blocks);
    for (size_t i = 0; i < settings->shared_blocks; i++)
        atomic_init(&workload->shared_blocks[i], new_array(1, sizeof(struct block)));
    workload->shared_streams = new_array(settings->shared_streams + 1, sizeof(struct stream *));
    for (size_t i = 0; i < settings->shared_streams; i++)
        workload->shared_streams[i] = stream_open(workload, i, NULL);

    uint64_t seeds = settings->seed;
    atomic_init(&workload->running_workers, settings->threads);
    workload->workers = new_array(settings->threads, sizeof *workload->workers);
    for (size_t number = 0; number < settings->threads; number++) {
        struct worker *worker = &workload->workers[number];
        worker->workload = workload;
        worker->number = number;
        worker->random = next_random(&seeds);
        worker->blocks = new_array(settings->blocks, sizeof(struct block *));
        for (size_t i = 0; i < settings->blocks; i++)
            worker->blocks[i] = new_array(1, sizeof(struct block));
        worker->thread = start_thread(run_worker, worker);
    }
    return workload;
}

void workload_shift_sizes(struct workload *workload)
{
    atomic_fetch_add_explicit(&workload->shifts, 1, memory_order_relaxed);
}

bool workload_is_running(const struct workload *workload)
{
    return atomic_load(&workload->running_workers) > 0;
}

void workload_stop(struct workload *workload)
{
    atomic_store(&workload->stopping, true);
}

static size_t block_count(const struct workload *workload)
{
    const struct workload_settings *settings = &workload->settings;
    return settings->shared_blocks + settings->threads * settings->blocks;
}

/* The threads must have ended. */
static struct block *nth_block(struct workload *workload, size_t nth)
{
    const struct workload_settings *settings = &workload->settings;
    if (nth < settings->shared_blocks)
        return atomic_load(&workload->shared_blocks[nth]);
    nth -= settings->shared_blocks;
    return workload->workers[nth / settings->blocks].blocks[nth % settings->blocks];
}

size_t workload_join(struct workload *workload)
{
    for (size_t i = 0; i < workload->settings.threads; i++)
        pthread_join(workload->workers[i].thread, NULL);
    size_t bytes = 0;
    for (size_t i = 0; i < block_count(workload); i++)
        if (nth_block(workload, i)->extent.base)
            bytes += nth_block(workload, i)->extent.size;
    return bytes;
}

void workload_free_all(struct workload *workload)
{
    for (size_t i = 0; i < block_count(workload); i++)
        worker_free_blocks(workload->workers, (struct block *[]){nth_block(workload, i)}, 1);
    for (size_t i = 0; i < workload->settings.threads; i++)
        stream_close(workload, workload->workers[i].streams);
    for (size_t i = 0; i < workload->settings.shared_streams; i++)
        stream_close(workload, workload->shared_streams[i]);
}

struct workload_stats workload_stats(const struct workload *workload)
{
    struct workload_stats stats = {
        .refusals = atomic_load(&workload->refusals),
        .threads_started = atomic_load(&workload->threads_started),
        .errors = atomic_load(&workload->errors),
    };
    for (size_t i = 0; i < workload->settings.threads; i++) {
        stats.operations += atomic_load(&workload->workers[i].operations);
        stats.allocations += atomic_load(&workload->workers[i].allocations);
    }
    return stats;
}

const char *workload_first_error(const struct workload *workload)
{
    return workload->first_error;
}

static void destroy_streams(struct stream *list)
{
    for (struct stream *older; list; list = older) {
        older = list->older;
        free(list);
    }
}

void workload_destroy(struct workload *workload)
{
    live_blocks_destroy(workload->live_blocks);
    for (size_t i = 0; i < block_count(workload); i++)
        free(nth_block(workload, i));
    for (size_t i = 0; i < workload->settings.threads; i++) {
        destroy_streams(workload->workers[i].streams);
        free((void *)workload->workers[i].blocks);
    }
    for (size_t i = 0; i < workload->settings.shared_streams; i++)
        destroy_streams(workload->shared_streams[i]);
    free((void *)workload->shared_streams);
    free((void *)workload->shared_blocks);
    free(workload->workers);
    free(workload->first_error);
    free(workload);
}
