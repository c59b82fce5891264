/* Limits in percent of a cgroup, and the soft limit. */
#include "support/process.h"
#include "support/random.h"
#include "support/rig.h"
#include "support/text.h"
#include "support/threads.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

static size_t limit_with(const char *place, const char *options)
{
    mtpool *pool = MUST(mtpool_create(place, options));
    size_t limit = stats_of(pool).limit;
    CHECK_OK(mtpool_destroy(pool));
    return limit;
}

static void enter_made_up_cgroup(void)
{
    enter_scratch_folder();
    setenv("MTPOOL_CGROUP", ".", 1);
}

static void a_percentage_is_of_the_cgroups_limit(void)
{
    struct sysinfo machine;
    CHECK(sysinfo(&machine) == 0);
    size_t half = machine.totalram * machine.mem_unit / 2;
    enter_made_up_cgroup();
    CHECK_EQ(limit_with("host", "limit=50%"), half);
    write_file("memory.max", "max\n");
    CHECK(mkdir("memory", 0700) == 0);
    write_file("memory/memory.limit_in_bytes", "9223372036854771712\n");
    CHECK_EQ(limit_with("host", "limit=50%"), half);

    write_file("memory/memory.limit_in_bytes", "268435456\n");
    CHECK_EQ(limit_with("host", "limit=50%"), 128 * MIB);
    write_file("memory.max", "134217728\n");
    CHECK_EQ(limit_with("host", "limit=50%"), 64 * MIB);
    CHECK_EQ(limit_with("host-locked", "limit=25%"), 32 * MIB);
    CHECK_EQ(limit_with("host", "limit=50%,limit=1G"), GIB);
}

/* Makes the folders of the process's real group, with a limit in the deepest. */
static void the_lowest_limit_on_the_way_up_counts(void)
{
    char *groups = file_text("/proc/self/cgroup");
    char *line = groups ? strstr(groups, ":memory:/") : NULL;
    char *group = line ? line : groups ? strstr(groups, "0::/") : NULL;
    if (!group || strchr(group, '/')[1] == '\n' || strstr(group, "/.."))
        tap_skip("this process is in the root group");
    group = strtok(strchr(group, '/'), "\n");
    enter_made_up_cgroup();
    char path[4096];
    snprintf(path, sizeof path, "%s%s/%s", line ? "memory" : ".", group,
             line ? "memory.limit_in_bytes" : "memory.max");
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    const char *root = line ? "memory/memory.limit_in_bytes" : "memory.max";
    write_file(path, "67108864\n");
    write_file(root, "134217728\n");
    CHECK_EQ(limit_with("host", "limit=100%"), 64 * MIB);
    write_file(root, "33554432\n");
    CHECK_EQ(limit_with("host", "limit=100%"), 32 * MIB);
    free(groups);
}

/* ---- The soft limit ---- */

static void **fill_in_no_order(mtpool *pool, size_t size, size_t count)
{
    void **blocks = calloc(count, sizeof *blocks);
    uint64_t random = random_seed(size);
    for (size_t i = 0; i < count; i++) {
        size_t other = random_next(&random) % (i + 1);
        blocks[i] = blocks[other];
        blocks[other] = MUST(mtpool_alloc(pool, size));
    }
    return blocks;
}

static void it_fails_nothing_and_memory_goes_back_as_it_is_freed(void)
{
    enter_made_up_cgroup();
    write_file("memory.max", "16777216\n");
    for (size_t size = 512; size <= 2 * MIB; size *= 16) {
        mtpool *pool = MUST(mtpool_create("host", "soft_limit=25%,decay=never"));
        size_t count = 32 * MIB / size;
        void **blocks = fill_in_no_order(pool, size, count);
        for (size_t i = 0; i < count; i++) {
            CHECK_OK(mtpool_free(pool, blocks[i]));
            if (i == count / 2 && size > 32 * KIB)
                CHECK_LE(stats_of(pool).reserved, 17 * MIB);
        }
        mtpool_stats stats = STATS_AT_REST(pool);
        CHECK_LE(stats.reserved, 4 * MIB + 256 * KIB);
        CHECK_EQ(stats.failed_allocs, 0);
        free(blocks);
        CHECK_OK(mtpool_destroy(pool));
    }
}

static void its_percentage_is_of_the_limit_that_throttles(void)
{
    enter_made_up_cgroup();
    write_file("memory.max", "1073741824\n");
    write_file("memory.high", "16777216\n");
    mtpool *pool = MUST(mtpool_create("host", "soft_limit=25%,limit=50%,decay=never"));
    CHECK_EQ(stats_of(pool).limit, 512 * MIB);
    void **blocks = fill_in_no_order(pool, 2 * MIB, 16);
    for (size_t i = 0; i < 16; i++)
        CHECK_OK(mtpool_free(pool, blocks[i]));
    CHECK_LE(STATS_AT_REST(pool).reserved, 4 * MIB + 256 * KIB);
    free(blocks);
    CHECK_OK(mtpool_destroy(pool));
}

