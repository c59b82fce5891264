/* Sampling, in pools of every kind. unmodified.sh has the stacks, as the readers see them. */
#include "support/process.h"
#include "support/random.h"
#include "support/rig.h"
#include "support/text.h"
#include "support/threads.h"

#include <mtpool/profile.h>

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* As pprof works it out, for the blocks of one size or, with 0, for all. Frees the profile. */
static size_t estimate_in(char *profile, size_t size)
{
    CHECK_CONTAINS(profile, "\n\nMAPPED_LIBRARIES:\n");
    double interval = strtod(strstr(profile, "@ heap_v2/") + strlen("@ heap_v2/"), NULL);
    double sum = 0;
    for (char *line = strchr(profile, '\n') + 1; *line != '\n'; line = strchr(line, '\n') + 1) {
        size_t blocks = strtoull(line, &line, 10);
        size_t bytes = strtoull(line + 1, NULL, 10);
        if (!size || bytes == blocks * size)
            sum += (double)bytes / -expm1(-(double)bytes / (double)blocks / interval);
    }
    free(profile);
    return (size_t)sum;
}

static size_t estimate(mtpool *pool, size_t size)
{
    return estimate_in(profile_text(pool), size);
}

/* Each use expects 1,000 samples or more, so that a fifth is over 6 standard deviations. */
#define CHECK_NEAR(estimate, bytes)                                                                \
    do {                                                                                           \
        size_t estimated = estimate;                                                               \
        CHECK_GE(estimated, (bytes) - (bytes) / 5);                                                \
        CHECK_LE(estimated, (bytes) + (bytes) / 5);                                                \
    } while (0)

static void **fill(mtpool *pool, size_t size, size_t bytes)
{
    void **blocks = calloc(bytes / size + 1, sizeof *blocks);
    for (size_t i = 0; i < bytes / size; i++)
        blocks[i] = MUST(mtpool_alloc(pool, size));
    return blocks;
}

static void free_all(mtpool *pool, void **blocks)
{
    for (void **block = blocks; *block; block++)
        CHECK_OK(mtpool_free(pool, *block));
    free(blocks);
}

static void every_size_is_estimated_and_freed_memory_is_not(void)
{
    static const size_t sizes[] = {512, 20000, 100000, 2 * MIB};
    struct rig rig = rig_open("profile=on,sample=16K");
    void **blocks[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        rig_warm(&rig, sizes[i]);
        blocks[i] = fill(rig.pool, sizes[i], 16 * MIB);
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        CHECK_NEAR(estimate(rig.pool, sizes[i]), 16 * MIB);
        free_all(rig.pool, blocks[i]);
        CHECK_EQ(estimate(rig.pool, sizes[i]), 0);
    }
    CHECK_EQ(estimate(rig.pool, 0), 0);
    rig_close(&rig);
}

/* A sampler with a fixed step would see only one of the two sizes. */
static void a_pattern_with_the_period_of_the_interval_is_no_bias(void)
{
    mtpool *pool = MUST(mtpool_create("host", "profile=on,sample=4K,check=off"));
    for (size_t i = 0; i < 20000; i++) {
        MUST(mtpool_alloc(pool, 256));
        CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 4 * KIB - 256))));
    }
    CHECK_NEAR(estimate(pool, 0), 20000 * 256);
    CHECK_OK(mtpool_destroy(pool));
}

static void allocate_once(void *pool, size_t index)
{
    (void)index;
    MUST(mtpool_alloc(pool, 1024));
}

static void a_threads_first_block_is_no_likelier_than_others(void)
{
    mtpool *pool = MUST(mtpool_create("host", "profile=on,sample=1T"));
    run_threads(50, allocate_once, pool);
    CHECK_EQ(estimate(pool, 0), 0);
    CHECK_OK(mtpool_destroy(pool));
}

