/* One thread puts a pool to sleep and wakes it, while others allocate, free and trim. */
#include "sleep/contents.h"
#include "support/random.h"
#include "support/threads.h"

enum {
    THREADS = 4,
    ROUNDS = 40,
    SLOTS = 8
};

struct traffic {
    mtpool *pool;
    /* It is odd from when a sleep has returned until just before the wake. */
    _Atomic unsigned phase;
    _Atomic unsigned requests;
};

static void await_requests(struct traffic *traffic)
{
    unsigned before = traffic->requests;
    CHECK_EVENTUALLY(traffic->requests - before >= 20);
}

static void sleep_and_wake(struct traffic *traffic)
{
    sim_set_device(0);
    uint64_t random = random_seed(0);
    struct block blocks[SLOTS] = {0};
    for (int round = 0; round < ROUNDS; round++) {
        struct block *replaced = &blocks[round % SLOTS];
        CHECK_OK(mtpool_free(traffic->pool, replaced->base));
        *replaced = filled_block(traffic->pool, random_size(&random, 1, MIB * 2));
        await_requests(traffic);
        CHECK_OK(save(traffic->pool));
        CHECK_EQ(stats_of(traffic->pool).reserved, 0);
        traffic->phase++;
        await_requests(traffic);
        traffic->phase++;
        CHECK_OK(mtpool_wake(traffic->pool));
        for (size_t i = 0; i < SLOTS; i++)
            CHECK(!blocks[i].base || is_intact(blocks[i]));
    }
}

static void allocate_free_and_trim(struct traffic *traffic, size_t index)
{
    mtpool *pool = traffic->pool;
    mtpool_stream *stream = MUST(mtpool_stream_attach(pool, sim_stream_create(0)));
    uint64_t random = random_seed(index);
    void *blocks[SLOTS] = {0};
    for (unsigned phase; (phase = traffic->phase) < 2 * ROUNDS; traffic->requests++) {
        void **slot = &blocks[random_below(&random, SLOTS)];
        CHECK_OK(mtpool_free_async(stream, *slot));
        size_t size = index == 1 ? 1000 : random_size(&random, 16 * KIB, 5 * PIECE);
        if ((*slot = mtpool_alloc_async(stream, size)))
            CHECK(phase % 2 == 0 || phase != traffic->phase);
        else
            CHECK_NULL(*slot, MTPOOL_UNAVAILABLE, "asleep");
        if (index == 2)
            CHECK_OK(mtpool_trim(pool, 0));
    }
    for (size_t i = 0; i < SLOTS; i++)
        CHECK_OK(mtpool_free(pool, blocks[i]));
    CHECK_OK(mtpool_stream_detach(stream));
}

static void take_part(void *traffic, size_t index)
{
    index ? allocate_free_and_trim(traffic, index) : sleep_and_wake(traffic);
}

static void nothing_is_lost_or_leaked(void)
{
    mtpool *parent = open_pool(NULL);
    struct traffic traffic = {.pool = *tap_variant() ? open_private_pool(parent) : parent};
    run_threads(THREADS, take_part, &traffic);
    CHECK_OK(mtpool_trim(traffic.pool, 0));
    mtpool_stats stats = STATS_AT_REST(traffic.pool);
    CHECK_EQ(stats.asleep, 0);
    CHECK_EQ(stats.reserved, sim_device_bytes(0));
    CHECK_EQ(stats_of(backup_pool()).allocated, 0);
}

TAP_MAIN(TAP_CASE(nothing_is_lost_or_leaked), TAP_VARIANT(nothing_is_lost_or_leaked, "private"))