static void fill_cache(void *pool, size_t index)
{
    (void)index;
    void *blocks[16];
    for (int round = 0; round < 40; round++) {
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            blocks[i] = MUST(mtpool_alloc(pool, 256 * KIB));
        for (size_t i = 0; i < COUNT_OF(blocks); i++)
            CHECK_OK(mtpool_free(pool, blocks[i]));
    }
}

static void passing_it_empties_a_sleeping_threads_cache(void)
{
    mtpool *pool = MUST(mtpool_create("host", "soft_limit=16M,decay=never"));
    struct sleeper *sleeper = sleeper_start(fill_cache, pool);
    sleeper_await(sleeper);
    CHECK_GE(STATS_AT_REST(pool).cached, 3 * MIB);
    void *block = MUST(mtpool_alloc(pool, 20 * MIB));
    CHECK_EQ(STATS_AT_REST(pool).reserved, 20 * MIB);
    fill_cache(pool, 0);
    CHECK_LE(STATS_AT_REST(pool).reserved, 21 * MIB);

    /* Below it again, caches are as large as before. */
    CHECK_OK(mtpool_free(pool, block));
    fill_cache(pool, 0);
    CHECK_GE(STATS_AT_REST(pool).cached, 3 * MIB);
    sleeper_join(sleeper);
    CHECK_OK(mtpool_destroy(pool));
}

static void setting_it_acts_at_once(void)
{
    struct rig rig = rig_open("decay=never");
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 64 * MIB)));
    CHECK_FAILS(mtpool_configure(rig.pool, "soft_limit=101%"), MTPOOL_INVALID_ARGUMENT,
                "soft_limit");
    CHECK_GE(stats_of(rig.pool).reserved, 64 * MIB);
    CHECK_OK(mtpool_configure(rig.pool, "soft_limit=8M"));
    CHECK_LE(stats_of(rig.pool).reserved, 8 * MIB);
    CHECK_OK(mtpool_configure(rig.pool, "soft_limit=none"));
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 64 * MIB)));
    CHECK_GE(stats_of(rig.pool).reserved, 64 * MIB);
    rig_close(&rig);
}

static void on_a_device_the_next_allocation_releases_not_the_free(void)
{
    struct rig rig = rig_open("soft_limit=8M,direct_above=off,growth=0");
    void *kept = rig_alloc(&rig, SMALL);
    void *block = rig_alloc(&rig, 64 * MIB);
    uint64_t waits = stats_of(rig.pool).synchronizations;
    CHECK_OK(mtpool_free(rig.pool, block));
    CHECK_EQ(stats_of(rig.pool).synchronizations, waits);
    block = rig_alloc(&rig, 100 * KIB);
    CHECK_LE(stats_of(rig.pool).reserved, 8 * MIB);
    CHECK_OK(mtpool_free(rig.pool, block));
    CHECK_OK(mtpool_free(rig.pool, kept));
    rig_close(&rig);
}

static void churn_and_check(void *pool, size_t index)
{
    uint64_t random = random_seed(index);
    size_t *blocks[128] = {0};
    for (size_t step = 0; step < (UNDER_SANITIZER ? 3000 : 20000); step++) {
        size_t **slot = &blocks[random_next(&random) % COUNT_OF(blocks)];
        CHECK(!*slot || **slot == (size_t)slot);
        CHECK_OK(mtpool_free(pool, *slot));
        *slot = MUST(mtpool_alloc(pool, random_size(&random, 8, 128 * KIB)));
        **slot = (size_t)slot;
    }
}

static void threads_lose_no_byte_above_it(void)
{
    mtpool *pool = MUST(mtpool_create("host", "soft_limit=1M"));
    run_threads(4, churn_and_check, pool);
    CHECK_OK(mtpool_destroy(pool));
}

TAP_MAIN(TAP_CASE(a_percentage_is_of_the_cgroups_limit),
         TAP_CASE(its_percentage_is_of_the_limit_that_throttles),
         TAP_CASE(the_lowest_limit_on_the_way_up_counts),
         TAP_CASE(it_fails_nothing_and_memory_goes_back_as_it_is_freed),
         TAP_CASE(passing_it_empties_a_sleeping_threads_cache),
         ON_MEMORIES(setting_it_acts_at_once),
         ON_GPUS(on_a_device_the_next_allocation_releases_not_the_free),
         TAP_CASE(threads_lose_no_byte_above_it))
