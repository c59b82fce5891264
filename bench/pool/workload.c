#include "workload.h"

#include <stdlib.h>
#include <string.h>

/* No cache in the way of the heap, and chunks that hold many holes each. */
#define BARE_HEAP "cache=0,min_chunk=1G,max_overhead=1G"

const struct workload workloads[WORKLOAD_COUNT] = {
    [CHURN] = {"churn", "same-thread churn, 256 B to 4 KiB", SCALING, STACK, 256, 4 * KIB, 64, ""},
    [HANDOFF] = {"handoff", "producer to consumer, 256 B to 4 KiB", SCALING, HAND_OFF, 256, 4 * KIB,
                 0, ""},
    [SMALL] = {"small", "256 B to 32 KiB", SCALING, REPLACE, 256, 32 * KIB, 64, ""},
    [MEDIUM] = {"medium", "512 B to 1 MiB", SCALING, REPLACE, 512, MIB, 64, ""},
    [LARGE] = {"large", "1 to 64 MiB", SCALING, REPLACE, MIB, 64 * MIB, 64, ""},
    [TAIL_SMALL] = {"tail-small", "latency, 256 B to 32 KiB", TAIL, TIMED_REPLACE, 256, 32 * KIB,
                    64, ""},
    [TAIL_MEDIUM] = {"tail-medium", "latency, 512 B to 1 MiB", TAIL, TIMED_REPLACE, 512, MIB, 64,
                     ""},
    [FEW_HOLES] = {"holes-500", "500 holes of 1 to 4 MiB", GROWTH, AMONG_HOLES, MIB, 4 * MIB, 1000,
                   BARE_HEAP},
    [MANY_HOLES] = {"holes-50k", "50,000 holes of 1 to 4 MiB", GROWTH, AMONG_HOLES, MIB, 4 * MIB,
                    100000, BARE_HEAP},
    [FEW_SMALL] = {"small-10k", "10,000 live small blocks", GROWTH, REPLACE, 256, 32 * KIB, 10000,
                   ""},
    [MANY_SMALL] = {"small-100k", "100,000 live small blocks", GROWTH, REPLACE, 256, 32 * KIB,
                    100000, ""},
    [FEW_LARGE] = {"large-1k", "1,000 live large blocks", GROWTH, REPLACE, MIB, 64 * MIB, 1000, ""},
    [MANY_LARGE] = {"large-10k", "10,000 live large blocks", GROWTH, REPLACE, MIB, 64 * MIB, 10000,
                    ""},
    [CACHE_HIT] = {"hit", "one block of 256 B, again and again", GROWTH, STACK, 256, 256, 1, ""},
};

const struct workload *find_workload(const char *name)
{
    for (size_t i = 0; i < WORKLOAD_COUNT; i++)
        if (strcmp(workloads[i].name, name) == 0)
            return &workloads[i];
    return NULL;
}

bool workload_runs_on(const struct workload *workload, unsigned threads)
{
    return workload->pattern != HAND_OFF || threads % 2 == 0;
}

SPECIALIZED void *alloc_one(struct worker *worker, enum interface via)
{
    return client_alloc(&worker->client, via, random_size(&worker->random, worker->sizes));
}

SPECIALIZED void stack_round(struct worker *worker, enum interface via)
{
    uint32_t depth = worker->workload->blocks;
    for (uint32_t pairs = 0; pairs < PAIRS_PER_ROUND; pairs += depth) {
        for (uint32_t i = 0; i < depth; i++)
            worker->blocks[i] = alloc_one(worker, via);
        for (uint32_t i = depth; i-- > 0;)
            client_free(&worker->client, via, worker->blocks[i]);
    }
}

SPECIALIZED void hand_off_round(struct worker *worker, enum interface via)
{
    if (worker->consumes) {
        void **batch = ring_batch_to_empty(worker->ring);
        for (size_t i = 0; i < RING_BATCH; i++)
            client_free(&worker->client, via, batch[i]);
        ring_advance(&worker->ring->emptied);
    } else {
        void **batch = ring_batch_to_fill(worker->ring);
        for (size_t i = 0; i < RING_BATCH; i++)
            batch[i] = alloc_one(worker, via);
        ring_advance(&worker->ring->filled);
    }
}

SPECIALIZED void replace_one(struct worker *worker, enum interface via)
{
    void **slot = &worker->blocks[random_below(&worker->random, worker->workload->blocks)];
    client_free(&worker->client, via, *slot);
    *slot = alloc_one(worker, via);
}

SPECIALIZED void run_round(struct worker *worker, enum interface via)
{
    switch (worker->workload->pattern) {
    case STACK:
        stack_round(worker, via);
        break;
    case HAND_OFF:
        hand_off_round(worker, via);
        break;
    case REPLACE:
        for (size_t i = 0; i < PAIRS_PER_ROUND; i++)
            replace_one(worker, via);
        break;
    case TIMED_REPLACE:
        for (size_t i = 0; i < PAIRS_PER_ROUND; i++) {
            uint64_t start = now_ns();
            replace_one(worker, via);
            *worker->latencies++ = (uint32_t)(now_ns() - start);
        }
        break;
    case AMONG_HOLES:
        for (size_t i = 0; i < PAIRS_PER_ROUND; i++)
            client_free(&worker->client, via, alloc_one(worker, via));
        break;
    }
}

/* On a copy, which the compiler may keep in registers across the allocator's calls. */
SPECIALIZED void run_rounds(struct worker *worker, enum interface via, uint64_t rounds)
{
    struct worker copy = *worker;
    while (rounds-- > 0)
        run_round(&copy, via);
    worker->random = copy.random;
}

void worker_run(struct worker *worker, uint64_t rounds)
{
    if (worker->via == VIA_MALLOC)
        run_rounds(worker, VIA_MALLOC, rounds);
    else if (worker->via == VIA_POOL)
        run_rounds(worker, VIA_POOL, rounds);
    else
        run_rounds(worker, VIA_STREAM, rounds);
}

static int by_address(const void *left, const void *right)
{
    uintptr_t first = (uintptr_t) * (void *const *)left;
    uintptr_t second = (uintptr_t) * (void *const *)right;
    return (first > second) - (first < second);
}

/* In address order, so that no two holes can merge. */
static void punch_holes(struct worker *worker)
{
    qsort(worker->blocks, worker->workload->blocks, sizeof *worker->blocks, by_address);
    for (uint32_t i = 0; i < worker->workload->blocks; i += 2) {
        client_free(&worker->client, worker->via, worker->blocks[i]);
        worker->blocks[i] = NULL;
    }
}

static uint32_t lasting_blocks(const struct workload *workload)
{
    return workload->pattern == STACK ? 0 : workload->blocks;
}

void worker_begin(struct worker *worker)
{
    /* The padding keeps another thread's array off our last cache line. */
    worker->blocks = zeroed_array(worker->workload->blocks + 16, sizeof *worker->blocks);
    for (uint32_t i = 0; i < lasting_blocks(worker->workload); i++)
        worker->blocks[i] = alloc_one(worker, worker->via);
    if (worker->workload->pattern == AMONG_HOLES)
        punch_holes(worker);
}

void worker_end(struct worker *worker)
{
    for (uint32_t i = 0; i < lasting_blocks(worker->workload); i++)
        client_free(&worker->client, worker->via, worker->blocks[i]);
    free(worker->blocks);
}
