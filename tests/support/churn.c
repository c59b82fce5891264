#include "churn.h"

#include "live_set.h"
#include "process.h"
#include "random.h"
#include "threads.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    QUEUES_PER_THREAD = 2,
    FINISH_EVERY = 16,
    REOPEN_EVERY = 256,
    CAPTURE_EVERY = 32,
    BLOCKS_PER_GRAPH = 4,
    MOST_SANITIZED_STEPS = 600
};

struct holding {
    char *block;
    size_t size;
    struct fake_stream *origin; /* NULL if it was allocated on no stream */
};

struct worker {
    struct workload *workload;
    uint64_t random;
    void *last_freed;
    struct queue queues[QUEUES_PER_THREAD]; /* the first is shared by all threads */
};

struct workload {
    const struct rig *rig;
    struct churn_plan plan;
    struct live_set live;
    _Atomic(struct holding *) *slots;
    struct worker *workers;
};

static bool one_in(struct worker *worker, size_t cases)
{
    return cases && random_below(&worker->random, cases) == 0;
}

static bool has_streams(const struct rig *rig)
{
    return rig->features.fences || rig->features.synchronize;
}

/* NULL for no stream. */
static const struct queue *pick_queue(struct worker *worker)
{
    size_t index = random_below(&worker->random, QUEUES_PER_THREAD + 1);
    return index < QUEUES_PER_THREAD && worker->queues[index].stream ? &worker->queues[index]
                                                                     : NULL;
}

static bool succeeded(const struct workload *workload, mtpool_status status)
{
    if (status != MTPOOL_OK)
        CHECK_FAILS(status, workload->plan.tolerated, "");
    return status == MTPOOL_OK;
}

static char *request_block(struct worker *worker, size_t size, mtpool_stream *stream)
{
    mtpool *pool = worker->workload->rig->pool;
    if (!worker->workload->plan.shaped || !one_in(worker, 4))
        return stream ? mtpool_alloc_async(stream, size) : mtpool_alloc(pool, size);
    size_t alignment = (size_t)1 << random_below(&worker->random, 20);
    void *preferred = one_in(worker, 2) ? worker->last_freed : NULL;
    char *block = mtpool_alloc_with(
        pool, size, REQUEST(.alignment = alignment, .preferred = preferred, .stream = stream));
    CHECK_EQ((uintptr_t)block % alignment, 0);
    return block;
}

static struct holding *acquire(struct worker *worker)
{
    struct workload *workload = worker->workload;
    const struct rig *rig = workload->rig;
    const struct queue *queue = pick_queue(worker);
    size_t size = random_size(&worker->random, 16, workload->plan.largest);
    char *block = request_block(worker, size, queue ? queue->stream : NULL);
    if (!block) {
        CHECK(!succeeded(workload, mtpool_last_status()));
        return NULL;
    }

    struct holding *holding = malloc(sizeof *holding);
    CHECK(holding);
    *holding =
        (struct holding){block, mtpool_usable_size(rig->pool, block), queue ? queue->native : NULL};
    live_set_add(&workload->live, block, holding->size);
    if (queue)
        queue_use_new(queue, block);
    else if (rig->device)
        CHECK(!fake_device_is_busy(rig->device, block, holding->size, NULL));
    else
        *(struct holding **)block = holding;
    return holding;
}

static mtpool_status free_after_use(struct worker *worker, const struct holding *holding,
                                    const struct queue *queue)
{
    const struct rig *rig = queue->rig;
    fake_stream_launch(queue->native, holding->block, holding->size);
    if (one_in(worker, 8) && rig->features.synchronize)
        return mtpool_free_deferred(rig->pool, holding->block);
    if (one_in(worker, 2)) {
        if (holding->origin)
            fake_stream_wait(queue->native, holding->origin);
        return mtpool_free_async(queue->stream, holding->block);
    }
    mtpool_status status = mtpool_record_use(queue->stream, holding->block + holding->size / 2);
    if (!succeeded(worker->workload, status))
        fake_stream_finish(queue->native);
    return mtpool_free(rig->pool, holding->block);
}

/* The block may next be used on any stream, so no work at all may touch what it gains. */
static void resize(struct worker *worker, struct holding *holding)
{
    const struct rig *rig = worker->workload->rig;
    size_t size = sizeof holding + random_below(&worker->random, 2 * holding->size);
    size_t old_size = holding->size;
    live_set_remove(&worker->workload->live, holding->block);
    bool resized = mtpool_resize(rig->pool, holding->block, size) == MTPOOL_OK;
    holding->size = mtpool_usable_size(rig->pool, holding->block);
    CHECK(resized ? holding->size >= size : holding->size == old_size);
    live_set_add(&worker->workload->live, holding->block, holding->size);
    if (rig->device && holding->size > old_size)
        CHECK(!fake_device_is_busy(rig->device, holding->block + old_size, holding->size - old_size,
                                   NULL));
}