static void both_options_change_at_run_time(void)
{
    mtpool *pool = MUST(mtpool_create("host", NULL));
    CHECK_FAILS(mtpool_write_profile(pool, NULL, NULL), MTPOOL_INVALID_ARGUMENT, "write is NULL");
    CHECK_FAILS(mtpool_configure(pool, "sample=0"), MTPOOL_INVALID_ARGUMENT, "from 1 to 1T");
    free(fill(pool, 100, MIB));
    CHECK_OK(mtpool_configure(pool, "profile=on"));
    char *profile = profile_text(pool);
    CHECK_CONTAINS(profile, "heap profile: 0: 0 [0: 0] @ heap_v2/524288\n");
    free(profile);

    CHECK_OK(mtpool_configure(pool, "sample=4K"));
    void **early = fill(pool, 1000, 32 * MIB);
    CHECK_OK(mtpool_configure(pool, "sample=32K"));
    void **late = fill(pool, 2000, 32 * MIB);
    CHECK_NEAR(estimate(pool, 1000), 32 * MIB);
    CHECK_OK(mtpool_configure(pool, "sample=10K,profile=off"));
    CHECK_NEAR(estimate(pool, 2000), 32 * MIB);
    free(fill(pool, 3000, 8 * MIB));
    free_all(pool, early);
    free_all(pool, late);
    CHECK_EQ(estimate(pool, 0), 0);
    CHECK_OK(mtpool_destroy(pool));
}

static void a_resized_block_shows_its_new_size(void)
{
    mtpool *pool = MUST(mtpool_create("host", "profile=on,sample=1K,reserve=64M"));
    void *block = MUST(mtpool_alloc(pool, MIB));
    CHECK_OK(mtpool_resize(pool, block, 32 * MIB));
    CHECK_EQ(estimate(pool, 0), 32 * MIB);
    CHECK_OK(mtpool_resize(pool, block, 2 * MIB));
    CHECK_EQ(estimate(pool, 0), 2 * MIB);
    CHECK_OK(mtpool_destroy(pool));
}

static void samples_on_streams_keep_their_order(void)
{
    struct rig rig = rig_open("profile=on,sample=1,limit=16M");
    struct queue queues[] = {queue_open(&rig), queue_open(&rig)};
    for (SMALL_AND_LARGE(size)) {
        void *blocks[] = {queue_alloc(&queues[0], size), queue_alloc(&queues[0], size),
                          queue_alloc(&queues[0], size)};
        CHECK_EQ(estimate(rig.pool, size), 3 * size);
        CHECK_OK(mtpool_record_use(queues[1].stream, blocks[0]));
        CHECK_OK(mtpool_free(rig.pool, blocks[0]));
        CHECK_OK(mtpool_free_async(queues[0].stream, blocks[1]));
        CHECK_OK(mtpool_free_deferred(rig.pool, blocks[2]));
        CHECK_FAILS(mtpool_free(rig.pool, blocks[1]), MTPOOL_BAD_POINTER, "freed");
        CHECK_EQ(estimate(rig.pool, 0), 0);
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queues[1], size)));
    }
    CHECK_OK(mtpool_trim(rig.pool, 0));
    queue_check_all_available(&queues[1], LARGE, 0);
    queue_close(&queues[0]);
    queue_close(&queues[1]);
    rig_close(&rig);
}

static void sampling_fails_no_request(void)
{
    mtpool *pool = MUST(mtpool_create("host", "limit=1M"));
    void *last = NULL;
    for (void *block; (block = mtpool_alloc(pool, 64));)
        last = block;
    CHECK_OK(mtpool_configure(pool, "profile=on,sample=1"));
    CHECK_OK(mtpool_free(pool, last));
    CHECK_EQ(MUST(mtpool_alloc(pool, 64)), last);
    CHECK_OK(mtpool_destroy(pool));
}

/* ---- The peak ---- */

static void copy_text(void *copy, const char *text, size_t length)
{
    *(char **)copy = strndup(text, length);
}

