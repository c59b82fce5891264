/* What Compute Sanitizer is told of a CUDA pool, with the simulated driver and a stand-in tool. */
#include "memcheck/nvtx_tool.h"
#include "sim/sim.h"
#include "support/random.h"
#include "support/rig.h"
#include "support/threads.h"

#include <dlfcn.h>
#include <stdlib.h>

static mtpool *create_under_the_tool(const char *place, const char *options)
{
    Dl_info tool;
    CHECK(dladdr(MUST(dlsym(RTLD_DEFAULT, "InitializeInjectionNvtx2")), &tool));
    setenv("NVTX_INJECTION64_PATH", tool.dli_fname, true);
    return MUST(mtpool_create(place, options));
}

static void check_extent(const char *block, size_t size)
{
    CHECK(!nvtx_tool_would_report(block) && !nvtx_tool_would_report(block + size - 1));
    CHECK(nvtx_tool_would_report(block + size));
}

static void overruns_and_uses_after_free_show(void)
{
    mtpool *pool = create_under_the_tool("cuda", tap_variant());
    mtpool_stream *stream = MUST(mtpool_stream_attach(pool, sim_stream_create(0)));
    /* The later rounds would be cache hits. */
    for (size_t size = 1; size <= 64 * MIB; size *= 4) {
        for (int round = 0; round < 8; round++) {
            char *plain = MUST(mtpool_alloc(pool, size));
            char *on_stream = MUST(mtpool_alloc_async(stream, size));
            check_extent(plain, size);
            check_extent(on_stream, size);
            CHECK_OK(round % 2 ? mtpool_free(pool, plain) : mtpool_free_deferred(pool, plain));
            CHECK_OK(mtpool_free_async(stream, on_stream));
            CHECK(nvtx_tool_would_report(plain) && nvtx_tool_would_report(on_stream));
        }
    }
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(nvtx_tool_heaps(), 0);
    MUST(mtpool_alloc(pool, 0));
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(nvtx_tool_heaps() + nvtx_tool_regions(), 0);
}

static void a_block_that_changes_size_is_followed(void)
{
    mtpool *pool = create_under_the_tool("cuda", "reserve=64M");
    char *block = MUST(mtpool_alloc(pool, 4 * MIB));
    CHECK_OK(mtpool_resize(pool, block, 8 * MIB));
    check_extent(block, 8 * MIB);
    CHECK_OK(mtpool_resize(pool, block, 2 * MIB + 1));
    check_extent(block, 2 * MIB + 1);
    check_extent(block, mtpool_usable_size(pool, block));
    CHECK_OK(mtpool_destroy(pool));
}

/* A graph goes on using the blocks that were freed while it was captured. */
static void a_private_pools_memory_stays_usable(void)
{
    mtpool *parent = create_under_the_tool("cuda", NULL);
    mtpool *pool = MUST(mtpool_create_private(parent, NULL, NULL, NULL));
    void *block = MUST(mtpool_alloc(pool, MIB));
    CHECK_OK(mtpool_free(pool, block));
    CHECK(!nvtx_tool_would_report(block));
    CHECK_OK(mtpool_destroy(pool));
    CHECK(nvtx_tool_would_report(block));
    CHECK_OK(mtpool_destroy(parent));
}

static void a_captures_memory_stays_usable(void)
{
    mtpool *pool = create_under_the_tool("cuda", NULL);
    mtpool_stream *stream = MUST(mtpool_stream_attach(pool, sim_stream_create(0)));
    mtpool_graph_pool *graph_pool = MUST(mtpool_graph_pool_create(pool));
    CHECK_OK(mtpool_capture_begin(stream, graph_pool));
    void *blocks[] = {MUST(mtpool_alloc_async(stream, KIB)), MUST(mtpool_alloc_async(stream, KIB))};
    CHECK_OK(mtpool_free_async(stream, blocks[0]));
    CHECK_OK(mtpool_capture_end(stream));
    CHECK_GE(mtpool_usable_size(pool, blocks[1]), KIB);
    CHECK_OK(mtpool_free(pool, blocks[1]));
    CHECK(!nvtx_tool_would_report(blocks[0]) && !nvtx_tool_would_report(blocks[1]));
    CHECK_OK(mtpool_graph_pool_destroy(graph_pool));
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(nvtx_tool_regions(), 0);
}

static void replace_blocks(void *pool, size_t index)
{
    void *blocks[16] = {0};
    uint64_t random = random_seed(index);
    for (size_t step = 1; step <= 3000; step++) {
        void **block = &blocks[random_below(&random, COUNT_OF(blocks))];
        CHECK_OK(mtpool_free(pool, *block));
        *block = MUST(mtpool_alloc(pool, random_size(&random, 1, 8 * MIB)));
        if (step % 100 == 0)
            CHECK_OK(mtpool_trim(pool, 0));
    }
}

/* The tool aborts if a block or a chunk is declared before the last one there has been withdrawn.
 */
static void threads_keep_to_the_tools_rules(void)
{
    mtpool *pool = create_under_the_tool("cuda", tap_variant());
    run_threads(4, replace_blocks, pool);
    CHECK_EQ(nvtx_tool_regions(), 4 * 16);
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(nvtx_tool_heaps(), 0);
}

static void check_unwatched(mtpool *pool)
{
    CHECK_EQ(mtpool_usable_size(pool, MUST(mtpool_alloc(pool, 4 * KIB))), 4 * KIB);
    CHECK_EQ(nvtx_tool_heaps(), 0);
}

static void host_memory_is_not_declared(void)
{
    check_unwatched(create_under_the_tool("host", NULL));
    check_unwatched(create_under_the_tool("cuda-pinned", NULL));
}

static void without_a_tool_nothing_changes(void)
{
    unsetenv("NVTX_INJECTION64_PATH");
    check_unwatched(MUST(mtpool_create("cuda", NULL)));
}

TAP_MAIN(TAP_VARIANT(overruns_and_uses_after_free_show, "virtual=off"),
         TAP_VARIANT(overruns_and_uses_after_free_show, "virtual=on"),
         TAP_CASE(a_block_that_changes_size_is_followed),
         TAP_CASE(a_private_pools_memory_stays_usable), TAP_CASE(a_captures_memory_stays_usable),
         TAP_VARIANT(threads_keep_to_the_tools_rules, "virtual=off"),
         TAP_VARIANT(threads_keep_to_the_tools_rules, "virtual=on"),
         TAP_CASE(host_memory_is_not_declared), TAP_CASE(without_a_tool_nothing_changes))
