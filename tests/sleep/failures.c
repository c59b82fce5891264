/* A sleep or a wake that fails loses nothing, and can be repeated. */
#include "sleep/contents.h"

#include <string.h>

/* ---- No room ---- */

static void no_room_in_the_backup(void)
{
    bool has_limit = *tap_variant();
    sim_machine()->pinned_memory = has_limit ? SIZE_MAX : 8 * PIECE;
    mtpool *pool = open_pool(NULL);
    mtpool *backup = MUST(mtpool_create("cuda-pinned", has_limit ? "limit=32M" : NULL));
    struct block kept = filled_block(pool, 2 * PIECE);
    struct block excess = filled_block(pool, 8 * PIECE);
    CHECK_FAILS(mtpool_sleep(pool, MTPOOL_SLEEP_SAVE, backup),
                has_limit ? MTPOOL_LIMIT_EXCEEDED : MTPOOL_OUT_OF_MEMORY, "needs 40.0 MiB");
    CHECK_EQ(sim_pinned_bytes(), 0);
    CHECK(is_intact(kept) && is_intact(excess));
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 1))));

    CHECK_OK(mtpool_free(pool, excess.base));
    CHECK_OK(mtpool_sleep(pool, MTPOOL_SLEEP_SAVE, backup));
    CHECK_OK(mtpool_wake(pool));
    CHECK(is_intact(kept));
}

/* The kernel would kill a process that tried. Here the simulator's bound is a safety net. */
static void more_than_the_host_has_is_not_pinned(void)
{
    sim_machine()->device_memory = 16384 * GIB;
    sim_machine()->pinned_memory = 0;
    mtpool *pool = open_pool("peers=off");
    for (int i = 0; i < 16; i++)
        MUST(mtpool_alloc(pool, 512 * GIB));
    mtpool *backup = MUST(mtpool_create("cuda-pinned", "limit=64M"));
    CHECK_FAILS(mtpool_sleep(pool, MTPOOL_SLEEP_SAVE, backup), MTPOOL_OUT_OF_MEMORY,
                "the host has room for");
    CHECK_OK(discard(pool));
}

static void no_room_on_the_device(void)
{
    mtpool *pool = open_pool(NULL);
    struct block block = filled_block(pool, 4 * PIECE);
    CHECK_OK(save(pool));
    sim_set_foreign_bytes(0, sim_machine()->device_memory - 3 * PIECE);
    size_t maps = sim_calls(SIM_MAP);
    CHECK_FAILS(mtpool_wake(pool), MTPOOL_OUT_OF_MEMORY,
                "stays asleep, since it needs 16.0 MiB: the device has 12.0 MiB free");
    CHECK_EQ(sim_calls(SIM_MAP), maps);
    sim_set_foreign_bytes(0, sim_machine()->device_memory - 4 * PIECE);
    CHECK_OK(mtpool_wake(pool));
    CHECK(is_intact(block));
}

static void a_wake_that_runs_out_halfway_gives_its_memory_back(void)
{
    mtpool *pool = open_pool(NULL);
    struct block block = filled_block(pool, 4 * PIECE);
    CHECK_OK(save(pool));
    sim_fail(SIM_ALLOC, 2, 2, SIM_OUT_OF_MEMORY);
    CHECK_FAILS(mtpool_wake(pool), MTPOOL_OUT_OF_MEMORY, "cuMemCreate");
    CHECK_EQ(sim_device_bytes(0), 0);
    CHECK_OK(mtpool_wake(pool));
    CHECK(is_intact(block));
}

static void a_wake_takes_what_other_pools_do_not_use(void)
{
    mtpool *pool = open_pool(NULL);
    mtpool *other = open_pool(NULL);
    sim_set_foreign_bytes(0, sim_machine()->device_memory - 4 * PIECE);
    struct block block = filled_block(pool, 4 * PIECE);
    CHECK_OK(save(pool));
    CHECK_OK(mtpool_free(other, MUST(mtpool_alloc(other, 4 * PIECE))));
    CHECK_OK(mtpool_wake(pool));
    CHECK(is_intact(block));
}

static void no_room_under_the_limit(void)
{
    mtpool *pool = open_pool(NULL);
    struct block block = filled_block(pool, 4 * PIECE);
    CHECK_OK(save(pool));
    CHECK_OK(mtpool_configure(pool, "limit=12M"));
    CHECK_FAILS(mtpool_wake(pool), MTPOOL_LIMIT_EXCEEDED, "limit leaves room for 12.0 MiB");
    CHECK_OK(mtpool_configure(pool, "limit=16M"));
    CHECK_OK(mtpool_wake(pool));
    CHECK(is_intact(block));
}

static void no_room_under_the_parents_limit(void)
{
    mtpool *parent = open_pool("limit=24M");
    mtpool *pool = open_private_pool(parent);
    struct block block = filled_block(pool, 4 * PIECE);
    CHECK_OK(save(pool));
    void *usurper = MUST(mtpool_alloc(parent, 4 * PIECE));
    CHECK_FAILS(mtpool_wake(pool), MTPOOL_LIMIT_EXCEEDED, "its parent is at its limit");
    CHECK_EQ(STATS_AT_REST(parent).reserved, 4 * PIECE);
    CHECK_OK(mtpool_free(parent, usurper));
    CHECK_OK(mtpool_wake(pool));
    CHECK(is_intact(block));
}

/* ---- The driver fails ---- */

struct fault {
    enum sim_call call;
    unsigned successes;
    unsigned failures;
};