static size_t estimate_at_peak(mtpool *pool, size_t size)
{
    char *profile;
    CHECK_OK(mtpool_write_profile_with(pool, MTPOOL_PROFILE_PEAK, copy_text, &profile));
    return estimate_in(profile, size);
}

/* Every block is a sample, so the profile must equal a model's list of the blocks at its peak. */
static void the_peak_is_that_of_a_model(void)
{
    enum {
        SIZES = 8
    };
    mtpool *pool = MUST(mtpool_create("host", "profile=on,sample=1"));
    uint64_t random = random_seed(0);
    void *blocks[100] = {0};
    size_t live[SIZES] = {0};
    size_t at_peak[SIZES] = {0};
    size_t total = 0;
    size_t peak = 0;
    for (size_t step = 1; step <= 3000; step++) {
        size_t place = random_below(&random, COUNT_OF(blocks));
        size_t size = KIB << place % SIZES;
        CHECK_OK(mtpool_free(pool, blocks[place]));
        blocks[place] = blocks[place] ? NULL : MUST(mtpool_alloc(pool, size));
        live[place % SIZES] += blocks[place] ? size : -size;
        total += blocks[place] ? size : -size;
        if (step % 700 == 0)
            CHECK_OK(mtpool_reset_peaks(pool));
        if (total > peak || step % 700 == 0) {
            peak = total;
            memcpy(at_peak, live, sizeof live);
        }
        for (size_t i = 0; step % 50 == 0 && i < SIZES; i++) {
            CHECK_EQ(estimate_at_peak(pool, KIB << i), at_peak[i]);
            CHECK_EQ(estimate(pool, KIB << i), live[i]);
        }
    }
    CHECK_OK(mtpool_destroy(pool));
}

static void small_and_large_samples_weigh_rightly_in_the_peak(void)
{
    for (int small_wins = 0; small_wins < 2; small_wins++) {
        mtpool *pool = MUST(mtpool_create("host", "profile=on,sample=16K"));
        free_all(pool, fill(pool, MIB, 24 * MIB));
        free_all(pool, fill(pool, 512, (small_wins ? 32 : 16) * MIB));
        CHECK_EQ(estimate_at_peak(pool, MIB), small_wins ? 0 : 24 * MIB);
        CHECK_NEAR(estimate_at_peak(pool, 0), (small_wins ? 32 : 24) * MIB);
        CHECK_OK(mtpool_destroy(pool));
    }
}

static void old_peaks_are_not_kept(void)
{
    mtpool *pool = MUST(mtpool_create("host", "profile=on,sample=1"));
    size_t metadata = 0;
    for (size_t round = 0; round < 50; round++) {
        free_all(pool, fill(pool, KIB, (200 + round) * KIB));
        metadata = round == 5 ? stats_of(pool).metadata : metadata;
    }
    CHECK_LE(stats_of(pool).metadata, metadata + MIB); /* all of them would take 6 MiB */
    CHECK_OK(mtpool_destroy(pool));
}

static void bad_flags_and_options_are_refused(void)
{
    mtpool *pool = MUST(mtpool_create("host", "profile=on"));
    CHECK_FAILS(mtpool_write_profile_with(pool, 8, copy_text, NULL), MTPOOL_INVALID_ARGUMENT,
                "unknown flags 0x8");
    CHECK_FAILS(mtpool_write_profile_with(pool, MTPOOL_PROFILE_PROTOBUF | MTPOOL_PROFILE_JEMALLOC,
                                          copy_text, NULL),
                MTPOOL_INVALID_ARGUMENT, "two formats");
    CHECK_FAILS(mtpool_configure(pool, "profile_interval=1s"), MTPOOL_INVALID_ARGUMENT,
                "profile=FILE");
    CHECK_FAILS(mtpool_configure(pool, "profile_format=xml"), MTPOOL_INVALID_ARGUMENT, "protobuf");
    CHECK_FAILS(mtpool_configure(pool, "guard=on"), MTPOOL_INVALID_ARGUMENT, "drop-in malloc");
    CHECK_OK(mtpool_destroy(pool));
}

