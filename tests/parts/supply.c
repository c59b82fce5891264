/* Requests in states of a pool that its public calls cannot bring about at will. Most follow a free
 * while the holder of a large arena has stalled, and the test itself is that holder. */
#include "chunk/in_flight.h"
#include "heap/arenas.h"
#include "stream/graph.h"
#include "supply/state.h"
#include "support/process.h"
#include "support/rig.h"
#include "support/threads.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define UNIT (40 * KIB)

static struct rig rig;
static void *blocks[3 * MTP_MOST_SLOTS_TO_STEAL_AT_ONCE];

/* The odd blocks stay. */
static void open_with_many_holes(void)
{
    rig = rig_open("cache=0,decay=never,reserve=640M,limit=640M");
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = rig_alloc(&rig, UNIT);
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        CHECK_OK(mtpool_free(rig.pool, blocks[i]));
}

static void free_during_a_stall_in(mtpool *pool, void *block)
{
    struct mtp_arena *arena = mtp_arena_at(mtp_pool_heap(pool), 0);
    struct mtp_hold stalled = mtp_hold(arena, MTP_ALWAYS_STEAL);
    CHECK_OK(mtpool_free(rig.pool, block));
    CHECK(mtp_end_hold(arena, stalled));
    CHECK(!mtp_mpsc_stack_is_empty(&arena->delayed_frees));
}

static void free_during_a_stall(void *block)
{
    free_during_a_stall_in(rig.pool, block);
}

static void a_block_can_grow_into_a_delayed_free(void)
{
    open_with_many_holes();
    free_during_a_stall(blocks[101]);
    CHECK_OK(mtpool_resize(rig.pool, blocks[99], 4 * UNIT));
}

static void a_capture_reuses_its_own_delayed_free(void)
{
    rig = rig_open("min_chunk=640M,max_overhead=640M");
    struct queue queue = queue_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    CHECK_OK(mtpool_capture_begin(queue.stream, graph_pool));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = MUST(mtpool_alloc_async(queue.stream, UNIT));
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        CHECK_OK(mtpool_free(rig.pool, blocks[i]));
    void *block = MUST(mtpool_alloc_async(queue.stream, 100 * MIB));
    free_during_a_stall_in(graph_pool->private_pool, block);
    CHECK(mtpool_alloc_async(queue.stream, 100 * MIB) == block);
}

static void destroy_graph_pool(void *graph_pool, size_t index)
{
    (void)index;
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
}

/* The test plays a thread that is finishing a delayed free. It found the capture's epoch not yet
 * done, and gives the span back only after the destroying thread has closed that epoch. */
static void a_destroyed_graph_pool_releases_a_late_delayed_free(void)
{
    rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(rig.pool));
    CHECK_OK(mtpool_capture_begin(queue.stream, graph_pool));
    CHECK_OK(mtpool_free(rig.pool, MUST(mtpool_alloc_async(queue.stream, UNIT))));
    CHECK_OK(mtpool_capture_end(queue.stream));

    mtpool *private_pool = graph_pool->private_pool;
    struct mtp_heap *heap = mtp_pool_heap(private_pool);
    struct mtp_owner *owner =
        &container_of(graph_pool->spare_captures, struct mtp_capture, link)->owner;
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(&private_pool->store, &in_flight);
    const struct mtp_shape shape = {.size = UNIT, .alignment = private_pool->alignment};
    struct mtp_span *span = MUST(mtp_heap_take(heap, &shape, MTP_EXHAUSTIVE));

    uint32_t epoch = owner->open_epoch;
    struct sleeper *destroyer = sleeper_start(destroy_graph_pool, graph_pool);
    CHECK_EVENTUALLY(owner->open_epoch != epoch);
    sleep_ms(20); /* A destroy that did not wait for this thread would finish in this time. */
    mtp_heap_put(heap, span, owner);
    mtp_in_flight_end(&in_flight);
    sleeper_join(destroyer);
    CHECK(!private_pool->store.chunks);
}

static void check_each_is_given_once(void *unused)
{
    (void)unused;
    void *first = rig_alloc(&rig, 3 * UNIT);
    free_during_a_stall(blocks[201]);
    CHECK(rig_alloc(&rig, 3 * UNIT) != first);
    CHECK(rig_alloc(&rig, 3 * UNIT) != first);
    CHECK(!mtp_heap_check(mtp_pool_heap(rig.pool)));
}

