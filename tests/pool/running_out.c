/* No false out-of-memory: where a request looks before it fails, and what it says then. */
#include "support/rig.h"
#include "support/threads.h"

#include <stdatomic.h>

static void fill_caches(void *rig, size_t index)
{
    (void)index;
    for (size_t size = 2 * MIB; size >= 256; size /= 2)
        rig_warm(rig, size);
}

static void sleeping_threads_give_up_their_caches(void)
{
    struct rig rig = rig_open("limit=16M");
    struct sleeper *sleepers[4];
    for (size_t i = 0; i < COUNT_OF(sleepers); i++) {
        sleepers[i] = sleeper_start(fill_caches, &rig);
        sleeper_await(sleepers[i]);
    }
    CHECK_NE(stats_of(rig.pool).cached, 0);
    rig_alloc(&rig, 16 * MIB);
    CHECK_EQ(STATS_AT_REST(rig.pool).failed_allocs, 0);
    for (size_t i = 0; i < COUNT_OF(sleepers); i++)
        sleeper_join(sleepers[i]);
    rig_close(&rig);
}

static void unused_chunks_make_way_for_a_larger_one(void)
{
    struct rig rig = rig_open_bounded(16 * MIB, "min_chunk=2M,growth=0");
    CHECK_EQ(rig_exhaust(&rig, 2 * MIB, 0), 16 * MIB);
    CHECK_EQ(mtpool_last_status(), MTPOOL_OUT_OF_MEMORY);
    rig_alloc(&rig, 16 * MIB);
    rig_close(&rig);
}

static void scattered_pages_make_way_for_a_larger_block(void)
{
    struct rig rig = rig_open("limit=32M,cache=0");
    void *blocks[16];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = rig_alloc(&rig, GRANULE);
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        CHECK_OK(mtpool_free(rig.pool, blocks[i]));
    rig_alloc(&rig, 16 * MIB);
    rig_close(&rig);
}

static void a_cached_size_falls_back_to_the_exact_one(void)
{
    struct rig rig = rig_open("reserve=1088K,limit=1088K");
    rig_warm(&rig, 1088 * KIB);
    CHECK_EQ(stats_of(rig.pool).failed_allocs, 0);
    rig_close(&rig);
}

static void a_small_request_fits_a_hole_too_small_for_a_slab(void)
{
    struct rig rig = rig_open("reserve=4M,limit=4M");
    rig_alloc(&rig, 4 * MIB - 16 * KIB);
    rig_alloc(&rig, 8 * KIB);
    rig_close(&rig);
}

static void other_pools_of_the_place_give_way(void)
{
    struct rig rig = rig_open_bounded(16 * MIB, NULL);
    struct rig neighbour = rig;
    neighbour.pool = fake_device_pool(rig.device, NULL);
    fill_caches(&neighbour, 0);
    rig_alloc(&rig, 16 * MIB);
    CHECK_EQ(STATS_AT_REST(neighbour.pool).reserved, 0);
    CHECK_OK(mtpool_destroy(neighbour.pool));
    rig_close(&rig);
}

struct release_in_flight {
    struct rig rig;
    atomic_bool begun;
};

static void dawdle_over_releases(void *context, enum fake_call call)
{
    struct release_in_flight *release = context;
    if (call == FAKE_FREE || call == FAKE_DECOMMIT) {
        release->begun = true;
        sleep_ms(50);
    }
}

static void trim_or_allocate(void *context, size_t index)
{
    struct release_in_flight *release = context;
    if (index == 0) {
        CHECK_OK(mtpool_trim(release->rig.pool, 0));
        return;
    }
    CHECK_EVENTUALLY(release->begun);
    rig_alloc(&release->rig, 16 * MIB);
}

static void a_request_waits_for_a_release_in_flight(void)
{
    struct release_in_flight release = {.rig = rig_open("limit=16M")};
    CHECK_OK(mtpool_free(release.rig.pool, rig_alloc(&release.rig, 16 * MIB)));
    fake_device_observe(release.rig.device, dawdle_over_releases, &release);
    run_threads(2, trim_or_allocate, &release);
    rig_close(&release.rig);
}

static void the_message_explains_the_failure(void)
{
    struct rig rig = rig_open_bounded(64 * MIB, "name=weights,limit=48M");
    rig_alloc(&rig, 30 * MIB);
    CHECK_NULL(mtpool_alloc(rig.pool, 37 * MIB), MTPOOL_LIMIT_EXCEEDED, "limit");
    static const char *const facts[] = {"weights", "fake", "37", "48", "30", "largest"};
    for (size_t i = 0; i < COUNT_OF(facts); i++)
        CHECK_CONTAINS(mtpool_last_error(), facts[i]);
    CHECK_OK(mtpool_configure(rig.pool, "limit=1G"));
    CHECK_NULL(mtpool_alloc(rig.pool, 37 * MIB), MTPOOL_OUT_OF_MEMORY, "37");
    rig_close(&rig);
}

static void a_full_pool_does_not_blame_fragmentation(void)
{
    struct rig rig = rig_open("limit=16M");
    rig_alloc(&rig, 100);
    while (mtpool_alloc(rig.pool, 16 * KIB))
        continue;
    CHECK_CONTAINS(mtpool_last_error(), "is at its limit");
    rig_close(&rig);
}

/* Fills a pool with blocks of one size, frees every other, and asks for a larger one. */
static const char *failure_among_holes_of(size_t size)
{
    static void *blocks[4 * MIB / KIB];
    mtpool *pool = MUST(mtpool_create("host", "limit=4M,virtual=off,cache=0"));
    size_t count = 0;
    while (count < COUNT_OF(blocks) && (blocks[count] = mtpool_alloc(pool, size)))
        count++;
    for (size_t i = 0; i < count; i += 2)
        CHECK_OK(mtpool_free(pool, blocks[i]));
    CHECK(!mtpool_alloc(pool, MIB));
    CHECK_OK(mtpool_destroy(pool));
    return mtpool_last_error();
}

static void holes_are_told_from_partly_used_slabs(void)
{
    CHECK_CONTAINS(failure_among_holes_of(256 * KIB), "is fragmented");
    CHECK_CONTAINS(failure_among_holes_of(KIB), "partly used slabs");
}

TAP_MAIN(ON_MEMORIES(sleeping_threads_give_up_their_caches),
         ON_FAKES(unused_chunks_make_way_for_a_larger_one),
         TAP_VARIANT(scattered_pages_make_way_for_a_larger_block, "host"),
         ON_VIRTUAL(scattered_pages_make_way_for_a_larger_block),
         ON_PLAIN(a_cached_size_falls_back_to_the_exact_one),
         ON_MEMORIES(a_small_request_fits_a_hole_too_small_for_a_slab),
         ON_FAKES(other_pools_of_the_place_give_way), ON_GPUS(other_pools_of_the_place_give_way),
         ON_FAKES(a_request_waits_for_a_release_in_flight),
         ON_FAKES(the_message_explains_the_failure),
         ON_MEMORIES(a_full_pool_does_not_blame_fragmentation),
         TAP_CASE(holes_are_told_from_partly_used_slabs))
