/* Lowering the limit while other threads work. How long it goes on trying is a matter of time, so
 * these cases run on a clock of their own. */
#include "supply/release.h"
#include "support/fake_clock.h"
#include "support/random.h"
#include "support/rig.h"
#include "support/threads.h"

#include <stdatomic.h>
#include <unistd.h>

static struct rig rig;
static atomic_bool request_was_served;
static struct sleeper *grower;

mtpool_status __real_mtp_release(mtpool *pool, struct mtp_release release);

/* Gives every worker a turn just before the main thread releases memory. This imitates a preemption
 * at the worst moment, when the workers can take that memory again. */
mtpool_status __wrap_mtp_release(mtpool *pool, struct mtp_release release)
{
    if (gettid() == getpid())
        fake_clock_give_turn();
    return __real_mtp_release(pool, release);
}

static void take_and_free(void *size, size_t index)
{
    (void)index;
    void *block = mtpool_alloc(rig.pool, *(size_t *)size);
    CHECK(block || mtpool_last_status() == MTPOOL_LIMIT_EXCEEDED);
    request_was_served = block != NULL;
    CHECK_OK(mtpool_free(rig.pool, block));
}

/* Starts a request in another thread while the trim is releasing memory. If the live bytes fit
 * under the new limit, the pool refuses to grow for the request. The request then waits to learn
 * whether the new limit or the old one applies. */
static void grow_during_the_trim(void *size, enum fake_call call)
{
    if ((call != FAKE_FREE && call != FAKE_DECOMMIT) || grower)
        return;
    grower = sleeper_start(take_and_free, size);
    CHECK_EVENTUALLY(rig_step_runs(&rig, "flush") || sleeper_is_asleep(grower));
}

/* The live block lies at the start of a chunk. */
static void lower_with_a_request_under_way(size_t chunk, size_t live, mtpool_status outcome)
{
    size_t size = 32 * MIB;
    rig = rig_open("growth=0");
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, chunk)));
    rig_alloc(&rig, live);
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 18 * MIB)));
    fake_device_observe(rig.device, grow_during_the_trim, &size);
    CHECK_STATUS(mtpool_configure(rig.pool, "limit=16M"), outcome);
    sleeper_join(grower);
    CHECK_EQ(request_was_served, outcome != MTPOOL_OK);
    rig_close(&rig);
}

static void a_request_during_the_trim_cannot_exceed_the_new_limit(void)
{
    lower_with_a_request_under_way(8 * MIB, 8 * MIB, MTPOOL_OK);
}

static void no_request_fails_on_a_limit_that_is_refused(void)
{
    lower_with_a_request_under_way(24 * MIB, 24 * MIB, MTPOOL_LIMIT_EXCEEDED);
}

static void a_request_waits_to_learn_that_a_limit_is_refused(void)
{
    lower_with_a_request_under_way(24 * MIB, 8 * MIB, MTPOOL_LIMIT_EXCEEDED);
}

enum {
    THREADS = 4,
    BLOCKS = 16,
    MANY_CHUNKS = 24,
    CHUNKS = 3,
    LARGEST = 250000
};

static atomic_uint steps;
static atomic_bool workers_must_stop;

static bool goes_on(void)
{
    fake_clock_note_step();
    if (!workers_must_stop)
        return true;
    fake_clock_leave();
    return false;
}

static void replace_blocks(void *seed, size_t index)
{
    (void)index;
    uint64_t random = random_seed((uintptr_t)seed);
    void *blocks[BLOCKS] = {0};
    for (; goes_on(); steps++) {
        void **block = &blocks[random_below(&random, BLOCKS)];
        CHECK_OK(mtpool_free(rig.pool, *block));
        *block = rig_alloc(&rig, 1 + random_below(&random, LARGEST));
    }
}

/* The threads never have more than 16 MB live, but their caches take far more. */
static void it_succeeds_under_load_when_the_live_bytes_fit(void)
{
    rig = rig_open(NULL);
    struct sleeper *threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        threads[i] = sleeper_start(replace_blocks, (void *)i);
    for (int round = 0; round < 5; round++) {
        unsigned before = steps;
        CHECK_EVENTUALLY(steps - before > 20000);
        CHECK_OK(mtpool_configure(rig.pool, "limit=24M"));
        CHECK_LE(stats_of(rig.pool).reserved, 24 * MIB);
        CHECK_OK(mtpool_configure(rig.pool, "limit=none"));
    }
    workers_must_stop = true;
    for (size_t i = 0; i < THREADS; i++)
        sleeper_join(threads[i]);
    rig_close(&rig);
}

