/* Pools on a driver that others use too, and that may misreport. Its addresses are made up. */
#include "support/rig.h"
#include "support/threads.h"

#include <stdatomic.h>

#define FIRST_ADDRESS ((uintptr_t)1 << 40)

static struct {
    size_t ours; /* of its 80 GiB, what other processes leave */
    _Atomic size_t used;
    _Atomic uintptr_t next;
    bool reuses_its_address;
    unsigned frees_to_refuse;
    bool refusals_free;
} driver = {.next = FIRST_ADDRESS};

static mtpool_status take(void *context, size_t size, void **base)
{
    (void)context;
    if (atomic_fetch_add(&driver.used, size) + size > driver.ours) {
        driver.used -= size;
        return MTPOOL_OUT_OF_MEMORY;
    }
    *base = (void *)atomic_fetch_add(&driver.next, driver.reuses_its_address ? 0 : size);
    return MTPOOL_OK;
}

static mtpool_status give(void *context, void *base, size_t size)
{
    (void)context, (void)base;
    bool refuses = driver.frees_to_refuse && driver.frees_to_refuse--;
    if (!refuses || driver.refusals_free)
        driver.used -= size;
    return refuses ? MTPOOL_DRIVER_ERROR : MTPOOL_OK;
}

static mtpool_status describe(void *context, size_t *available, size_t *total)
{
    (void)context;
    size_t used = driver.used;
    *available = used < driver.ours ? driver.ours - used : 0;
    *total = 80 * GIB;
    return MTPOOL_OK;
}

static mtpool_backend backend = {.struct_size = sizeof backend,
                                 .name = "shared",
                                 .alignment = 256,
                                 .alloc = take,
                                 .free = give,
                                 .memory_info = describe};
static struct rig rig;

static void open_with(size_t ours, const char *options)
{
    driver.ours = ours;
    rig.pool = MUST(mtpool_create_custom(&backend, NULL, options));
}

/* ---- Requests that fail ---- */

static void cycle_a_block(void *context, size_t index)
{
    (void)context, (void)index;
    CHECK_OK(mtpool_free(rig.pool, MUST(mtpool_alloc(rig.pool, 2 * MIB))));
}

static mtpool_status take_amid_traffic(void *context, size_t size, void **base)
{
    if (size > GIB)
        run_threads(1, cycle_a_block, NULL);
    return take(context, size, base);
}

static void traffic_does_not_prolong_a_request_that_the_device_has_no_room_for(void)
{
    backend.alloc = take_amid_traffic;
    open_with(GIB, "reserve=8M");
    CHECK_NULL(mtpool_alloc(rig.pool, 2 * GIB), MTPOOL_OUT_OF_MEMORY, "");
    CHECK_EQ(rig_step_runs(&rig, "other_pools"), 1);
    CHECK_OK(mtpool_destroy(rig.pool));
}

static mtpool_status refuse_chunk(void *context, void *base, size_t size, void **cookie)
{
    (void)context, (void)base, (void)size, (void)cookie;
    return MTPOOL_OUT_OF_MEMORY;
}

static void remove_nothing(void *context, void *base, size_t size, void *cookie)
{
    (void)context, (void)base, (void)size, (void)cookie;
}

/* Each try takes a chunk and gives it back. */
static void its_own_moves_do_not_prolong_a_request(void)
{
    open_with(80 * GIB, NULL);
    const mtpool_chunk_hooks hooks = {sizeof hooks, refuse_chunk, remove_nothing};
    CHECK_OK(mtpool_set_chunk_hooks(rig.pool, &hooks, NULL));
    CHECK(!mtpool_alloc(rig.pool, 8 * MIB));
    CHECK_EQ(rig_step_runs(&rig, "other_pools"), 1);
    CHECK_OK(mtpool_destroy(rig.pool));
}

/* ---- Frees that fail ---- */

static void a_chunk_that_stays_refused_does_not_change_the_verdict(void)
{
    open_with(80 * GIB, "limit=32M,growth=0");
    cycle_a_block(NULL, 0);
    driver.frees_to_refuse = 1000;
    CHECK_STATUS(mtpool_trim(rig.pool, 0), MTPOOL_DRIVER_ERROR);
    MUST(mtpool_alloc(rig.pool, 24 * MIB));
    CHECK_NULL(mtpool_alloc(rig.pool, 16 * MIB), MTPOOL_LIMIT_EXCEEDED, "");
    driver.frees_to_refuse = 0;
    CHECK_OK(mtpool_destroy(rig.pool));
    CHECK_EQ(driver.used, 0);
}

static void a_free_is_not_repeated_once_its_address_has_come_back(void)
{
    driver.reuses_its_address = driver.refusals_free = true;
    driver.frees_to_refuse = 1;
    open_with(80 * GIB, "growth=0");
    cycle_a_block(NULL, 0);
    CHECK_STATUS(mtpool_trim(rig.pool, 0), MTPOOL_DRIVER_ERROR);
    MUST(mtpool_alloc(rig.pool, 8 * MIB));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(driver.used, 8 * MIB);
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, 8 * MIB);
    CHECK_OK(mtpool_destroy(rig.pool));
}

/* ---- Hooks and back ends that use other pools ---- */

static mtpool_status add_with_a_block_of(void *other, void *base, size_t size, void **cookie)
{
    (void)base, (void)size, (void)cookie;
    CHECK_NULL(mtpool_alloc(other, 2 * MIB), MTPOOL_OUT_OF_MEMORY, "");
    return MTPOOL_OK;
}

static void a_hook_does_not_trim_the_pool_that_it_is_being_set_on(void)
{
    open_with(64 * MIB, NULL);
    mtpool *other = MUST(mtpool_create_custom(&backend, NULL, NULL));
    CHECK_OK(mtpool_free(rig.pool, MUST(mtpool_alloc(rig.pool, 64 * MIB))));
    const mtpool_chunk_hooks hooks = {sizeof hooks, add_with_a_block_of, remove_nothing};
    CHECK_OK(mtpool_set_chunk_hooks(rig.pool, &hooks, other));
    CHECK_OK(mtpool_destroy(rig.pool));
    CHECK_OK(mtpool_destroy(other));
}

static void a_request_that_succeeds_leaves_the_last_error(void)
{
    open_with(80 * GIB, "limit=1M");
    struct rig inner = rig_open_inside(&rig, NULL);
    CHECK_FAILS(mtpool_configure(inner.pool, "colour=red"), MTPOOL_INVALID_ARGUMENT, "colour");
    MUST(mtpool_alloc(inner.pool, 100 * KIB)); /* its first chunk is too large for the outer pool */
    CHECK_STATUS(mtpool_last_status(), MTPOOL_INVALID_ARGUMENT);
    CHECK_CONTAINS(mtpool_last_error(), "colour");
    CHECK_OK(mtpool_destroy(inner.pool));
    CHECK_OK(mtpool_destroy(rig.pool));
}

TAP_MAIN(TAP_CASE(traffic_does_not_prolong_a_request_that_the_device_has_no_room_for),
         TAP_CASE(its_own_moves_do_not_prolong_a_request),
         TAP_CASE(a_chunk_that_stays_refused_does_not_change_the_verdict),
         TAP_CASE(a_free_is_not_repeated_once_its_address_has_come_back),
         TAP_CASE(a_hook_does_not_trim_the_pool_that_it_is_being_set_on),
         TAP_CASE(a_request_that_succeeds_leaves_the_last_error))
