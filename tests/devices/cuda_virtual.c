/* CUDA's virtual memory: first the back end alone, then pools on it. */
#include "backend/place.h"
#include "base/error.h"
#include "devices/places.h"

#define PAGES(count) ((count) * (size_t)SIM_PAGE)

static struct mtp_place place;
static char *range;

static void reserve_pages(size_t count)
{
    struct mtp_place_id id;
    CHECK_OK(mtp_place_resolve("cuda:1", &id));
    CHECK_OK(id.kind->open(id.device, &(struct mtp_place_wishes){.virtual_memory = true}, &place));
    CHECK_EQ(place.backend.granularity, SIM_PAGE);
    CHECK_OK(place.backend.reserve(place.context, PAGES(count), (void **)&range));
}

static mtpool_status commit(size_t first, size_t count)
{
    return place.backend.commit(place.context, range + PAGES(first), PAGES(count));
}

static mtpool_status decommit(size_t first, size_t count)
{
    return place.backend.decommit(place.context, range + PAGES(first), PAGES(count));
}

static void any_pages_can_be_decommitted(void)
{
    reserve_pages(8);
    CHECK_OK(commit(0, 3));
    CHECK_OK(commit(3, 4));
    CHECK(sim_can_reach(1, range, PAGES(7)));
    CHECK_OK(decommit(2, 2));
    CHECK_EQ(sim_device_bytes(1), PAGES(5));
    CHECK(!sim_can_reach(1, range + PAGES(3), 1));
    CHECK_OK(commit(2, 2));
    CHECK_OK(decommit(0, 7));
    CHECK_OK(place.backend.unreserve(place.context, range, PAGES(8)));
    CHECK_EQ(sim_device_bytes(1) + sim_address_ranges(), 0);
}

static void a_failed_commit_changes_nothing(void)
{
    reserve_pages(4);
    const enum sim_call calls[] = {SIM_ALLOC, SIM_MAP, SIM_SET_ACCESS};
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        for (unsigned successes = 0; successes < (calls[i] == SIM_SET_ACCESS ? 1 : 4);
             successes++) {
            sim_fail(calls[i], successes, 1, SIM_OUT_OF_MEMORY);
            CHECK_STATUS(commit(0, 4), MTPOOL_OUT_OF_MEMORY);
            CHECK_EQ(sim_device_bytes(1), 0);
        }
    CHECK_OK(commit(0, 4));
    CHECK(!sim_thread_is_disturbed());
}

static void a_failed_decommit_leaves_every_page(void)
{
    reserve_pages(4);
    CHECK_OK(commit(0, 4));
    for (unsigned successes = 0; successes < 4; successes++) {
        sim_fail(SIM_FREE, successes, 1, SIM_UNKNOWN_ERROR);
        CHECK_STATUS(decommit(0, 4), MTPOOL_DRIVER_ERROR);
        CHECK_CONTAINS(mtp_cause(), "cuMemUnmap");
        CHECK(sim_can_reach(1, range, PAGES(4)));
    }
}

static void a_decommit_that_cannot_be_undone_goes_through(void)
{
    reserve_pages(4);
    CHECK_OK(commit(0, 4));
    sim_fail(SIM_FREE, 2, 1, SIM_UNKNOWN_ERROR);
    sim_fail(SIM_ALLOC, 1, 1, SIM_OUT_OF_MEMORY);
    CHECK_OK(decommit(0, 4));
    CHECK_EQ(sim_device_bytes(1), 0);
}

static void a_hopeless_commit_takes_no_page(void)
{
    reserve_pages(1024);
    CHECK_STATUS(commit(0, 1024), MTPOOL_OUT_OF_MEMORY);
    CHECK_EQ(sim_calls(SIM_ALLOC), 0);
}

static void it_is_off_unless_asked_for(void)
{
    MUST(mtpool_alloc(MUST(mtpool_create("cuda", NULL)), MIB));
    MUST(mtpool_alloc(MUST(mtpool_create("cuda-pinned", "virtual=on")), MIB));
    CHECK_EQ(sim_address_ranges(), 0);
    MUST(mtpool_alloc(MUST(mtpool_create("cuda", "virtual=on")), MIB));
    CHECK_GE(sim_address_ranges(), 1);
}

static void a_device_without_it_falls_back(void)
{
    sim_machine()->virtual_memory = false;
    CHECK(
        sim_can_reach(0, MUST(mtpool_alloc(MUST(mtpool_create("cuda", "virtual=on")), MIB)), MIB));
}

static bool peer_reaches(const char *options)
{
    void *block = MUST(mtpool_alloc(MUST(mtpool_create("cuda:0", options)), 5 * MIB));
    CHECK(sim_can_reach(0, block, 5 * MIB));
    return sim_can_reach(1, block, 5 * MIB);
}

static void peers_reach_it_where_they_can_and_may(void)
{
    CHECK(peer_reaches("virtual=on"));
    CHECK(!peer_reaches("virtual=on,peers=off"));
    sim_machine()->peer_access = false;
    CHECK(!peer_reaches("virtual=on"));
    CHECK_EQ(sim_context_references(1), 0);
}

static void pages_wait_for_a_peers_work(void)
{
    mtpool *pool = MUST(mtpool_create("cuda:0", "virtual=on"));
    void *block = MUST(mtpool_alloc(pool, 5 * MIB));
    sim_launch(sim_stream_create(1), block, 5 * MIB);
    CHECK_OK(mtpool_free_deferred(pool, block));
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(sim_device_bytes(0), 0);
}

static void holes_cost_no_memory(void)
{
    sim_machine()->device_memory = 256 * MIB;
    mtpool *pool = MUST(mtpool_create("cuda", "virtual=on"));
    void *blocks[15];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = MUST(mtpool_alloc(pool, 16 * MIB));
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        CHECK_OK(mtpool_free(pool, blocks[i]));
    CHECK(sim_can_reach(0, MUST(mtpool_alloc(pool, 120 * MIB)), 120 * MIB));
    CHECK_EQ(STATS_AT_REST(pool).reserved, sim_device_bytes(0));
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(sim_device_bytes(0) + sim_address_ranges(), 0);
}

static void a_nic_can_register_it_where_the_device_allows(void)
{
    CHECK(sim_can_register(MUST(mtpool_alloc(MUST(mtpool_create("cuda", "virtual=on")), MIB))));
    sim_machine()->virtual_rdma = false;
    CHECK(!sim_can_register(MUST(mtpool_alloc(MUST(mtpool_create("cuda", "virtual=on")), MIB))));
}

TAP_MAIN(TAP_CASE(any_pages_can_be_decommitted), TAP_CASE(a_failed_commit_changes_nothing),
         TAP_CASE(a_failed_decommit_leaves_every_page),
         TAP_CASE(a_decommit_that_cannot_be_undone_goes_through),
         TAP_CASE(a_hopeless_commit_takes_no_page), TAP_CASE(it_is_off_unless_asked_for),
         TAP_CASE(a_device_without_it_falls_back), TAP_CASE(peers_reach_it_where_they_can_and_may),
         TAP_CASE(pages_wait_for_a_peers_work), TAP_CASE(holes_cost_no_memory),
         TAP_CASE(a_nic_can_register_it_where_the_device_allows))