/* Without a drain, each request would get the block just freed, so no slab would ever empty. */
static void replace_small_blocks(void *unused, size_t index)
{
    (void)unused, (void)index;
    void *blocks[128] = {0};
    for (; goes_on(); steps++) {
        void **block = &blocks[steps % COUNT_OF(blocks)];
        CHECK_OK(mtpool_free(rig.pool, *block));
        *block = rig_alloc(&rig, KIB);
    }
}

static bool attaches_streams;

/* A stream reuses its own freed blocks without waiting for a fence. So without a drain, these
 * blocks would never return to the heap. */
static void replace_on_a_stream(size_t size)
{
    struct queue queue = queue_open(&rig);
    void *blocks[128] = {0};
    for (; goes_on(); steps++) {
        void **block = &blocks[steps % COUNT_OF(blocks)];
        CHECK_OK(mtpool_free_async(queue.stream, *block));
        *block = queue_alloc(&queue, size);
        if (block == blocks)
            fake_stream_finish(queue.native);
        if (block == blocks && attaches_streams) {
            struct queue other = queue_open(&rig);
            queue_close(&other);
        }
    }
    queue_close(&queue);
}

static void replace_small_blocks_on_a_stream(void *unused, size_t index)
{
    (void)unused, (void)index;
    replace_on_a_stream(KIB);
}

static void replace_large_blocks_on_a_stream(void *unused, size_t index)
{
    (void)unused, (void)index;
    replace_on_a_stream(40 * KIB);
}

/* Each block is replaced while the others keep the chunk in use, and no other chunk has room. */
static void check_drains_one_chunk(thread_body *replace)
{
    rig = rig_open(NULL);
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 64 * MIB)));
    struct sleeper *thread = sleeper_start(replace, NULL);
    CHECK_EVENTUALLY(steps > 10000);
    CHECK_EQ(stats_of(rig.pool).reserved, 64 * MIB);
    CHECK_OK(mtpool_configure(rig.pool, "limit=16M"));
    CHECK_LE(stats_of(rig.pool).reserved, 16 * MIB);
    CHECK_LE(stats_of(rig.pool).peak_reserved, (64 + 16) * MIB);
    workers_must_stop = true;
    sleeper_join(thread);
    rig_close(&rig);
}

static void a_chunk_that_is_never_empty_is_drained(void)
{
    check_drains_one_chunk(replace_blocks);
}

static void slabs_that_are_never_empty_are_drained(void)
{
    check_drains_one_chunk(replace_small_blocks);
}

static void small_blocks_that_a_stream_reuses_are_drained(void)
{
    check_drains_one_chunk(replace_small_blocks_on_a_stream);
}

static void large_blocks_that_a_stream_reuses_are_drained(void)
{
    check_drains_one_chunk(replace_large_blocks_on_a_stream);
}

static void a_thread_that_attaches_streams_is_not_held_up(void)
{
    attaches_streams = true;
    check_drains_one_chunk(replace_large_blocks_on_a_stream);
}

static void replace_a_huge_block_on_a_stream(void *unused, size_t index)
{
    (void)unused, (void)index;
    struct queue queue = queue_open(&rig);
    for (void *block = NULL; goes_on(); steps++) {
        CHECK_OK(mtpool_free_async(queue.stream, block));
        block = queue_alloc(&queue, 24 * MIB);
    }
    queue_close(&queue);
}

static void a_block_of_over_a_third_of_its_chunk_is_drained(void)
{
    rig = rig_open("growth=0");
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 64 * MIB)));
    struct sleeper *thread = sleeper_start(replace_a_huge_block_on_a_stream, NULL);
    CHECK_EVENTUALLY(steps > BLOCKS);
    CHECK_OK(mtpool_configure(rig.pool, "limit=56M"));
    CHECK_LE(stats_of(rig.pool).reserved, 56 * MIB);
    workers_must_stop = true;
    sleeper_join(thread);
    rig_close(&rig);
}

/* On a device, only a synchronize brings these blocks back. */
static void replace_large_blocks(void *blocks, size_t index)
{
    (void)index;
    for (; goes_on(); steps++) {
        void **block = (void **)blocks + steps % BLOCKS;
        CHECK_OK(mtpool_free_deferred(rig.pool, *block));
        *block = rig_alloc(&rig, LARGEST);
    }
}

static struct sleeper *start_replacing(void *blocks[BLOCKS])
{
    unsigned before = steps;
    struct sleeper *thread = sleeper_start(replace_large_blocks, blocks);
    CHECK_EVENTUALLY(steps != before);
    return thread;
}

