/* Threads that take turns on a made-up machine, for count.sh. Each marks the start of its turn with
 * a store that names its group, so that a trace of all stores shows who made each.
 *
 * Usage: turns private|near|far SIZE */
#include "base/topology.h"
#include "common/common.h"
#include "common/team.h"
#include "support/fake_topology.h"

#include <mtpool/mtpool.h>

#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_THREADS = 4,
    MOST_BLOCKS = 4096,
    MOST_BYTES = 512 << 10, /* a burst beyond a depot's room ends slabs, in the shared heap */
    WARMING_ROUNDS = 4,
    COUNTED_ROUNDS = 3,
    /* For the last thread to fall asleep, or its stores would count as the next one's. */
    SETTLING_MICROSECONDS = 30000,
    NOBODY = MTP_GROUPS
};

static volatile char marks[NOBODY + 1] __attribute__((aligned(256)));
static sem_t turns[MOST_THREADS];
static void *blocks[MOST_THREADS][MOST_BLOCKS] MTP_OWN_LINE;

struct plan {
    mtpool *pool;
    size_t size;
    size_t count; /* of blocks in a turn */
    unsigned threads;
    bool hands_over; /* thread 0 allocates, and thread 1 frees */
    bool crosses_nodes;
};

/* Every thread allocates before any frees, as threads that really ran together would. */
static void work(const struct plan *plan, unsigned thread, bool frees)
{
    void **held = blocks[plan->hands_over ? 0 : thread];
    if (plan->hands_over && thread != frees)
        return;
    for (size_t i = 0; i < plan->count; i++) {
        if (frees)
            mtpool_free(plan->pool, held[i]);
        else if (!(held[i] = mtpool_alloc(plan->pool, plan->size)))
            give_up("%s", mtpool_last_error());
    }
}

static void take_turns(void *context, unsigned thread)
{
    const struct plan *plan = context;
    fake_processor = fake_processor_on(plan->crosses_nodes ? thread % FAKE_NODES : 0, 20 * thread);
    for (unsigned turn = 0; turn < 2 * (WARMING_ROUNDS + COUNTED_ROUNDS); turn++) {
        sem_wait(&turns[thread]);
        usleep(SETTLING_MICROSECONDS);
        marks[turn < 2 * WARMING_ROUNDS ? NOBODY : mtp_current_group()] = 1;
        work(plan, thread, turn % 2);
        marks[NOBODY] = 1;
        sem_post(&turns[(thread + 1) % plan->threads]);
    }
    sem_wait(&turns[thread]); /* ending empties its cache, which must not fall in another's turn */
    sem_post(&turns[(thread + 1) % plan->threads]);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        give_up("expected private, near or far, and a size");
    struct plan plan = {
        .pool = mtpool_create("host", "check=off,decay=never"),
        .size = parse_count(argv[2], "size", MIB),
        .hands_over = strcmp(argv[1], "private") != 0,
        .crosses_nodes = strcmp(argv[1], "near") != 0,
    };
    if (!plan.pool)
        give_up("%s", mtpool_last_error());
    plan.count = min_size(MOST_BLOCKS, MOST_BYTES / plan.size);
    plan.threads = plan.hands_over ? 2 : MOST_THREADS;
    for (unsigned thread = 0; thread < plan.threads; thread++)
        sem_init(&turns[thread], 0, thread == 0);
    fprintf(stderr, "marks %08jx calls %zu\n", (uintmax_t)(uintptr_t)marks,
            2 * plan.count * COUNTED_ROUNDS * (plan.hands_over ? 1 : plan.threads));
    run_team(plan.threads, take_turns, &plan);
    return 0;
}
