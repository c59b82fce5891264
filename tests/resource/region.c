#include "support/random.h"
#include "support/rig.h"
#include "support/text.h"
#include "support/threads.h"

#include <mtpool/resource.h>

#include <stdio.h>
#include <stdlib.h>

struct extent {
    char *start;
    size_t size;
};

static int by_start(const void *left, const void *right)
{
    const char *a = ((const struct extent *)left)->start;
    const char *b = ((const struct extent *)right)->start;
    return (a > b) - (a < b);
}

/* The fake devices' memory faults if the region touches it. */
static void check_random_blocks_and_destroy(mtpool *pool, mtpool_region *region)
{
    static struct extent blocks[2000];
    uint64_t random = random_seed(0);
    for (int round = 0; round < 3; round++) {
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            size_t size = random_size(&random, 1, i % 50 ? 4 * KIB : MIB) - 1;
            size_t alignment = ((size_t)1 << random_next(&random) % (i % 40 ? 10 : 19)) / 2;
            char *start = MUST(mtpool_region_alloc(region, size, alignment));
            CHECK_EQ((uintptr_t)start % (alignment > 16 ? alignment : 16), 0);
            mtpool_block_info piece;
            CHECK_OK(mtpool_query(pool, start, &piece, sizeof piece));
            CHECK_LE(start + size, (char *)piece.base + piece.size);
            blocks[i] = (struct extent){start, size + !size};
        }
        qsort(blocks, COUNT_OF(blocks), sizeof *blocks, by_start);
        for (size_t i = 1; i < COUNT_OF(blocks); i++)
            CHECK_LE(blocks[i - 1].start + blocks[i - 1].size, blocks[i].start);
        CHECK_OK(round < 2 ? mtpool_region_reset(region) : mtpool_region_destroy(region));
        CHECK_EQ(STATS_AT_REST(pool).allocated, 0);
    }
}

static void blocks_are_aligned_apart_and_freed_together(void)
{
    struct rig rig = rig_open(NULL);
    check_random_blocks_and_destroy(rig.pool, MUST(mtpool_region_create(rig.pool)));
    mtpool_account *account = MUST(mtpool_account_create(rig.pool, "limit=32M"));
    check_random_blocks_and_destroy(rig.pool, MUST(mtpool_account_region_create(account)));
    CHECK_OK(mtpool_account_destroy(account));
    rig_close(&rig);
}

static void the_pools_alignment_and_padding_hold(void)
{
    mtpool *pool = MUST(mtpool_create("host", "alignment=256,padding=512"));
    mtpool_region *region = MUST(mtpool_region_create(pool));
    char *first = MUST(mtpool_region_alloc(region, 1, 8));
    CHECK_EQ((uintptr_t)first % 256, 0);
    CHECK_EQ(MUST(mtpool_region_alloc(region, 1, 0)), first + 1024);
    CHECK_OK(mtpool_destroy(pool));
}

static void it_uses_a_pool_up_and_recovers(void)
{
    mtpool *pool = MUST(mtpool_create("host", "limit=1M"));
    mtpool_region *region = MUST(mtpool_region_create(pool));
    size_t bytes = 0;
    for (; mtpool_region_alloc(region, KIB, 0); bytes += KIB)
        CHECK_EQ(mtpool_last_status(), MTPOOL_OK);
    CHECK_EQ(mtpool_last_status(), MTPOOL_LIMIT_EXCEEDED);
    CHECK_GE(bytes, 900 * KIB);
    CHECK_OK(mtpool_region_reset(region));
    MUST(mtpool_region_alloc(region, 512 * KIB, 0));
    CHECK_OK(mtpool_destroy(pool));
}

