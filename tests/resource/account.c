#include "support/random.h"
#include "support/rig.h"
#include "support/text.h"
#include "support/threads.h"

#include <mtpool/resource.h>

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void it_counts_usable_bytes(void)
{
    struct rig rig = rig_open(NULL);
    mtpool_account *account = MUST(mtpool_account_create(rig.pool, NULL));
    void *blocks[24];
    size_t sum = 0;
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        blocks[i] = MUST(mtpool_account_alloc(account, ((size_t)3 << i) / 4));
        sum += mtpool_usable_size(rig.pool, blocks[i]);
        CHECK_EQ(mtpool_account_live(account), sum);
    }
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, sum);
    CHECK_FAILS(mtpool_account_destroy(account), MTPOOL_INVALID_ARGUMENT, "free them first");
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK_OK(mtpool_account_free(account, blocks[i]));
    CHECK_EQ(mtpool_account_live(account), 0);
    CHECK_EQ(mtpool_account_peak(account), sum);
    CHECK_OK(mtpool_account_destroy(account));
    rig_close(&rig);
}

static void without_a_limit_it_refuses_nothing(void)
{
    mtpool *pool = MUST(mtpool_create("host", NULL));
    mtpool_account *account = MUST(mtpool_account_create(pool, "name=acme"));
    MUST(mtpool_account_alloc(account, 1000));
    CHECK(!mtpool_account_alloc(account, SIZE_MAX - 1));
    CHECK(!strstr(mtpool_last_error(), "acme"));
    CHECK_EQ(stats_of(pool).failed_allocs, 1);
}

static void it_fills_to_the_very_limit(void)
{
    mtpool *pool = MUST(mtpool_create("host", NULL));
    mtpool_account *account = MUST(mtpool_account_create(pool, "name=acme,limit=1M"));
    void *block = NULL;
    for (size_t i = 0; i < KIB; i++)
        block = MUST(mtpool_account_alloc(account, 1000));
    CHECK_EQ(mtpool_account_live(account), MIB);
    CHECK_NULL(mtpool_account_alloc(account, 0), MTPOOL_LIMIT_EXCEEDED, "account \"acme\"");
    CHECK_NULL(mtpool_account_alloc(account, SIZE_MAX), MTPOOL_LIMIT_EXCEEDED, "limit is 1048576");
    CHECK_OK(mtpool_account_free(account, block));
    MUST(mtpool_account_alloc(account, 16));
    /* The size fits, but its block would not. */
    CHECK_NULL(mtpool_account_alloc(account, 1000), MTPOOL_LIMIT_EXCEEDED, "refuses 1000 bytes");
    CHECK_EQ(STATS_AT_REST(pool).allocated, mtpool_account_live(account));
    CHECK_EQ(mtpool_account_peak(account), MIB);
    CHECK_OK(mtpool_destroy(pool));
}

static void rounding_for_the_cache_refuses_nothing(void)
{
    struct rig rig = rig_open(NULL);
    rig_warm(&rig, 130 * KIB);
    mtpool_account *account = MUST(mtpool_account_create(rig.pool, "limit=130K"));
    CHECK_OK(mtpool_account_free(account, MUST(mtpool_account_alloc(account, 130 * KIB))));
    CHECK_EQ(mtpool_account_peak(account), 130 * KIB);
    rig_close(&rig);
}

