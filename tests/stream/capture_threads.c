/* Races between captures and what other threads do with the pool. */
#include "stream/capture.h"
#include "support/live_set.h"
#include "support/threads.h"

#include <sched.h>
#include <stdatomic.h>

struct handover {
    struct rig rig;
    _Atomic(void *) output;
};

enum {
    HANDOVERS = 2000
};

/* Each graph pool's output is freed by a second thread, while the first destroys that graph pool
 * and captures into the next. */
static void capture_or_free_output(void *context, size_t index)
{
    struct handover *handover = context;
    mtpool *pool = handover->rig.pool;
    struct queue queue = queue_open(&handover->rig);
    for (int round = 0; index == 1 && round < HANDOVERS; round++) {
        void *output;
        while (!(output = atomic_exchange(&handover->output, NULL)))
            sched_yield();
        CHECK_OK(mtpool_free_idle(pool, output));
    }
    for (int round = 0; index == 0 && round < HANDOVERS; round++) {
        mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(pool));
        void *output = alloc_in_new_capture(&queue, graph_pool, SMALL);
        for (void *none = NULL; !atomic_compare_exchange_strong(&handover->output, &none, output);
             none = NULL)
            sched_yield();
        CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    }
}

static void graph_pools_end_amid_frees(void)
{
    struct handover handover = {.rig = rig_open(NULL)};
    run_threads(2, capture_or_free_output, &handover);
    CHECK_OK(mtpool_trim(handover.rig.pool, 0));
    CHECK_EQ(STATS_AT_REST(handover.rig.pool).reserved, 0);
    CHECK_LE(stats_of(handover.rig.pool).metadata, 8 * MIB);
    rig_close(&handover.rig);
}

struct branches {
    struct queue queues[2];
    struct live_set blocks;
};

static void fill_a_branch(void *context, size_t index)
{
    struct branches *branches = context;
    for (int round = 0; round < 200; round++)
        live_set_add(&branches->blocks, captured_alloc(&branches->queues[index], LARGE), LARGE);
}

/* Under ThreadSanitizer, this also checks that the threads do not race on the mtp_growth_history
 * from which the size of the next chunk is chosen. */
static void two_threads_grow_one_graph_pool(void)
{
    struct rig rig = rig_open(NULL);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    /* The set is never emptied. It is static so that LeakSanitizer reports no leak. */
    static struct branches branches = {.blocks = LIVE_SET_INIT};
    for (size_t i = 0; i < COUNT_OF(branches.queues); i++) {
        branches.queues[i] = queue_open(&rig);
        begin(&branches.queues[i], graph_pool);
    }
    run_threads(COUNT_OF(branches.queues), fill_a_branch, &branches);
    for (size_t i = 0; i < COUNT_OF(branches.queues); i++)
        end(&branches.queues[i]);
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, 400 * LARGE);
    rig_close(&rig);
}

static atomic_bool done;

static void capture_or_trim(void *context, size_t index)
{
    const struct rig *rig = context;
    struct queue queue = queue_open(rig);
    for (int round = 0; index == 0 && round < 1000; round++) {
        mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig->pool));
        begin(&queue, graph_pool);
        CHECK_OK(mtpool_free(rig->pool, captured_alloc(&queue, round % 2 ? SMALL : LARGE)));
        end(&queue);
        CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    }
    if (index == 0)
        done = true;
    while (!done) {
        CHECK_OK(mtpool_free_deferred(rig->pool, queue_alloc(&queue, LARGE)));
        mtpool_status status = mtpool_trim(rig->pool, 0);
        CHECK(status == MTPOOL_OK || status == MTPOOL_NOT_READY);
    }
}

static void captures_begin_amid_trims(void)
{
    struct rig rig = rig_open(NULL);
    run_threads(3, capture_or_trim, &rig);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(stats_of(rig.pool).reserved, 0);
    rig_close(&rig);
}

TAP_MAIN(ON_GPUS(two_threads_grow_one_graph_pool), ON_GPUS(graph_pools_end_amid_frees),
         ON_GPUS(captures_begin_amid_trims))
