/* The accounting of a slab's purged pages. One thread is stopped at each race point of a purge or
 * an unpurge in turn, while another runs a whole one on overlapping pages. A large block stands in
 * for the slab, so the test decides exactly which operations meet. */
#include "api/private.h"
#include "chunk/in_flight.h"
#include "pool/pool.h"
#include "rival.h"
#include "slab/purge.h"
#include "support/rig.h"

#include <limits.h>
#include <unistd.h>

#define SLAB (256 * KIB)

typedef void operation(void);

static struct rig rig;
static struct mtp_store *store;
static struct mtp_range slab;
static _Atomic uint64_t pages;
static _Atomic size_t announced;
static bool kernel_refuses;
static __thread struct mtp_range announced_as_gone;

static void count_backing(void *context, void *base, size_t size, int is_backed)
{
    (void)context;
    if (!is_backed)
        announced_as_gone = (struct mtp_range){(uintptr_t)base, (uintptr_t)base + size};
    announced += is_backed ? size : -size;
}

static bool discard(struct mtp_chunk *chunk, struct mtp_range range)
{
    (void)chunk;
    CHECK_EQ(range.start, announced_as_gone.start);
    CHECK_EQ(range.end, announced_as_gone.end);
    return !kernel_refuses;
}

/* An underflow shows as a huge value. A page may be counted twice while it changes hands. */
static void check_no_counter_has_underflowed(void)
{
    CHECK_LE(store->reserved, 2 * SLAB);
    CHECK_LE(store->purged, 2 * SLAB);
    CHECK_LE(store->charged, 2 * SLAB);
}

static size_t purge_part(size_t start, size_t end)
{
    const struct mtp_range part = {slab.start + start, slab.start + end};
    return mtp_store_purge(store, NULL, slab, &pages, part, discard);
}

static void purge(void)
{
    purge_part(0, SLAB);
    check_no_counter_has_underflowed();
}

static void unpurge(void)
{
    CHECK(mtp_store_unpurge(store, slab, &pages));
    check_no_counter_has_underflowed();
}

static void unpurge_and_purge_a_part(void)
{
    unpurge();
    purge_part(SLAB / 2, SLAB);
    check_no_counter_has_underflowed();
}

static void open_pool(void)
{
    rig = rig_open("cache=0,decay=never,virtual=off,growth=0,min_chunk=256K");
    store = &rig.pool->store;
    announced = 0;
    CHECK_OK(mtpool_on_backing(rig.pool, count_backing, NULL));
    slab.start = (uintptr_t)rig_alloc(&rig, SLAB);
    slab.end = slab.start + SLAB;
    CHECK_EQ(store->reserved, SLAB);
}

static void check_totals_and_close(void)
{
    size_t purged = mtp_page_set_bytes(mtp_page_set_of(slab, pages));
    CHECK_EQ(store->purged, purged);
    CHECK_EQ(store->reserved, SLAB - purged);
    CHECK_EQ(store->charged, SLAB - purged);
    CHECK_EQ(announced, SLAB - purged);
    unpurge();
    rig_close(&rig);
}

struct race {
    operation *stopped;
    operation *rival;
    uint64_t skip;
};

static void run_stopped(void *context, size_t index)
{
    (void)index;
    struct race *race = context;
    race_points_stop_self_after(race->skip);
    race->stopped();
    race_points_stop_self_after(UINT64_MAX);
}

static void run_rival(void *context, size_t index)
{
    (void)index;
    ((struct race *)context)->rival();
}

static void race_at_every_point(operation *stopped, operation *rival)
{
    race_points_stop_yielding();
    struct race race = {stopped, rival, 0};
    for (bool was_stopped = true; was_stopped; race.skip++) {
        open_pool();
        CHECK_EQ(purge_part(SLAB / 4, SLAB / 4 * 3), SLAB / 2);
        /* The rival needs no timeout, because it never waits for the stopped thread. */
        was_stopped = run_beside_stopped_thread(run_stopped, run_rival, &race, UINT_MAX);
        check_totals_and_close();
    }
    CHECK_GE(race.skip, 5);
}

static void an_unpurge_overtakes_a_purge(void)
{
    race_at_every_point(purge, unpurge);
}

static void a_purge_overtakes_an_unpurge(void)
{
    race_at_every_point(unpurge, purge);
}

static void an_unpurge_overtakes_another(void)
{
    race_at_every_point(unpurge, unpurge);
    race_at_every_point(unpurge, unpurge_and_purge_a_part);
}

static void a_refused_purge_changes_nothing(void)
{
    open_pool();
    kernel_refuses = true;
    CHECK_EQ(purge_part(0, SLAB), 0);
    kernel_refuses = false;
    CHECK_EQ(pages, 0);
    check_totals_and_close();
}

/* ---- The flat table, through which the drop-in free() skips its check of purged pages ---- */

static char *blocks[8];
static uintptr_t purged_page;

static void check_live_blocks_as_free_does(void)
{
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK(!blocks[i] || !mtpool_private_is_freed(rig.pool, blocks[i], false));
}

/* Discards only the first run. The other calls stand for frees in the middle of the purge. */
static bool discard_once(struct mtp_chunk *chunk, struct mtp_range range)
{
    (void)chunk;
    check_live_blocks_as_free_does();
    if (purged_page)
        return false;
    purged_page = range.start;
    return true;
}

static unsigned flat_class_of_purged_page(void)
{
    size_t index;
    CHECK(mtp_map_flat_table_has(&store->map, purged_page, &index));
    return store->map.flat_table[index];
}

static void a_free_during_a_purge_keeps_the_slow_path(void)
{
    if (getpagesize() != 4 * KIB)
        tap_skip("with larger pages, each would have a live block");
    rig = rig_open("cache=0,decay=never,huge_pages=off");
    store = &rig.pool->store;
    mtp_map_create_flat_table(&store->map, &rig.pool->meta);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = rig_alloc(&rig, 4 * KIB);
    struct mtp_block block;
    CHECK(mtp_block_find(&store->map, (uintptr_t)blocks[0], &block));
    size_t index;
    if (!mtp_map_flat_table_has(&store->map, block.address, &index))
        tap_skip("the kernel has placed the pool outside the flat table");
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        if ((uintptr_t)blocks[i] % (8 * KIB)) {
            CHECK_OK(mtpool_free(rig.pool, blocks[i]));
            blocks[i] = NULL;
        }
    }
    CHECK_OK(mtpool_trim(rig.pool, SIZE_MAX));

    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(store, &in_flight);
    CHECK_GE(mtp_slab_purge(&rig.pool->domain.slabs, block.span, false, discard_once), 4 * KIB);
    mtp_in_flight_end(&in_flight);
    CHECK_EQ(flat_class_of_purged_page(), MTP_NO_CLASS);

    while (mtp_slab_free_blocks(block.slab))
        rig_alloc(&rig, 4 * KIB);
    check_live_blocks_as_free_does();
    CHECK_EQ(flat_class_of_purged_page(), block.size_class);
    rig_close(&rig);
}

#define ON_HOST(test) TAP_VARIANT(test, "host")

TAP_MAIN(ON_HOST(an_unpurge_overtakes_a_purge), ON_HOST(a_purge_overtakes_an_unpurge),
         ON_HOST(an_unpurge_overtakes_another), ON_HOST(a_refused_purge_changes_nothing),
         ON_HOST(a_free_during_a_purge_keeps_the_slow_path))
