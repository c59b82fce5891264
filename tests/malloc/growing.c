/* realloc of huge blocks, and requests near a limit. */
#include "suite.h"

#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* NOLINTBEGIN(clang-analyzer-unix.Malloc) */

struct buffer {
    unsigned char *bytes;
    size_t size;
};

/* Each MiB starts with its number. The other pages are never touched. */
static bool resize(struct buffer *buffer, size_t size)
{
    unsigned char *bytes = realloc(buffer->bytes, size);
    if (!bytes)
        size = buffer->size;
    else
        buffer->bytes = bytes;
    for (size_t at = 0; at < size; at += MIB) {
        if (at >= buffer->size)
            buffer->bytes[at] = (unsigned char)(at / MIB + 1);
        CHECK_EQ(buffer->bytes[at], (unsigned char)(at / MIB + 1));
    }
    buffer->size = size;
    return bytes != NULL;
}

static void resize_at_random(void *context, size_t index)
{
    (void)context;
    struct buffer buffers[8] = {0};
    uint64_t random = random_seed(index);
    for (size_t step = 0; step < 600; step++) {
        struct buffer *buffer = &buffers[random_below(&random, COUNT_OF(buffers))];
        size_t size = buffer->size ? buffer->size * 3 / 2 : random_size(&random, 3 * MIB, 6 * MIB);
        CHECK(resize(buffer, size < 40 * MIB ? size : random_size(&random, KIB, 20 * MIB)));
        if (random_below(&random, 8) == 0) {
            free(buffer->bytes);
            *buffer = (struct buffer){0};
        }
    }
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        free(buffers[i].bytes);
}

static void realloc_leaves_no_mappings_behind(void)
{
    struct fresh fresh = {.options = "decay=never"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    size_t before = mapping_count();
    resize_at_random(NULL, 0);
    CHECK_LE(mapping_count(), before + 30);
    CHECK_LE(proc_field("/proc/self/status", "VmHWM:", 10) * KIB, 64 * MIB);
}

static void threads_may_remap_at_once_under_any_observer(void)
{
    static const char *const settings[] = {"", "profile=on,trace=/dev/null,soft_limit=64M"};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        struct fresh fresh = {.options = settings[i]};
        if (IN_FRESH_PROCESS(&fresh)) {
            run_threads(3, resize_at_random, NULL);
            malloc_trim(0);
            CHECK_LE(mallinfo2().arena, 2 * MIB);
            return;
        }
        CHECK_EQ(fresh.status, 0);
    }
}

/* The program's own advice splits the mapping, and the kernel then refuses to move it. */
static void a_split_mapping_can_still_grow(void)
{
    struct buffer buffer = {0};
    CHECK(resize(&buffer, 5 * MIB) && resize(&buffer, 64 * MIB));
    CHECK(!madvise(buffer.bytes + 8 * MIB, MIB, MADV_DONTDUMP));
    CHECK(resize(&buffer, 256 * MIB) && resize(&buffer, GIB));
}

static void a_hopeless_realloc_costs_no_addresses(void)
{
    struct buffer buffer = {0};
    CHECK(resize(&buffer, 5 * MIB) && resize(&buffer, 64 * MIB));
    size_t before = proc_field("/proc/self/status", "VmSize:", 10) * KIB;
    if (realloc(buffer.bytes, 1023 * GIB))
        tap_skip("this machine has that much");
    CHECK_LE(proc_field("/proc/self/status", "VmSize:", 10) * KIB, before + 8 * MIB);
}

static void check_grows_to(size_t first, size_t step, size_t least)
{
    struct buffer buffer = {0};
    CHECK(resize(&buffer, first));
    size_t moved = 0;
    for (void *before = buffer.bytes; resize(&buffer, buffer.size + step); before = buffer.bytes)
        moved += buffer.bytes == before ? 0 : buffer.size;
    CHECK_GE(buffer.size, least);
    CHECK_LE(moved, 24 * buffer.size);
    free(buffer.bytes);
}