/* Returns false if the call ended before it came to the fault. */
static bool call_with(struct fault fault, mtpool_status (*call)(mtpool *pool), mtpool *pool,
                      mtpool_status *status)
{
    size_t before = sim_calls(fault.call);
    sim_fail(fault.call, fault.successes, fault.failures, SIM_UNKNOWN_ERROR);
    *status = call(pool);
    sim_fail(fault.call, 0, 0, SIM_OK);
    return sim_calls(fault.call) - before > fault.successes;
}

static mtpool *backup;

static mtpool_status save_in_backup(mtpool *pool)
{
    return mtpool_sleep(pool, MTPOOL_SLEEP_SAVE, backup);
}

enum sequel {
    SLEEP_FAILS_THEN_SLEEP,
    SLEEP_FAILS_THEN_WAKE,
    WAKE_FAILS_THEN_SLEEP,
    WAKE_FAILS_THEN_WAKE,
    SEQUELS
};

static bool survive(struct fault fault, enum sequel sequel)
{
    mtpool *parent = open_pool(NULL);
    mtpool *pool = *tap_variant() ? open_private_pool(parent) : parent;
    backup = MUST(mtpool_create("cuda-pinned", NULL));
    /* It is a small block on a piece of its own, an idle piece, and a block across three. */
    struct block small = filled_block(pool, 1000);
    void *idle = MUST(mtpool_alloc(pool, 2 * PIECE));
    struct block across = fill((char *)MUST(mtpool_alloc(pool, 3 * PIECE)) + PIECE - KIB, 64 * KIB);
    CHECK_OK(mtpool_free(pool, idle));

    bool sleep_fails = sequel <= SLEEP_FAILS_THEN_WAKE;
    if (!sleep_fails)
        CHECK_OK(save_in_backup(pool));
    mtpool_status status;
    bool has_failed = call_with(fault, sleep_fails ? save_in_backup : mtpool_wake, pool, &status);
    CHECK(has_failed || status == MTPOOL_OK);
    bool is_awake = sleep_fails ? status && !strstr(mtpool_last_error(), "partly asleep") : !status;
    CHECK_EQ(mtpool_alloc(pool, 1) != NULL, is_awake);
    if (is_awake) { /* what has been saved so far must not come back */
        CHECK(is_intact(small) && is_intact(across));
        across = fill(across.base, across.size);
    }
    STATS_AT_REST(pool);

    if (sequel == SLEEP_FAILS_THEN_SLEEP || sequel == WAKE_FAILS_THEN_SLEEP) {
        CHECK_OK(save_in_backup(pool));
        CHECK_EQ(STATS_AT_REST(parent).reserved, 0);
    }
    CHECK_OK(mtpool_wake(pool));
    CHECK(is_intact(small) && is_intact(across));
    CHECK_EQ(STATS_AT_REST(backup).allocated, 0);
    CHECK_EQ(STATS_AT_REST(pool).asleep, 0);
    if (pool != parent)
        CHECK_OK(mtpool_destroy(pool));
    CHECK_OK(mtpool_destroy(parent));
    CHECK_OK(mtpool_destroy(backup));
    return has_failed;
}

/* Each call fails in turn, alone or with all later ones of its kind, which hinders the clean-up. */
static void fail_each(enum sim_call call)
{
    size_t faults = 0;
    for (enum sequel sequel = 0; sequel < SEQUELS; sequel++)
        for (unsigned failures = 1; failures <= 1000; failures *= 1000)
            for (unsigned at = 0; survive((struct fault){call, at, failures}, sequel); at++)
                faults++;
    CHECK(faults);
}

static void the_driver_fails_at_each_call(void)
{
    static const enum sim_call calls[] = {
        SIM_ALLOC,  SIM_FREE,          SIM_MAP,          SIM_SET_ACCESS,   SIM_SYNCHRONIZE,
        SIM_LAUNCH, SIM_STREAM_CREATE, SIM_EVENT_CREATE, SIM_EVENT_RECORD, SIM_EVENT_QUERY};
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        fail_each(calls[i]);
    CHECK_EQ(sim_live_events() + sim_live_handles() + sim_address_ranges() + sim_pinned_bytes(), 0);
    /* These include entering the context and releasing a handle, so something may then leak. */
    fail_each(SIM_QUERY);
}

static void a_lost_device_is_an_error_and_no_hang(void)
{
    mtpool *pool = open_pool(NULL);
    mtpool *other = open_pool(NULL);
    fill_mixture(pool);
    fill_mixture(other);
    CHECK_OK(save(pool));
    sim_lose_devices();
    CHECK_STATUS(save(other), MTPOOL_DRIVER_ERROR);
    CHECK_STATUS(mtpool_wake(pool), MTPOOL_DRIVER_ERROR);
}

TAP_MAIN(TAP_CASE(no_room_in_the_backup), TAP_VARIANT(no_room_in_the_backup, "limit"),
         TAP_CASE(more_than_the_host_has_is_not_pinned), TAP_CASE(no_room_on_the_device),
         TAP_CASE(a_wake_that_runs_out_halfway_gives_its_memory_back),
         TAP_CASE(a_wake_takes_what_other_pools_do_not_use), TAP_CASE(no_room_under_the_limit),
         TAP_CASE(no_room_under_the_parents_limit), TAP_CASE(the_driver_fails_at_each_call),
         TAP_VARIANT(the_driver_fails_at_each_call, "private"),
         TAP_CASE(a_lost_device_is_an_error_and_no_hang))