static void mistakes_change_nothing(void)
{
    mtpool *pool = MUST(mtpool_create("host", "limit=4M"));
    CHECK_NULL(mtpool_account_create(NULL, NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_NULL(mtpool_account_create(pool, "decay=1s"), MTPOOL_INVALID_ARGUMENT, "name and limit");
    CHECK_NULL(mtpool_account_create(pool, "limit=5%"), MTPOOL_INVALID_ARGUMENT, "percentage");
    CHECK_NULL(mtpool_account_create(pool, "limit=much"), MTPOOL_INVALID_ARGUMENT, "much");
    CHECK_NULL(mtpool_account_alloc(NULL, 1), MTPOOL_INVALID_ARGUMENT, "NULL");

    mtpool_account *account = MUST(mtpool_account_create(pool, ""));
    char *kept = MUST(mtpool_account_alloc(account, 64));
    void *freed = MUST(mtpool_account_alloc(account, 64));
    CHECK_OK(mtpool_account_free(account, freed));
    CHECK_OK(mtpool_account_free(account, NULL));
    CHECK_FAILS(mtpool_account_free(account, freed), MTPOOL_BAD_POINTER, "already freed");
    CHECK_FAILS(mtpool_account_free(account, kept + 16), MTPOOL_BAD_POINTER, "interior");
    CHECK_FAILS(mtpool_account_free(account, &pool), MTPOOL_BAD_POINTER, "foreign");
    CHECK_FAILS(mtpool_account_free(account, mtpool_alloc(pool, KIB)), MTPOOL_BAD_POINTER,
                "not a block of account");
    CHECK_NULL(mtpool_account_alloc(account, 8 * MIB), MTPOOL_LIMIT_EXCEEDED, "pool");
    CHECK_EQ(mtpool_account_live(account), 64);
    CHECK_OK(mtpool_destroy(pool));
}

static void the_limit_can_change(void)
{
    mtpool *pool = MUST(mtpool_create("host", NULL));
    mtpool_account *account = MUST(mtpool_account_create(pool, "name=acme,limit=1K"));
    void *first = MUST(mtpool_account_alloc(account, KIB));
    CHECK_OK(mtpool_account_configure(account, "name=acme,limit=2K"));
    void *second = MUST(mtpool_account_alloc(account, KIB));

    CHECK_OK(mtpool_account_configure(account, "limit=512"));
    CHECK_NULL(mtpool_account_alloc(account, 0), MTPOOL_LIMIT_EXCEEDED, "limit is 512");
    CHECK_OK(mtpool_account_free(account, first));
    CHECK_NULL(mtpool_account_alloc(account, 16), MTPOOL_LIMIT_EXCEEDED, "it has 1024");
    CHECK_OK(mtpool_account_free(account, second));
    MUST(mtpool_account_alloc(account, 512));

    CHECK_FAILS(mtpool_account_configure(NULL, ""), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_FAILS(mtpool_account_configure(account, "limit=1M,name=b"), MTPOOL_INVALID_ARGUMENT,
                "name is fixed");
    CHECK_FAILS(mtpool_account_configure(account, "limit=1M,cache=0"), MTPOOL_INVALID_ARGUMENT,
                "for pools");
    CHECK_FAILS(mtpool_account_configure(account, "limit=5%"), MTPOOL_INVALID_ARGUMENT,
                "percentage");
    CHECK_OK(mtpool_account_configure(account, NULL));
    CHECK_NULL(mtpool_account_alloc(account, 1), MTPOOL_LIMIT_EXCEEDED, "limit is 512");
    CHECK_OK(mtpool_account_configure(account, "limit=none"));
    MUST(mtpool_account_alloc(account, 8 * MIB));
    CHECK_OK(mtpool_destroy(pool));
}

static void aligned_blocks_are_charged_like_any_other(void)
{
    struct rig rig = rig_open(NULL);
    mtpool_account *account = MUST(mtpool_account_create(rig.pool, "limit=1M"));
    mtpool_request request = {.struct_size = sizeof request};
    for (request.alignment = 1; request.alignment <= 2 * MIB; request.alignment *= 2) {
        void *block = MUST(mtpool_account_alloc_with(account, 3000, &request));
        CHECK_EQ((uintptr_t)block % request.alignment, 0);
        CHECK_EQ(mtpool_account_live(account), mtpool_usable_size(rig.pool, block));
        CHECK_OK(mtpool_account_free(account, block));
    }
    CHECK_OK(mtpool_account_free(account, MUST(mtpool_account_alloc_with(account, MIB, NULL))));

    request.alignment = 24;
    CHECK_NULL(mtpool_account_alloc_with(account, 1, &request), MTPOOL_INVALID_ARGUMENT, "24");
    CHECK_NULL(mtpool_account_alloc_with(NULL, 1, NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
    /* It would fit only if it were shrunk out of its padding. */
    request = (mtpool_request){.struct_size = sizeof request, .padding = 4 * KIB};
    CHECK_NULL(mtpool_account_alloc_with(account, MIB, &request), MTPOOL_LIMIT_EXCEEDED, "account");
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, 0);
    rig_close(&rig);
}

static void has_seen_no_refusal(void *unused, size_t index)
{
    (void)unused;
    (void)index;
    CHECK(!mtpool_last_refusing_account());
}

static void a_quota_is_told_from_a_full_pool(void)
{
    mtpool *pool = MUST(mtpool_create("host", "limit=4M"));
    mtpool_account *small = MUST(mtpool_account_create(pool, "limit=1100"));
    mtpool_account *large = MUST(mtpool_account_create(pool, "limit=1G"));
    for (size_t size = 1025; size < 2 * KIB; size += 1000) { /* by its block, and by its size */
        CHECK_NULL(mtpool_account_alloc(small, size), MTPOOL_LIMIT_EXCEEDED, "account");
        MUST(mtpool_account_alloc(large, 1));
        run_threads(2, has_seen_no_refusal, NULL);
        CHECK(mtpool_last_refusing_account() == small);
        CHECK_NULL(mtpool_account_alloc(large, 8 * MIB), MTPOOL_LIMIT_EXCEEDED, "pool");
        CHECK(!mtpool_last_refusing_account());
    }
    CHECK_OK(mtpool_destroy(pool));
}

enum {
    THREADS = 4,
    BLOCK = 256,
    SEATS = 6
};

struct crowd {
    mtpool_account *account;
    atomic_size_t held;
};

static void compete(void *context, size_t index)
{
    struct crowd *crowd = context;
    uint64_t random = random_seed(index);
    void *blocks[SEATS] = {0};
    for (size_t step = 0; step < 20000 + SEATS; step++) {
        void **seat = &blocks[step < 20000 ? random_next(&random) % SEATS : step - 20000];
        if (*seat) {
            crowd->held--;
            CHECK_OK(mtpool_account_free(crowd->account, *seat));
            *seat = NULL;
        } else if (step < 20000 && (*seat = mtpool_account_alloc(crowd->account, BLOCK))) {
            CHECK_LE(++crowd->held, SEATS);
        }
    }
}

static void threads_never_pass_the_limit(void)
{
    mtpool *pool = MUST(mtpool_create("host", "decay=never"));
    struct crowd crowd = {.account = MUST(mtpool_account_create(pool, "limit=1536"))};
    run_threads(THREADS, compete, &crowd);
    CHECK_EQ(mtpool_account_live(crowd.account), 0);
    CHECK_EQ(mtpool_account_peak(crowd.account), SEATS * BLOCK);
    CHECK_EQ(STATS_AT_REST(pool).allocated, 0);
    CHECK_OK(mtpool_destroy(pool));
}

/* The first thread's size fits the limit, and its block never does. */
static void fit_or_overreach(void *account, size_t index)
{
    for (size_t step = 0; step < 20000; step++)
        if (index == 0)
            CHECK(!mtpool_account_alloc(account, 1025));
        else
            CHECK_OK(mtpool_account_free(account, MUST(mtpool_account_alloc(account, BLOCK))));
}

static void a_refusal_causes_no_other(void)
{
    mtpool *pool = MUST(mtpool_create("host", NULL));
    run_threads(THREADS, fit_or_overreach, MUST(mtpool_account_create(pool, "limit=1100")));
    CHECK_OK(mtpool_destroy(pool));
}

static void ten_thousand_are_small_and_are_used_again(void)
{
    static mtpool_account *accounts[10000];
    mtpool *pool = MUST(mtpool_create("host", NULL));
    size_t before = stats_of(pool).metadata;
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < COUNT_OF(accounts); i++)
            accounts[i] = MUST(mtpool_account_create(pool, "name=tenant,limit=1M"));
        char *metrics = report_text(pool, MTPOOL_FORMAT_PROMETHEUS);
        CHECK_CONTAINS(metrics, "account=\"tenant (10000)\"} 1048576\n");
        free(metrics);
        for (size_t i = 0; i < COUNT_OF(accounts); i++)
            CHECK_OK(mtpool_account_destroy(accounts[i]));
    }
    CHECK_LE(stats_of(pool).metadata - before, 256 * COUNT_OF(accounts));
    CHECK_OK(mtpool_destroy(pool));
}

static void reports_list_the_named_ones(void)
{
    mtpool *pool = MUST(mtpool_create("host", "name=p"));
    MUST(mtpool_account_create(pool, "limit=1K"));
    mtpool_account *account = MUST(mtpool_account_create(pool, "name=a\"b\nc,limit=4K"));
    CHECK_OK(mtpool_account_destroy(MUST(mtpool_account_create(pool, "name=gone"))));
    CHECK_OK(mtpool_account_free(account, MUST(mtpool_account_alloc(account, 2 * KIB))));
    MUST(mtpool_account_alloc(account, KIB));
    CHECK(!mtpool_account_alloc(account, MIB));
    check_report_contains(
        pool, MTPOOL_FORMAT_JSON,
        "\"accounts\": [{\"name\": \"a\\\"b\\nc\", \"live\": 1024, \"peak\": 2048, "
        "\"limit\": 4096, \"refusals\": 1}]");
    check_report_contains(
        pool, MTPOOL_FORMAT_PROMETHEUS,
        "mtpool_account_live_bytes{pool=\"p\",place=\"host\",account=\"a\\\"b\\nc\"} 1024\n");
    check_report_contains(pool, MTPOOL_FORMAT_TEXT,
                          "1.0 KiB      2.0 KiB      4.0 KiB         1  \"a\\\"b\\nc\"\n");

    const mtpool_format formats[] = {MTPOOL_FORMAT_JSON, MTPOOL_FORMAT_PROMETHEUS,
                                     MTPOOL_FORMAT_TEXT};
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        char *report = report_text(pool, formats[i]);
        CHECK(!strstr(report, "gone"));
        free(report);
    }
    CHECK_OK(mtpool_destroy(pool));
}

/* An account's name is its limit, so a report that mixed two lives of a record would show it. */
static void come_and_go_or_report(void *pool, size_t index)
{
    mtpool_account *account = MUST(mtpool_account_create(pool, NULL));
    for (size_t step = 0; index && step < 5000; step++) {
        char options[64];
        snprintf(options, sizeof options, "name=%zu,limit=%zu", step + index, step + index);
        CHECK_OK(mtpool_account_destroy(account));
        account = MUST(mtpool_account_create(pool, options));
        sched_yield();
    }
    for (size_t step = 0; !index && step < 1000; step++) {
        char *json = report_text(pool, MTPOOL_FORMAT_JSON);
        for (char *next = strstr(json, "\"accounts\""); (next = strstr(next, "\"name\": \""));) {
            size_t name = strtoull(next + strlen("\"name\": \""), &next, 10);
            CHECK_EQ(strtoull(strstr(next, "\"limit\": ") + strlen("\"limit\": "), NULL, 10), name);
        }
        free(json);
    }
}

static void reports_go_on_while_accounts_come_and_go(void)
{
    mtpool *pool = MUST(mtpool_create("host", NULL));
    run_threads(3, come_and_go_or_report, pool);
    CHECK_OK(mtpool_destroy(pool));
}

TAP_MAIN(ON_MEMORIES(it_counts_usable_bytes), TAP_CASE(without_a_limit_it_refuses_nothing),
         TAP_CASE(it_fills_to_the_very_limit), ON_MEMORIES(rounding_for_the_cache_refuses_nothing),
         TAP_CASE(mistakes_change_nothing), TAP_CASE(the_limit_can_change),
         ON_MEMORIES(aligned_blocks_are_charged_like_any_other),
         TAP_CASE(a_quota_is_told_from_a_full_pool), TAP_CASE(threads_never_pass_the_limit),
         TAP_CASE(a_refusal_causes_no_other), TAP_CASE(ten_thousand_are_small_and_are_used_again),
         TAP_CASE(reports_list_the_named_ones), TAP_CASE(reports_go_on_while_accounts_come_and_go))