static void one_buffer_can_have_nine_tenths_of_an_address_limit(void)
{
    for (size_t limit = 256 * MIB; limit <= GIB; limit *= 4) {
        struct fresh fresh = {.address_space = limit};
        if (IN_FRESH_PROCESS(&fresh)) {
            struct rlimit own;
            CHECK(!getrlimit(RLIMIT_AS, &own));
            for (size_t first = own.rlim_cur / 1024 * 10; first < own.rlim_cur; first *= 4)
                check_grows_to(first, MIB / 2, own.rlim_cur / 10 * 9);
            return;
        }
        CHECK_EQ(fresh.status, 0);
    }
}

static void one_buffer_can_have_nearly_all_of_the_pools_limit(void)
{
    struct fresh fresh = {.options = "limit=128M"};
    if (IN_FRESH_PROCESS(&fresh))
        check_grows_to(MIB, MIB / 2, 124 * MIB);
    else
        CHECK_EQ(fresh.status, 0);
}

static int count_call(void *calls, const mtpool_pressure *pressure)
{
    (void)pressure;
    ++*(unsigned *)calls;
    return 0;
}

static void a_realloc_that_succeeds_reports_no_failure(void)
{
    struct fresh fresh = {.options = "limit=32M"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    mtpool *pool = mtpool_get("malloc");
    unsigned calls = 0;
    mtpool_on_pressure(pool, count_call, &calls);
    void *small = malloc(20000);
    struct buffer buffer = {0};
    while (resize(&buffer, buffer.size + 64 * KIB))
        CHECK_EQ(calls, 0);
    unsigned failures = 1;
    for (size_t size = 16 * KIB; size >= 16; size /= 4, failures++)
        while (malloc(size))
            continue;
    CHECK(realloc(small, 3000));
    mtpool_stats stats;
    mtpool_get_stats(pool, &stats, sizeof stats);
    CHECK_EQ(stats.failed_allocs, failures);
    CHECK_EQ(calls, failures);
}

/* The holes are too short for slabs, so the last small blocks are cut to measure. */
static void no_block_is_smaller_than_nallocx_said(void)
{
    static const char *const settings[] = {"limit=8M", "limit=8M,padding=48", "limit=8M,check=on",
                                           "limit=8M,direct_above=2000"};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        struct fresh fresh = {.options = settings[i]};
        if (!IN_FRESH_PROCESS(&fresh)) {
            CHECK_EQ(fresh.status, 0);
            continue;
        }
        void *large[128];
        for (size_t j = 0; j < COUNT_OF(large); j++)
            CHECK(large[j] = malloc(40000));
        for (size_t j = 0; j < COUNT_OF(large); j += 2)
            free(large[j]);
        uint64_t random = random_seed(i);
        for (size_t refusals = 0; refusals < 100;) {
            size_t size = random_size(&random, 1, 40000);
            int log_of_alignment = (int)random_below(&random, 2) * (int)random_below(&random, 13);
            void *block = log_of_alignment ? mallocx(size, log_of_alignment) : malloc(size);
            refusals += !block;
            if (block)
                CHECK_GE(malloc_usable_size(block), nallocx(size, log_of_alignment));
        }
        return;
    }
}

/* NOLINTEND(clang-analyzer-unix.Malloc) */

const struct tap_case growing_cases[] = {
    TAP_CASE(realloc_leaves_no_mappings_behind),
    TAP_CASE(threads_may_remap_at_once_under_any_observer),
    TAP_CASE(a_split_mapping_can_still_grow),
    TAP_CASE(a_hopeless_realloc_costs_no_addresses),
    TAP_CASE(one_buffer_can_have_nine_tenths_of_an_address_limit),
    TAP_CASE(one_buffer_can_have_nearly_all_of_the_pools_limit),
    TAP_CASE(a_realloc_that_succeeds_reports_no_failure),
    TAP_CASE(no_block_is_smaller_than_nallocx_said),
    {0},
};