/* One chunk has the blocks that are being replaced, and each of the others a block that stays.
 * Returns the thread that replaces them. */
static struct sleeper *occupy_chunks(void *blocks[BLOCKS], size_t chunks, size_t working_chunk)
{
    void *fillers[MANY_CHUNKS];
    for (size_t i = 0; i < chunks; i++)
        fillers[i] = rig_alloc(&rig, 32 * MIB);
    for (size_t i = 0; i < chunks; i++) {
        CHECK_OK(mtpool_free(rig.pool, fillers[i]));
        size_t kept = i == working_chunk ? BLOCKS : 1;
        for (size_t j = 0; j < kept; j++) {
            void *block = rig_alloc(&rig, LARGEST);
            if (i == working_chunk)
                blocks[j] = block;
        }
        fillers[i] = rig_alloc(&rig, stats_of(rig.pool).largest_free);
    }
    for (size_t i = 0; i < chunks; i++)
        CHECK_OK(mtpool_free(rig.pool, fillers[i]));
    CHECK_EQ(stats_of(rig.pool).reserved, chunks * 32 * MIB);
    return start_replacing(blocks);
}

static void chunks_whose_blocks_stay_are_passed_over(void)
{
    for (size_t working_chunk = 0; working_chunk < CHUNKS; working_chunk++) {
        rig = rig_open("growth=0,cache=0");
        void *blocks[BLOCKS];
        workers_must_stop = false;
        struct sleeper *thread = occupy_chunks(blocks, CHUNKS, working_chunk);
        CHECK_OK(mtpool_configure(rig.pool, "limit=80M"));
        CHECK_LE(stats_of(rig.pool).reserved, 80 * MIB);
        workers_must_stop = true;
        sleeper_join(thread);
        rig_close(&rig);
    }
}

/* There is no time to wait for each of these chunks in turn. */
static void one_chunk_that_can_empty_is_found_among_many(void)
{
    for (size_t working_chunk = 0; working_chunk < MANY_CHUNKS; working_chunk += MANY_CHUNKS - 1) {
        rig = rig_open("growth=0,cache=0");
        void *blocks[BLOCKS];
        workers_must_stop = false;
        struct sleeper *thread = occupy_chunks(blocks, MANY_CHUNKS, working_chunk);
        CHECK_OK(mtpool_configure(rig.pool, "limit=752M"));
        workers_must_stop = true;
        sleeper_join(thread);
        rig_close(&rig);
    }
}

/* One chunk has a long-lived block, and the other has the worker's blocks. The first chunk has the
 * larger hole, so best fit would put the worker's next block back in the chunk just drained. */
static void a_drained_chunk_goes_back_though_it_is_the_best_fit(void)
{
    rig = rig_open("growth=0,cache=0");
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 64 * MIB)));
    rig_alloc(&rig, LARGEST);
    void *filler = rig_alloc(&rig, stats_of(rig.pool).largest_free);
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 32 * MIB)));
    void *blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = rig_alloc(&rig, LARGEST);
    CHECK_OK(mtpool_free(rig.pool, filler));
    struct sleeper *thread = start_replacing(blocks);
    CHECK_EQ(stats_of(rig.pool).reserved, 96 * MIB);
    CHECK_OK(mtpool_configure(rig.pool, "limit=80M"));
    CHECK_LE(stats_of(rig.pool).reserved, 80 * MIB);
    workers_must_stop = true;
    sleeper_join(thread);
    rig_close(&rig);
}

static _Thread_local bool is_lowering;

static void take_what_is_quarantined(void *unused, size_t index)
{
    (void)unused, (void)index;
    fake_clock_note_step();
    void *block = rig_alloc(&rig, 16 * MIB);
    fake_clock_leave();
    request_was_served = true;
    CHECK_OK(mtpool_free(rig.pool, block));
}

/* Stops the drain in a synchronize, with every large hole quarantined. */
static void ask_during_the_drain(void *unused, enum fake_call call)
{
    (void)unused;
    if (!is_lowering || call != FAKE_SYNCHRONIZE || grower ||
        stats_of(rig.pool).largest_free >= 16 * MIB)
        return;
    grower = sleeper_start(take_what_is_quarantined, NULL);
    CHECK_EVENTUALLY((fake_clock_tick(), request_was_served));
}