/* ---- Files ---- */

static size_t estimate_in_file(const char *path)
{
    char *profile = file_text(path);
    return profile ? estimate_in(profile, 0) : 0;
}

static void rewrite_in_child(void *pool)
{
    char name[32];
    snprintf(name, sizeof name, "heap.%d", getpid());
    MUST(mtpool_alloc(pool, MIB));
    CHECK_EVENTUALLY(estimate_in_file(name) == 3 * MIB);
}

static void a_file_is_rewritten_until_the_profile_is_off(void)
{
    enter_scratch_folder();
    size_t threads = process_figure("Threads");
    char name[32];
    snprintf(name, sizeof name, "heap.%d", getpid());
    mtpool *pool = MUST(mtpool_create(
        "host", "profile=heap.%p,profile=paused,profile_interval=10ms,sample=1K,decay=never"));
    MUST(mtpool_alloc(pool, 7 * MIB));
    CHECK_OK(mtpool_configure(pool, "profile=on"));
    for (size_t blocks = 1; blocks <= 2; blocks++) {
        MUST(mtpool_alloc(pool, MIB));
        CHECK_EVENTUALLY(estimate_in_file(name) == blocks * MIB);
    }
    if (UNDER_SANITIZER)
        return;
    run_in_child(rewrite_in_child, pool);
    CHECK_OK(mtpool_configure(pool, "profile=off"));
    CHECK_EVENTUALLY(process_figure("Threads") == threads);
    CHECK_OK(mtpool_destroy(pool));
}

/* The report shows that the thread has made its first round. */
static void a_restart_keeps_the_old_profile_for_an_interval(void)
{
    enter_scratch_folder();
    write_file("heap", "evidence");
    mtpool *pool = MUST(
        mtpool_create("host", "profile=heap,profile_interval=1h,report=metrics,report_interval=0"));
    for (int round = 0; round < 2; round++)
        CHECK_EVENTUALLY(unlink("metrics") == 0);
    char *text = file_text("heap");
    CHECK_CONTAINS(text, "evidence");
    free(text);
    CHECK_OK(mtpool_destroy(pool));
}

static void the_first_shortage_and_the_end_write_the_file(void)
{
    enter_scratch_folder();
    CHECK_NULL(mtpool_create("host", "profile=no/heap"), MTPOOL_INVALID_ARGUMENT, "No such file");
    CHECK_NULL(mtpool_create("host", "profile=."), MTPOOL_INVALID_ARGUMENT, "directory");
    mtpool *pool = MUST(mtpool_create("host", "profile=heap,sample=1K,limit=8M"));
    void *first = MUST(mtpool_alloc(pool, 5 * MIB));
    CHECK(!mtpool_alloc(pool, SIZE_MAX) && !file_text("heap"));
    CHECK_NULL(mtpool_alloc(pool, 5 * MIB), MTPOOL_LIMIT_EXCEEDED, "cannot allocate");
    CHECK_OK(mtpool_free(pool, first));
    MUST(mtpool_alloc(pool, MIB));
    CHECK(!mtpool_alloc(pool, 8 * MIB));
    CHECK_EQ(estimate_in(file_text("heap"), 0), 5 * MIB);
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(estimate_in(file_text("heap"), 0), MIB);
    CHECK_EQ(estimate_in(file_text("heap.oom"), 0), 5 * MIB);
}

static void leave_elsewhere(void *pipe_end)
{
    pid_t id = getpid();
    CHECK(write(*(int *)pipe_end, &id, sizeof id) == sizeof id && chdir("/") == 0);
    exit(EXIT_SUCCESS);
}

