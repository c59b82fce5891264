/* Registering chunks, as with a NIC. */
#include "support/live_set.h"
#include "support/random.h"
#include "support/rig.h"
#include "support/threads.h"

#include <stdatomic.h>

#define EXACT_CHUNKS "virtual=off,min_chunk=1M,growth=0"

static struct live_set registered = LIVE_SET_INIT;
static atomic_long adds_before_failure = -1;

static void *cookie_for(void *base)
{
    return (char *)base + 1;
}

static mtpool_status add_chunk(void *set, void *base, size_t size, void **cookie)
{
    if (adds_before_failure-- == 0)
        return MTPOOL_DRIVER_ERROR;
    live_set_add(set, base, size);
    *cookie = cookie_for(base);
    return MTPOOL_OK;
}

static void remove_chunk(void *set, void *base, size_t size, void *cookie)
{
    CHECK(cookie == cookie_for(base));
    CHECK_EQ(live_set_remove(set, base), size);
}

static const mtpool_chunk_hooks hooks = {sizeof hooks, add_chunk, remove_chunk};

static void check_cookie(mtpool *pool, const char *address)
{
    mtpool_block_info info;
    CHECK_OK(mtpool_query(pool, address, &info, sizeof info));
    CHECK(info.chunk_cookie == cookie_for(info.chunk_base));
}

static void close_registered(const struct rig *rig)
{
    CHECK_EQ(registered.count, stats_of(rig->pool).chunks);
    CHECK_EQ(registered.bytes, stats_of(rig->pool).reserved);
    rig_close(rig);
    CHECK_EQ(registered.count, 0);
}

static void old_and_new_chunks_are_registered(void)
{
    struct rig rig = rig_open(EXACT_CHUNKS ",direct_above=8M");
    char *early = rig_alloc(&rig, SMALL);
    CHECK_OK(mtpool_set_chunk_hooks(rig.pool, &hooks, &registered));
    check_cookie(rig.pool, early + 5);
    for (size_t size = 2 * MIB; size <= 16 * MIB; size *= 2) {
        char *late = rig_alloc(&rig, size);
        check_cookie(rig.pool, late + size - 1);
        CHECK_OK(mtpool_free(rig.pool, late));
    }
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(registered.count, 1);
    close_registered(&rig);
}

static void require_unregistered(void *context, enum fake_call call)
{
    (void)context;
    CHECK(call != FAKE_FREE || registered.count == 0);
}

static void a_chunk_is_removed_before_its_memory_goes(void)
{
    struct rig rig = rig_open(EXACT_CHUNKS);
    CHECK_OK(mtpool_set_chunk_hooks(rig.pool, &hooks, &registered));
    fake_device_observe(rig.device, require_unregistered, NULL);
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, LARGE)));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    rig_alloc(&rig, LARGE);
    close_registered(&rig);
}

static void held_chunks_are_registered_all_or_none(void)
{
    struct rig rig = rig_open(EXACT_CHUNKS);
    char *blocks[3];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = rig_alloc(&rig, 2 * MIB);
    adds_before_failure = 2;
    CHECK_FAILS(mtpool_set_chunk_hooks(rig.pool, &hooks, &registered), MTPOOL_DRIVER_ERROR, "hook");
    rig_alloc(&rig, 2 * MIB);
    CHECK_EQ(registered.count, 0);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        mtpool_block_info info;
        CHECK_OK(mtpool_query(rig.pool, blocks[i], &info, sizeof info));
        CHECK(!info.chunk_cookie);
    }
    CHECK_OK(mtpool_set_chunk_hooks(rig.pool, &hooks, &registered));
    close_registered(&rig);
}

static void a_failing_hook_fails_the_request_and_loses_nothing(void)
{
    struct rig rig = rig_open(EXACT_CHUNKS);
    CHECK_OK(mtpool_set_chunk_hooks(rig.pool, &hooks, &registered));
    adds_before_failure = 0;
    CHECK_NULL(mtpool_alloc(rig.pool, LARGE), MTPOOL_DRIVER_ERROR, "hook");
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 0);
    check_cookie(rig.pool, rig_alloc(&rig, LARGE));
    close_registered(&rig);
}

/* The address map counts over 4 KiB of metadata for each 16 MiB that a chunk covers. */
static void a_refused_chunk_leaves_no_metadata_in_the_address_map(void)
{
    struct rig rig = rig_open(EXACT_CHUNKS);
    CHECK_OK(mtpool_set_chunk_hooks(rig.pool, &hooks, &registered));
    rig_alloc(&rig, LARGE);
    size_t before = stats_of(rig.pool).metadata;
    adds_before_failure = 0;
    CHECK_NULL(mtpool_alloc(rig.pool, 1024 * MIB), MTPOOL_DRIVER_ERROR, "hook");
    CHECK_LE(stats_of(rig.pool).metadata, before + 128 * KIB);
    close_registered(&rig);
}

static void bad_hooks_are_refused(void)
{
    struct rig rig = rig_open(NULL);
    CHECK_FAILS(mtpool_set_chunk_hooks(rig.pool, &hooks, NULL), MTPOOL_INVALID_ARGUMENT, "virtual");
    rig_close(&rig);
    rig = rig_open(EXACT_CHUNKS);
    const mtpool_chunk_hooks bad[] = {{0, add_chunk, remove_chunk},
                                      {sizeof hooks, NULL, remove_chunk},
                                      {sizeof hooks, add_chunk, NULL}};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        CHECK_FAILS(mtpool_set_chunk_hooks(rig.pool, &bad[i], NULL), MTPOOL_INVALID_ARGUMENT, "");
    rig_close(&rig);
}

static atomic_bool hooks_are_set;

static void register_amid_traffic(void *context, size_t index)
{
    const struct rig *rig = context;
    uint64_t random = random_seed(index);
    for (int round = 0; round < 2000; round++) {
        if (index == 0 && round == 200) {
            CHECK_OK(mtpool_set_chunk_hooks(rig->pool, &hooks, &registered));
            hooks_are_set = true;
        }
        size_t size = random_size(&random, 256, 4 * MIB);
        char *block = rig_alloc(rig, size);
        if (hooks_are_set)
            check_cookie(rig->pool, block + random_below(&random, size));
        CHECK_OK(mtpool_free(rig->pool, block));
        if (round % 16 == 0)
            CHECK_OK(mtpool_trim(rig->pool, 0));
    }
}

static void cookies_are_found_while_others_allocate_and_trim(void)
{
    struct rig rig = rig_open(EXACT_CHUNKS);
    run_threads(4, register_amid_traffic, &rig);
    close_registered(&rig);
}

TAP_MAIN(ON_MEMORIES(old_and_new_chunks_are_registered),
         ON_PLAIN(a_chunk_is_removed_before_its_memory_goes),
         ON_MEMORIES(held_chunks_are_registered_all_or_none),
         ON_MEMORIES(a_failing_hook_fails_the_request_and_loses_nothing),
         ON_MEMORIES(a_refused_chunk_leaves_no_metadata_in_the_address_map),
         ON_VIRTUAL(bad_hooks_are_refused),
         ON_MEMORIES(cookies_are_found_while_others_allocate_and_trim))