static void release(struct worker *worker, struct holding *holding)
{
    if (!holding)
        return;
    const struct rig *rig = worker->workload->rig;
    CHECK_EQ(mtpool_usable_size(rig->pool, holding->block), holding->size);
    CHECK(rig->device || *(struct holding **)holding->block == holding);
    if (worker->workload->plan.shaped && one_in(worker, 4))
        resize(worker, holding);
    live_set_remove(&worker->workload->live, holding->block);
    const struct queue *queue = pick_queue(worker);
    if (queue) {
        CHECK_OK(free_after_use(worker, holding, queue));
    } else if (one_in(worker, 4)) {
        if (holding->origin)
            fake_stream_finish(holding->origin);
        CHECK_OK(mtpool_free_idle(rig->pool, holding->block));
    } else {
        CHECK_OK(mtpool_free(rig->pool, holding->block));
    }
    worker->last_freed = holding->block;
    free(holding);
}

/* The graph's blocks stay in the live set, freed or not, for as long as it may replay. */
static void capture_and_replay(struct worker *worker, const struct queue *queue)
{
    struct workload *workload = worker->workload;
    mtpool *pool = workload->rig->pool;
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(pool));
    struct holding held[BLOCKS_PER_GRAPH];
    CHECK_OK(mtpool_capture_begin(queue->stream, graph_pool));
    fake_stream_set_capturing(queue->native, true);
    for (size_t i = 0; i < BLOCKS_PER_GRAPH; i++) {
        size_t size = random_size(&worker->random, 16, workload->plan.largest);
        held[i].block = MUST(mtpool_alloc_async(queue->stream, size));
        held[i].size = mtpool_usable_size(pool, held[i].block);
        CHECK(!fake_device_is_busy(workload->rig->device, held[i].block, held[i].size, NULL));
        live_set_add(&workload->live, held[i].block, held[i].size);
    }
    size_t freed = random_below(&worker->random, BLOCKS_PER_GRAPH + 1);
    for (size_t i = 0; i < freed; i++)
        CHECK_OK(mtpool_free_async(queue->stream, held[i].block));
    fake_stream_set_capturing(queue->native, false);
    CHECK_OK(mtpool_capture_end(queue->stream));

    release(worker, acquire(worker));
    for (size_t i = 0; i < BLOCKS_PER_GRAPH; i++) {
        fake_stream_launch(queue->native, held[i].block, held[i].size);
        live_set_remove(&workload->live, held[i].block);
    }
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    for (size_t i = freed; i < BLOCKS_PER_GRAPH; i++)
        CHECK_OK(mtpool_free(pool, held[i].block));
}

static bool close_if_open(const struct workload *workload, const struct queue *queue)
{
    if (!queue->stream)
        return true;
    if (!succeeded(workload, mtpool_stream_detach(queue->stream)))
        return false;
    fake_stream_destroy(queue->native);
    return true;
}

static void reopen(const struct workload *workload, struct queue *queue)
{
    if (!close_if_open(workload, queue))
        return;
    *queue = (struct queue){workload->rig, fake_stream_create(workload->rig->device), NULL};
    queue->stream = mtpool_stream_attach(workload->rig->pool, queue->native);
    if (!queue->stream)
        CHECK(!succeeded(workload, mtpool_last_status()));
}

static void work(void *context, size_t index)
{
    struct workload *workload = context;
    struct worker *worker = &workload->workers[index];
    for (size_t step = 0; step < workload->plan.steps; step++) {
        if (has_streams(workload->rig) && (step == 0 || one_in(worker, REOPEN_EVERY)))
            reopen(workload, &worker->queues[1]);
        size_t slot = random_below(&worker->random, workload->plan.slots);
        release(worker, atomic_exchange(&workload->slots[slot], acquire(worker)));
        const struct queue *queue = pick_queue(worker);
        if (queue && one_in(worker, FINISH_EVERY))
            fake_stream_finish(queue->native);
        if (workload->plan.captures && worker->queues[1].stream && one_in(worker, CAPTURE_EVERY))
            capture_and_replay(worker, &worker->queues[1]);
        if (one_in(worker, workload->plan.trim_every))
            succeeded(workload, mtpool_trim(workload->rig->pool, one_in(worker, 2) ? 0 : MIB));
    }
}

void churn(const struct rig *rig, struct churn_plan plan)
{
    if (UNDER_SANITIZER && plan.steps > MOST_SANITIZED_STEPS)
        plan.steps = MOST_SANITIZED_STEPS;
    struct workload workload = {rig, plan, LIVE_SET_INIT,
                                calloc(plan.slots, sizeof *workload.slots),
                                calloc(plan.threads, sizeof(struct worker))};
    CHECK(workload.slots && workload.workers);
    struct queue shared = {0};
    if (has_streams(rig))
        reopen(&workload, &shared);
    for (size_t i = 0; i < plan.threads; i++)
        workload.workers[i] = (struct worker){
            .workload = &workload, .random = random_seed(plan.seed << 8 | i), .queues = {shared}};

    run_threads(plan.threads, work, &workload);
    /* A background pass blurs the figures while it runs. */
    CHECK_EVENTUALLY(stats_of(rig->pool).allocated == workload.live.bytes);

    if (rig->device)
        fake_device_heal(rig->device);
    for (size_t slot = 0; slot < plan.slots; slot++)
        release(&workload.workers[0], workload.slots[slot]);
    for (size_t i = 0; i < plan.threads; i++)
        close_if_open(&workload, &workload.workers[i].queues[1]);
    close_if_open(&workload, &shared);
    free((void *)workload.slots);
    free(workload.workers);
}
