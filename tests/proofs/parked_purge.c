/* The accounting of a slab's purged pages. One thread is stopped at each race point of a purge or
 * an unpurge in turn, while another runs a whole one on the same pages. A large block stands in for
 * the slab, so the test decides exactly which operations meet. */
#include "chunk/purged.h"
#include "pool/pool.h"
#include "rival.h"
#include "support/rig.h"

#include <limits.h>

#define SLAB (256 * KIB)

typedef void operation(void);

static struct rig rig;
static struct mtp_store *store;
static struct mtp_range slab;
static _Atomic uint64_t pages;
static _Atomic size_t announced;
static bool kernel_refuses;

static void count_backing(void *context, void *base, size_t size, int is_backed)
{
    (void)context, (void)base;
    announced += is_backed ? size : -size;
}

static bool discard(struct mtp_chunk *chunk, struct mtp_range range)
{
    (void)chunk;
    CHECK_EQ(range.start, slab.start);
    CHECK((ptrdiff_t)announced <= 0); /* the callback comes first */
    return !kernel_refuses;
}

/* An underflow shows as a huge value. A page may be counted twice while it changes hands. */
static void check_no_counter_has_underflowed(void)
{
    CHECK_LE(store->reserved, 2 * SLAB);
    CHECK_LE(store->purged, 2 * SLAB);
    CHECK_LE(store->charged, 2 * SLAB);
}

static void purge(void)
{
    mtp_store_purge(store, NULL, slab, &pages, slab, discard);
    check_no_counter_has_underflowed();
}

static void unpurge(void)
{
    CHECK(mtp_store_unpurge(store, slab, &pages));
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
        if (stopped == unpurge)
            purge();
        /* Neither operation ever waits, so the rival is given all the time that it needs. */
        was_stopped = run_beside_stopped_thread(run_stopped, run_rival, &race, UINT_MAX);
        check_totals_and_close();
    }
    CHECK_GE(race.skip, 3);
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
}

static void a_refused_purge_changes_nothing(void)
{
    open_pool();
    kernel_refuses = true;
    purge();
    kernel_refuses = false;
    CHECK_EQ(pages, 0);
    check_totals_and_close();
}

#define ON_HOST(test) TAP_VARIANT(test, "host")

TAP_MAIN(ON_HOST(an_unpurge_overtakes_a_purge), ON_HOST(a_purge_overtakes_an_unpurge),
         ON_HOST(an_unpurge_overtakes_another), ON_HOST(a_refused_purge_changes_nothing))