/* The old limit leaves no room to grow, and the new one cannot be met. */
static void a_failed_drain_starves_no_request_and_leaves_nothing_quarantined(void)
{
    rig = rig_open("growth=0,cache=0,limit=96M");
    void *blocks[BLOCKS];
    struct sleeper *thread = occupy_chunks(blocks, CHUNKS, 0);
    is_lowering = true;
    fake_device_observe(rig.device, ask_during_the_drain, NULL);
    CHECK_STATUS(mtpool_configure(rig.pool, "limit=8M"), MTPOOL_LIMIT_EXCEEDED);
    is_lowering = false;
    CHECK(request_was_served);
    sleeper_join(grower);
    workers_must_stop = true;
    sleeper_join(thread);
    CHECK_OK(mtpool_trim(rig.pool, 0));
    mtpool_stats stats = stats_of(rig.pool);
    CHECK_EQ(stats.limit, 96 * MIB);
    CHECK_EQ(stats.pending, 0);
    rig_close(&rig);
}

static struct queue busy_queue;
static bool drain_was_stalled;

/* Lets the worker go through all of the pool while the device is busy. */
static void stall_the_drain(void *unused, enum fake_call call)
{
    (void)unused;
    if (!is_lowering || call != FAKE_SYNCHRONIZE || !mtp_pool_heap(rig.pool)->window_size)
        return;
    is_lowering = false;
    fake_stream_hold(busy_queue.native);
    for (unsigned before = steps; steps - before < 4096;)
        fake_clock_tick();
    fake_stream_release(busy_queue.native);
    drain_was_stalled = true;
}

static void replace_without_waiting(void *unused, size_t index)
{
    (void)unused, (void)index;
    void *blocks[BLOCKS] = {0};
    for (; goes_on(); steps++) {
        void **block = &blocks[steps % BLOCKS];
        CHECK_OK(mtpool_free_async(busy_queue.stream, *block));
        *block = MUST(mtpool_alloc_with(
            rig.pool, LARGEST, REQUEST(.stream = busy_queue.stream, .flags = MTPOOL_NO_WAIT)));
        queue_use_new(&busy_queue, *block);
    }
}

/* The pool is already at its old limit, so it cannot add a chunk for the worker's blocks to move
 * to. The new limit therefore cannot be met. */
static void a_drain_leaves_enough_for_a_stream_that_may_not_wait(void)
{
    rig = rig_open("limit=64M");
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 64 * MIB)));
    busy_queue = queue_open(&rig);
    struct sleeper *thread = sleeper_start(replace_without_waiting, NULL);
    CHECK_EVENTUALLY(steps > BLOCKS);
    is_lowering = true;
    fake_device_observe(rig.device, stall_the_drain, NULL);
    CHECK_STATUS(mtpool_configure(rig.pool, "limit=16M"), MTPOOL_LIMIT_EXCEEDED);
    CHECK(drain_was_stalled);
    workers_must_stop = true;
    sleeper_join(thread);
    queue_close(&busy_queue);
    rig_close(&rig);
}

TAP_MAIN(ON_FAKES(a_request_during_the_trim_cannot_exceed_the_new_limit),
         ON_FAKES(no_request_fails_on_a_limit_that_is_refused),
         ON_PLAIN(a_request_waits_to_learn_that_a_limit_is_refused),
         ON_MEMORIES(it_succeeds_under_load_when_the_live_bytes_fit),
         ON_GPUS(it_succeeds_under_load_when_the_live_bytes_fit),
         ON_PLAIN(a_chunk_that_is_never_empty_is_drained),
         TAP_VARIANT(a_chunk_that_is_never_empty_is_drained, "gpu"),
         ON_PLAIN(slabs_that_are_never_empty_are_drained),
         TAP_VARIANT(small_blocks_that_a_stream_reuses_are_drained, "gpu"),
         ON_PINNED(small_blocks_that_a_stream_reuses_are_drained),
         TAP_VARIANT(large_blocks_that_a_stream_reuses_are_drained, "gpu"),
         ON_FENCES_ONLY(large_blocks_that_a_stream_reuses_are_drained),
         ON_SYNCHRONIZE_ONLY(large_blocks_that_a_stream_reuses_are_drained),
         ON_PLAIN(chunks_whose_blocks_stay_are_passed_over),
         ON_PLAIN(one_chunk_that_can_empty_is_found_among_many),
         ON_PLAIN(a_drained_chunk_goes_back_though_it_is_the_best_fit),
         TAP_VARIANT(a_thread_that_attaches_streams_is_not_held_up, "gpu"),
         TAP_VARIANT(a_drain_leaves_enough_for_a_stream_that_may_not_wait, "gpu"),
         TAP_VARIANT(a_block_of_over_a_third_of_its_chunk_is_drained, "gpu"),
         TAP_VARIANT(a_failed_drain_starves_no_request_and_leaves_nothing_quarantined, "gpu"))
