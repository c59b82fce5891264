/* Pools on every vendor's places, through the public calls. */
#include "devices/places.h"
#include "support/threads.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/sysinfo.h>

static mtpool *pool;
static mtpool_stream *stream;
static void *native;
static void *block;

static void open_pool(const char *ending, const char *options)
{
    pool = MUST(mtpool_create(place_name(ending), options));
    native = sim_stream_create(0);
    stream = MUST(mtpool_stream_attach(pool, native));
}

static void *launch_on_new_block(size_t size)
{
    void *fresh = MUST(mtpool_alloc_async(stream, size));
    sim_launch(native, fresh, size);
    return fresh;
}

static void the_bare_name_is_the_threads_device(void)
{
    mtpool *first = MUST(mtpool_get(place_name("")));
    CHECK(first == mtpool_get(place_name(":0")));
    sim_set_device(1);
    CHECK(MUST(mtpool_get(place_name(""))) == mtpool_get(place_name(":1")));
    CHECK(mtpool_get(place_name("")) != first);
    CHECK_NULL(mtpool_get(place_name(":2")), MTPOOL_UNAVAILABLE, "device 2");
    CHECK_NULL(mtpool_get(place_name("-pinned:0")), MTPOOL_INVALID_ARGUMENT, "no device number");
}

static void blocks_are_shaped_as_the_vendor_demands(void)
{
    open_pool(":0", NULL);
    size_t alignment = vendor_is("cuda") || vendor_is("hip") ? 256 : 64;
    for (size_t size = 1; size < 8 * MIB; size = size * 3 / 2 + 1) {
        block = MUST(mtpool_alloc(pool, size));
        size_t needed = vendor_is("ascend") ? (size + 31) / 32 * 32 + 32 : size;
        CHECK_EQ((uintptr_t)block % alignment, 0);
        CHECK_GE(mtpool_usable_size(pool, block), needed);
        CHECK(sim_can_reach(0, block, needed));
    }
}

static void limits_are_shares_of_the_right_memory(void)
{
    sim_machine()->device_memory = 1000 * MIB;
    open_pool(":0", "limit=90%");
    CHECK_EQ(stats_of(pool).limit, 900 * MIB);
    MUST(mtpool_alloc(pool, 899 * MIB));
    CHECK_NULL(mtpool_alloc(pool, 2 * MIB), MTPOOL_LIMIT_EXCEEDED, "limit");

    struct sysinfo machine;
    CHECK_EQ(sysinfo(&machine), 0);
    open_pool("-pinned", NULL);
    CHECK_EQ(stats_of(pool).limit, SIZE_MAX);
    open_pool("-pinned", "limit=50%");
    CHECK_EQ(stats_of(pool).limit, machine.totalram * machine.mem_unit / 2);
}

static void reuse_on_one_stream_calls_no_driver(void)
{
    open_pool(":0", NULL);
    sim_stream_hold(native);
    for (size_t size = 256; size <= 64 * MIB; size *= 8) {
        CHECK_OK(mtpool_free_async(stream, launch_on_new_block(size)));
        size_t calls = sim_calls(SIM_ANY_CALL);
        for (int round = 0; round < 100; round++)
            CHECK_OK(mtpool_free_async(stream, launch_on_new_block(size)));
        CHECK_EQ(sim_calls(SIM_ANY_CALL), calls);
    }
}

/* A stream callback may make no driver call. */
static void an_idle_free_calls_no_driver(void)
{
    open_pool(":0", "decay=1ms,background=off,direct_above=16M");
    mtpool_stream *other = MUST(mtpool_stream_attach(pool, sim_stream_create(0)));
    void *blocks[600];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = launch_on_new_block(i < 4 ? 8 * MIB << i : 32 * KIB);
        if (i % 2)
            CHECK_OK(mtpool_record_use(other, blocks[i]));
    }
    sim_release_all();
    size_t calls = sim_calls(SIM_ANY_CALL);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK_OK(mtpool_free_idle(pool, blocks[i]));
    CHECK_EQ(sim_calls(SIM_ANY_CALL), calls);
}

static void a_pinned_loop_gets_idle_blocks_and_stays_bounded(void)
{
    open_pool("-pinned", NULL);
    native = sim_stream_create(1);
    stream = MUST(mtpool_stream_attach(pool, native));
    for (int round = 0; round < 3000; round++) {
        block = MUST(mtpool_alloc_async(stream, 256 * KIB));
        CHECK(!sim_is_busy(block, 256 * KIB));
        *(char *)block = 1;
        sim_launch(native, block, 256 * KIB);
        CHECK_OK(mtpool_free_async(stream, block));
    }
    CHECK_LE(stats_of(pool).peak_reserved, 64 * MIB);
}

static void a_full_device_recovers_what_streams_have_freed(void)
{
    sim_machine()->device_memory = 256 * MIB;
    open_pool(":0", NULL);
    for (size_t size = 130 * MIB; size < 256 * MIB; size += 40 * MIB) {
        CHECK_OK(mtpool_free(pool, launch_on_new_block(size)));
        block = MUST(mtpool_alloc(pool, size + MIB));
        CHECK(!sim_is_busy(block, size + MIB));
        CHECK_OK(mtpool_free(pool, block));
    }
}

static void destroy_waits_and_returns_everything(void)
{
    for (const char *const *ending = (const char *[]){":0", "-pinned", NULL}; *ending; ending++) {
        open_pool(*ending, NULL);
        launch_on_new_block(KIB);
        CHECK_OK(mtpool_free(pool, launch_on_new_block(4 * MIB)));
        CHECK_OK(mtpool_free_deferred(pool, launch_on_new_block(4 * MIB)));
        MUST(mtpool_alloc(pool, 64 * MIB));
        CHECK_OK(mtpool_destroy(pool));
        CHECK_EQ(sim_device_bytes(0) + sim_pinned_bytes(), 0);
        CHECK_EQ(sim_live_events() + sim_library_streams(), 0);
    }
}