static void a_child_writes_only_a_file_of_its_own(void)
{
    enter_scratch_folder();
    mtpool *shared = MUST(mtpool_create("host", "profile=shared"));
    mtpool *pools[] = {MUST(mtpool_create("host", "profile=own.%p,sample=1K")),
                       MUST(mtpool_create("host", "profile=own.%p,sample=1K"))};
    MUST(mtpool_alloc(pools[0], MIB));
    MUST(mtpool_alloc(pools[1], 2 * MIB));
    int ends[2];
    pid_t child;
    CHECK(pipe(ends) == 0);
    run_in_child(leave_elsewhere, &ends[1]);
    CHECK(read(ends[0], &child, sizeof child) == sizeof child);
    char name[32];
    snprintf(name, sizeof name, "own.%d", child);
    CHECK(!file_text("shared"));
    CHECK_EQ(estimate_in(file_text(name), 0), 3 * MIB);
    CHECK_OK(mtpool_destroy(shared));
}

/* ---- Threads ---- */

struct trade {
    mtpool *pool;
    _Atomic(void *) slots[64];
};

static void sample_in_child(void *pool)
{
    MUST(mtpool_alloc(pool, 5 * MIB));
    CHECK_EQ(estimate(pool, 5 * MIB), 5 * MIB);
}

/* Blocks are freed by other threads, while the first thread reads, steers and forks. */
static void trade_or_observe(void *context, size_t index)
{
    struct trade *trade = context;
    uint64_t random = random_seed(index);
    for (size_t step = 0; index && step < (UNDER_SANITIZER ? 5000 : 40000); step++) {
        void *block = MUST(mtpool_alloc(trade->pool, random_size(&random, 1, 64 * KIB)));
        CHECK_OK(mtpool_free(trade->pool,
                             atomic_exchange(&trade->slots[step % COUNT_OF(trade->slots)], block)));
    }
    for (size_t step = 0; !index && step < 30; step++) {
        CHECK_OK(mtpool_configure(trade->pool, step % 3 == 1 ? "profile=off" : "profile=on"));
        CHECK_LE(estimate(trade->pool, 0), GIB);
        CHECK_LE(estimate_at_peak(trade->pool, 0), GIB);
        CHECK_OK(mtpool_reset_peaks(trade->pool));
        if (step % 3 == 0 && !UNDER_SANITIZER)
            run_in_child(sample_in_child, trade->pool);
    }
}

static void no_sample_outlives_its_block_among_threads(void)
{
    struct trade trade = {.pool = MUST(mtpool_create("host", "sample=4K"))};
    run_threads(4, trade_or_observe, &trade);
    for (size_t i = 0; i < COUNT_OF(trade.slots); i++)
        CHECK_OK(mtpool_free(trade.pool, trade.slots[i]));
    CHECK_EQ(estimate(trade.pool, 0), 0);
    CHECK_OK(mtpool_reset_peaks(trade.pool));
    CHECK_EQ(estimate_at_peak(trade.pool, 0), 0);
    CHECK_EVENTUALLY(stats_of(trade.pool).allocated == 0); /* decay blurs the figures */
    CHECK_OK(mtpool_destroy(trade.pool));
}

TAP_MAIN(ON_MEMORIES(every_size_is_estimated_and_freed_memory_is_not),
         TAP_CASE(a_pattern_with_the_period_of_the_interval_is_no_bias),
         TAP_CASE(a_threads_first_block_is_no_likelier_than_others),
         TAP_CASE(both_options_change_at_run_time), TAP_CASE(a_resized_block_shows_its_new_size),
         ON_GPUS(samples_on_streams_keep_their_order), TAP_CASE(sampling_fails_no_request),
         TAP_CASE(the_peak_is_that_of_a_model),
         TAP_CASE(small_and_large_samples_weigh_rightly_in_the_peak),
         TAP_CASE(old_peaks_are_not_kept), TAP_CASE(bad_flags_and_options_are_refused),
         TAP_CASE(a_file_is_rewritten_until_the_profile_is_off),
         TAP_CASE(a_restart_keeps_the_old_profile_for_an_interval),
         TAP_CASE(the_first_shortage_and_the_end_write_the_file),
         TAP_CASE(a_child_writes_only_a_file_of_its_own),
         TAP_CASE(no_sample_outlives_its_block_among_threads))