/* As if a thread had vanished just after it took the arena's mark. */
static void the_child_of_a_fork_gives_a_delayed_free_once(void)
{
    if (UNDER_SANITIZER)
        tap_skip("sanitizers do not follow these forks");
    open_with_many_holes();
    free_during_a_stall(blocks[101]);
    mtp_grace_enter(&rig.pool->store.threads_in_flight);
    mtp_pool_heap(rig.pool)->overdue_arenas = 0;
    run_in_child(check_each_is_given_once, NULL);
}

/* The stream's cache has all of a chunk in the second arena. A request that runs out empties that
 * cache and fences the blocks, and then gathers them, which puts them in the next epoch. */
static void a_request_waits_for_the_claims_that_it_has_gathered(void)
{
    rig = rig_open("limit=256M,growth=0,min_chunk=2M");
    struct queue queue = queue_open(&rig);
    void *elsewhere = rig_alloc(&rig, 8 * MIB);
    mtp_chosen_group = 1;
    for (int round = 0; round < 50; round++) {
        for (size_t i = 0; i < 8; i++)
            blocks[i] = queue_alloc(&queue, 256 * KIB);
        for (size_t i = 0; i < 8; i++)
            CHECK_OK(mtpool_free(rig.pool, blocks[i]));
    }
    mtp_chosen_group = 0;
    CHECK_OK(mtpool_free(rig.pool, elsewhere));
    mtp_pool_heap(rig.pool)->has_cuts = true;
    struct mtp_scavenging *scavenging = &mtp_supply_of(rig.pool)->scavenging;
    scavenging->in_a_row = MTP_MOST_SCAVENGES_IN_A_ROW;
    scavenging->bytes_added = mtp_bytes_ever_added(rig.pool);
    queue_alloc(&queue, 256 * MIB);
}

static size_t capacity_after_first_block(const char *options)
{
    rig = rig_open(options);
    rig_alloc(&rig, 64);
    return mtp_pool_cache(rig.pool, &rig.pool->queues.plain)->capacity_bytes;
}

static void a_miss_that_has_to_grow_the_pool_counts_once(void)
{
    CHECK_EQ(capacity_after_first_block(NULL), capacity_after_first_block("reserve=2M"));
}

static mtpool_status alloc_from_libc(void *context, size_t size, void **base)
{
    (void)context;
    return posix_memalign(base, 256, size) ? MTPOOL_OUT_OF_MEMORY : MTPOOL_OK;
}

static mtpool_status free_and_fork(void *child, void *base, size_t size)
{
    (void)size;
    free(base);
    *(pid_t *)child = fork();
    return MTPOOL_OK;
}

/* The child resets the count of watchers, and then finishes the call that had begun a watch. */
static void check_no_watcher_remains_after_a_fork(bool lowers_limit)
{
    static const mtpool_backend backend = {.struct_size = sizeof backend,
                                           .name = "forking",
                                           .alignment = 256,
                                           .alloc = alloc_from_libc,
                                           .free = free_and_fork};
    pid_t child = -1;
    mtpool *pool = MUST(mtpool_create_custom(&backend, &child, "decay=never"));
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 4 * MIB))));
    CHECK_OK(lowers_limit ? mtpool_configure(pool, "limit=1M") : mtpool_trim(pool, 0));
    unsigned watchers = pool->store.changes.watchers;
    if (child == 0)
        _exit(watchers != 0);
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    CHECK_EQ(status, 0);
    CHECK_EQ(watchers, 0);
    CHECK_OK(mtpool_destroy(pool));
}

static void a_back_end_may_fork_during_a_trim(void)
{
    if (UNDER_SANITIZER)
        tap_skip("sanitizers do not follow these forks");
    check_no_watcher_remains_after_a_fork(false);
    check_no_watcher_remains_after_a_fork(true);
}

TAP_MAIN(ON_PLAIN(a_block_can_grow_into_a_delayed_free),
         TAP_VARIANT(a_capture_reuses_its_own_delayed_free, "gpu"),
         TAP_VARIANT(a_destroyed_graph_pool_releases_a_late_delayed_free, "gpu"),
         TAP_VARIANT(the_child_of_a_fork_gives_a_delayed_free_once, "host"),
         TAP_VARIANT(a_request_waits_for_the_claims_that_it_has_gathered, "gpu"),
         TAP_VARIANT(a_back_end_may_fork_during_a_trim, "host"),
         ON_MEMORIES(a_miss_that_has_to_grow_the_pool_counts_once))
