/* mtpool_report() while things change or run out. report_forms.sh checks what it says. */
#include "base/os.h"
#include "report/snapshot.h"
#include "support/churn.h"
#include "support/process.h"
#include "support/random.h"
#include "support/threads.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>

struct reading {
    size_t length;
    size_t open_brackets;
    char last;
    mtpool *doomed;
};

static void read_piece(void *context, const char *text, size_t length)
{
    struct reading *reading = context;
    CHECK(length > 0 && !memchr(text, '\0', length));
    for (size_t i = 0; i < length; i++)
        reading->open_brackets += (size_t)(!!strchr("{[", text[i]) - !!strchr("}]", text[i]));
    reading->length += length;
    reading->last = text[length - 1];
    if (reading->doomed)
        CHECK_OK(mtpool_destroy(reading->doomed));
    reading->doomed = NULL;
}

static size_t read_report(mtpool *pool, mtpool_format format, mtpool *doomed)
{
    struct reading reading = {.doomed = doomed};
    CHECK_OK(mtpool_report(pool, format, read_piece, &reading));
    CHECK(reading.open_brackets == 0 && reading.last == '\n');
    return reading.length;
}

static void check_regions(mtpool *pool)
{
    struct mtp_snapshot snapshot;
    CHECK(mtp_snapshot_take(&snapshot, pool, MTP_DETAIL_MAP));
    const struct mtp_region *regions = snapshot.regions.items;
    for (size_t i = 0; i < snapshot.regions.count; i++) {
        const struct mtp_region *region = &regions[i];
        CHECK_GE(region->address, i > 0 ? region[-1].address : 0);
        CHECK_GE(region->address, region->chunk_base);
        CHECK_LE(region->address + region->size, region->chunk_base + region->chunk_size);
        CHECK_LE((size_t)region->live_blocks * region->block_size, region->size);
    }
    mtp_snapshot_destroy(&snapshot);
}

static void churn_or_report(void *context, size_t index)
{
    static atomic_bool done;
    const struct rig *rig = context;
    if (index == 0) {
        churn(rig, (struct churn_plan){.seed = 1,
                                       .threads = 3,
                                       .steps = 6000,
                                       .slots = 200,
                                       .largest = 4 * MIB,
                                       .trim_every = 500,
                                       .shaped = true});
        done = true;
    }
    do {
        read_report(rig->pool, MTPOOL_FORMAT_TEXT, NULL);
        read_report(rig->pool, MTPOOL_FORMAT_JSON, NULL);
        read_report(NULL, MTPOOL_FORMAT_PROMETHEUS, NULL);
        for (int i = 0; i < 10; i++)
            check_regions(rig->pool);
    } while (!done);
}

static void while_others_allocate(void)
{
    struct rig rig = rig_open(NULL);
    run_threads(2, churn_or_report, &rig);
    rig_close(&rig);
}

/* Enough that the writer is called long before the end. */
static mtpool *pool_with_many_blocks(void)
{
    mtpool *pool = MUST(mtpool_create("host", "name=many,decay=never"));
    for (int i = 0; i < 1000; i++)
        MUST(mtpool_alloc(pool, 100 * KIB));
    return pool;
}

static void the_writer_may_destroy_the_pool(void)
{
    for (mtpool_format format = 0; format <= MTPOOL_FORMAT_PROMETHEUS; format++) {
        mtpool *pool = pool_with_many_blocks();
        size_t length = read_report(pool, format, NULL);
        CHECK_EQ(read_report(pool, format, pool), length);
    }
}

static void only_the_map_needs_memory(void)
{
    mtpool *pool = pool_with_many_blocks();
    size_t length = read_report(pool, MTPOOL_FORMAT_TEXT, NULL);
    struct rlimit before;
    CHECK_EQ(getrlimit(RLIMIT_AS, &before), 0);
    if (UNDER_SANITIZER || setrlimit(RLIMIT_AS, &(struct rlimit){0, before.rlim_max}) != 0 ||
        mtp_os_map(1))
        tap_skip("the address space cannot be limited");

    CHECK_EQ(read_report(pool, MTPOOL_FORMAT_TEXT, NULL), length);
    read_report(pool, MTPOOL_FORMAT_PROMETHEUS, NULL);
    struct reading reading = {0};
    CHECK_FAILS(mtpool_report(pool, MTPOOL_FORMAT_JSON, read_piece, &reading), MTPOOL_OUT_OF_MEMORY,
                "no host memory");
    CHECK_EQ(reading.length, 0);
    CHECK_EQ(setrlimit(RLIMIT_AS, &before), 0);
    CHECK_OK(mtpool_destroy(pool));
}

static void records_sort_and_search_from_an_index(void)
{
    uint64_t random = random_seed(1);
    for (size_t count = 0; count < 1000; count += 1 + count / 4) {
        struct mtp_records records = {.record_size = 2 * sizeof(uint64_t)};
        mtp_records_add(&records, (uint64_t[]){UINT64_MAX, 0});
        uint64_t sum = 0;
        for (size_t i = 0; i < count; i++) {
            uint64_t key = 2 + 2 * random_below(&random, count);
            mtp_records_add(&records, (uint64_t[]){key, ~key});
            sum += key;
        }
        mtp_records_sort(&records, 1);
        uint64_t(*pairs)[2] = records.items;
        CHECK(pairs[0][0] == UINT64_MAX && !mtp_records_floor(&records, 1, 1));
        for (size_t i = 1; i <= count; i++) {
            CHECK(pairs[i][1] == ~pairs[i][0] && (i == 1 || pairs[i - 1][0] <= pairs[i][0]));
            CHECK_EQ(*(uint64_t *)mtp_records_floor(&records, 1, pairs[i][0] + i % 2), pairs[i][0]);
            sum -= pairs[i][0];
        }
        CHECK_EQ(sum, 0);
        mtp_records_destroy(&records);
    }
}

TAP_MAIN(ON_MEMORIES(while_others_allocate), ON_GPUS(while_others_allocate),
         TAP_CASE(the_writer_may_destroy_the_pool), TAP_CASE(only_the_map_needs_memory),
         TAP_CASE(records_sort_and_search_from_an_index))