static void bad_requests_are_refused(void)
{
    mtpool *pool = MUST(mtpool_create("host", NULL));
    mtpool_region *region = MUST(mtpool_region_create(pool));
    MUST(mtpool_region_alloc(region, 1, 0));
    CHECK_NULL(mtpool_region_create(NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_NULL(mtpool_region_alloc(NULL, 1, 0), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_NULL(mtpool_region_alloc(region, 1, 24), MTPOOL_INVALID_ARGUMENT, "power of two");
    CHECK_NULL(mtpool_region_alloc(region, 1, (size_t)1 << 63), MTPOOL_INVALID_ARGUMENT,
               "alignment");
    CHECK_NULL(mtpool_region_alloc(region, SIZE_MAX, 16), MTPOOL_LIMIT_EXCEEDED, "max_alloc");
    CHECK_FAILS(mtpool_region_reset(NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_OK(mtpool_destroy(pool));
}

/* ---- Regions of an account ---- */

static mtpool_account *account_with_limit(mtpool *pool, size_t limit)
{
    char options[64];
    snprintf(options, sizeof options, "name=acme,limit=%zu", limit);
    return MUST(mtpool_account_create(pool, options));
}

/* A short header, and then blocks of sizes in this range until one is refused. Returns the
 * thousandths of the limit that they would have filled with that one. */
static size_t fill_account(mtpool *pool, size_t limit, size_t smallest, size_t largest)
{
    mtpool_account *account = account_with_limit(pool, limit);
    mtpool_region *region = MUST(mtpool_account_region_create(account));
    uint64_t random = random_seed(limit + smallest);
    size_t asked = 0;
    for (size_t size = 16; asked += size, mtpool_region_alloc(region, size, 0);)
        size = random_size(&random, smallest, largest) / 16 * 16;
    CHECK_EQ(mtpool_last_status(), MTPOOL_LIMIT_EXCEEDED);
    CHECK(mtpool_last_refusing_account() == account);
    CHECK_EQ(stats_of(pool).allocated, mtpool_account_live(account));
    CHECK_LE(mtpool_account_peak(account), limit);
    CHECK_OK(mtpool_region_destroy(region));
    CHECK_OK(mtpool_account_destroy(account));
    return asked * 1000 / limit;
}

static void blocks_fill_nine_tenths_of_any_limit(void)
{
    mtpool *pool = MUST(mtpool_create("host", NULL));
    for (size_t limit = 100; limit < 32 * MIB; limit = limit * 5 / 2) {
        for (size_t size = 16; size < limit; size *= 2) {
            CHECK_GE(fill_account(pool, limit, size, size), 900);
            CHECK_GE(fill_account(pool, limit, size + 16, size + 16), 900);
            CHECK_GE(fill_account(pool, limit, size, 2 * size), 900);
            CHECK_GE(fill_account(pool, limit, 16, size), 900);
        }
        CHECK_GE(fill_account(pool, limit, limit * 9 / 10, limit * 9 / 10), 900);
    }
    CHECK_OK(mtpool_destroy(pool));
}

static void a_piece_that_does_not_fit_is_no_refusal(void)
{
    mtpool *pool = MUST(mtpool_create("host", NULL));
    mtpool_account *account = account_with_limit(pool, MIB);
    mtpool_region *region = MUST(mtpool_account_region_create(account));
    for (size_t bytes = 0; bytes < MIB; bytes += 64)
        MUST(mtpool_region_alloc(region, 64, 0));
    CHECK_EQ(mtpool_last_status(), MTPOOL_OK);
    CHECK_NULL(mtpool_region_alloc(region, 64, 0), MTPOOL_LIMIT_EXCEEDED, "account \"acme\"");
    CHECK_NULL(mtpool_region_alloc(region, SIZE_MAX, 64), MTPOOL_LIMIT_EXCEEDED, "account");
    char *report = report_text(pool, MTPOOL_FORMAT_JSON);
    CHECK_CONTAINS(report, "\"refusals\": 2}");
    free(report);
    CHECK_OK(mtpool_account_configure(account, "limit=2M"));
    MUST(mtpool_region_alloc(region, 64, 0));
    CHECK_OK(mtpool_destroy(pool));
}

static void a_full_pool_is_not_the_accounts_fault(void)
{
    mtpool *pool = MUST(mtpool_create("host", "limit=1M"));
    mtpool_account *account = account_with_limit(pool, 2 * MIB);
    mtpool_region *region = MUST(mtpool_account_region_create(account));
    CHECK(!mtpool_region_alloc(region, 3 * MIB, 0));
    while (mtpool_region_alloc(region, KIB, 0))
        CHECK(mtpool_last_refusing_account() == account);
    CHECK(!mtpool_last_refusing_account());
    CHECK_EQ(STATS_AT_REST(pool).allocated, mtpool_account_live(account));
    CHECK_OK(mtpool_destroy(pool));
}

static void only_an_empty_region_outlives_its_account(void)
{
    mtpool *pool = MUST(mtpool_create("host", NULL));
    CHECK_NULL(mtpool_account_region_create(NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
    mtpool_account *account = account_with_limit(pool, MIB);
    mtpool_region *region = MUST(mtpool_account_region_create(account));
    MUST(mtpool_region_alloc(region, 1, 0));
    CHECK_FAILS(mtpool_account_destroy(account), MTPOOL_INVALID_ARGUMENT, "regions");
    CHECK_OK(mtpool_region_reset(region));
    CHECK_OK(mtpool_account_destroy(account));

    mtpool_account *successor = account_with_limit(pool, MIB);
    CHECK_NULL(mtpool_region_alloc(region, 1, 0), MTPOOL_INVALID_ARGUMENT, "has been destroyed");
    CHECK_EQ(mtpool_account_peak(successor), 0);
    CHECK_OK(mtpool_region_destroy(region));
    CHECK_OK(mtpool_destroy(pool));
}

/* The first thread also keeps moving the limit. */
static void serve_requests(void *account, size_t index)
{
    mtpool_region *region = MUST(mtpool_account_region_create(account));
    uint64_t random = random_seed(index);
    for (size_t request = 0; request < 500; request++) {
        while (mtpool_region_alloc(region, random_size(&random, 1, 8 * KIB), 0))
            CHECK_LE(mtpool_account_live(account), 128 * KIB);
        CHECK(mtpool_last_refusing_account() == account);
        if (index == 0)
            CHECK_OK(mtpool_account_configure(account, request % 2 ? "limit=128K" : "limit=16K"));
        CHECK_OK(mtpool_region_reset(region));
    }
    CHECK_OK(mtpool_region_destroy(region));
}

static void the_regions_of_threads_share_one_limit(void)
{
    mtpool *pool = MUST(mtpool_create("host", NULL));
    mtpool_account *account = account_with_limit(pool, 128 * KIB);
    run_threads(4, serve_requests, account);
    CHECK_LE(mtpool_account_peak(account), 128 * KIB);
    CHECK_OK(mtpool_account_destroy(account));
    CHECK_EQ(STATS_AT_REST(pool).allocated, 0);
    CHECK_OK(mtpool_destroy(pool));
}

TAP_MAIN(ON_MEMORIES(blocks_are_aligned_apart_and_freed_together),
         TAP_CASE(the_pools_alignment_and_padding_hold), TAP_CASE(it_uses_a_pool_up_and_recovers),
         TAP_CASE(bad_requests_are_refused), TAP_CASE(blocks_fill_nine_tenths_of_any_limit),
         TAP_CASE(a_piece_that_does_not_fit_is_no_refusal),
         TAP_CASE(a_full_pool_is_not_the_accounts_fault),
         TAP_CASE(only_an_empty_region_outlives_its_account),
         TAP_CASE(the_regions_of_threads_share_one_limit))