static void failed_records_free_nothing_early(void)
{
    open_pool(":0", "limit=64M");
    sim_fail(SIM_EVENT_RECORD, 0, ~0U, SIM_UNKNOWN_ERROR);
    sim_stream_hold(native);
    block = launch_on_new_block(48 * MIB);
    CHECK_OK(mtpool_free(pool, block));
    mtpool_request no_wait = {.struct_size = sizeof no_wait, .flags = MTPOOL_NO_WAIT};
    CHECK(!mtpool_alloc_with(pool, 48 * MIB, &no_wait));
    CHECK_NE(mtpool_last_status(), MTPOOL_OUT_OF_MEMORY);

    sim_fail(SIM_EVENT_RECORD, 0, 0, SIM_OK);
    sim_stream_release(native);
    MUST(mtpool_alloc(pool, 48 * MIB));
}

static void a_lost_device_is_neither_idle_nor_full(void)
{
    open_pool(":0", "limit=64M");
    CHECK_OK(mtpool_free(pool, launch_on_new_block(48 * MIB)));
    sim_lose_devices();
    CHECK(!mtpool_alloc(pool, 48 * MIB));
    CHECK_STATUS(mtpool_last_status(), MTPOOL_DRIVER_ERROR);
    CHECK_STATUS(mtpool_trim(pool, 0), MTPOOL_DRIVER_ERROR);
    mtpool_destroy(pool);
}

static void use_inherited_pool(void)
{
    size_t calls = sim_calls(SIM_ANY_CALL);
    CHECK_NULL(mtpool_alloc(pool, MIB), MTPOOL_UNAVAILABLE, "fork");
    CHECK_NULL(mtpool_alloc_async(stream, KIB), MTPOOL_UNAVAILABLE, "fork");
    CHECK_NULL(mtpool_create(place_name(":1"), NULL), MTPOOL_UNAVAILABLE, "fork");
    CHECK_OK(mtpool_free(pool, block));
    mtpool_destroy(pool);
    CHECK_EQ(sim_calls(SIM_ANY_CALL), calls);
}

static void a_forked_child_finds_the_pool_unavailable(void)
{
    open_pool(":0", NULL);
    block = launch_on_new_block(KIB);
    CHECK_OK(mtpool_free(pool, launch_on_new_block(KIB)));
    CHECK_EQ(exit_status_of(use_inherited_pool), 0);
    CHECK_OK(mtpool_free(pool, block));
    CHECK_OK(mtpool_destroy(pool));
}

/* Like the destructor of a static object, it runs after the driver's exit handler. */
static void clean_up_late(void)
{
    CHECK_OK(mtpool_free(pool, block));
    CHECK_NULL(mtpool_alloc(pool, 512 * MIB), MTPOOL_UNAVAILABLE, "exiting");
    mtpool_stream_detach(stream);
    mtpool_trim(pool, 0);
    mtpool_destroy(pool);
}

static void calls_after_exit_stay_out_of_the_driver(void)
{
    atexit(clean_up_late);
    open_pool(":0", NULL);
    block = launch_on_new_block(4 * MIB);
}

static atomic_size_t rounds;

static void *churn_for_ever(void *unused)
{
    for (;; rounds++) {
        mtpool_free_deferred(pool, mtpool_alloc(pool, 4 * MIB));
        mtpool_trim(pool, 0);
    }
    return unused;
}

static void outlast_the_driver(void)
{
    size_t seen = rounds;
    CHECK_EVENTUALLY(rounds > seen + 10);
}

static void exit_with_threads_in_the_driver(void)
{
    atexit(outlast_the_driver);
    open_pool(":0", "decay=1ms");
    for (int i = 0; i < 3; i++) {
        pthread_t thread;
        CHECK_EQ(pthread_create(&thread, NULL, churn_for_ever, NULL), 0);
        CHECK_EQ(pthread_detach(thread), 0);
    }
    CHECK_EVENTUALLY(rounds > 100);
}

static void a_detached_stream_may_be_destroyed(void)
{
    open_pool(":0", "limit=64M,oom_wait=fences");
    CHECK_OK(mtpool_free(pool, launch_on_new_block(48 * MIB)));
    CHECK_OK(mtpool_stream_detach(stream));
    sim_stream_destroy(native);
    CHECK(!sim_is_busy(MUST(mtpool_alloc(pool, 48 * MIB)), 48 * MIB));
    CHECK_EQ(sim_calls(SIM_SYNCHRONIZE), 0);
}

TAP_MAIN(TAP_CASE(the_bare_name_is_the_threads_device),
         TAP_CASE(blocks_are_shaped_as_the_vendor_demands),
         TAP_CASE(limits_are_shares_of_the_right_memory),
         TAP_CASE(reuse_on_one_stream_calls_no_driver), TAP_CASE(an_idle_free_calls_no_driver),
         TAP_CASE(a_pinned_loop_gets_idle_blocks_and_stays_bounded),
         TAP_CASE(a_full_device_recovers_what_streams_have_freed),
         TAP_CASE(destroy_waits_and_returns_everything),
         TAP_CASE(failed_records_free_nothing_early),
         TAP_CASE(a_lost_device_is_neither_idle_nor_full),
         TAP_CASE(a_forked_child_finds_the_pool_unavailable),
         TAP_CASE(calls_after_exit_stay_out_of_the_driver),
         TAP_CASE(exit_with_threads_in_the_driver), TAP_CASE(a_detached_stream_may_be_destroyed))
