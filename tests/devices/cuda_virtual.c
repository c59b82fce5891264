/* CUDA's virtual memory: first the back end alone, then pools on it. */
#include "backend/place.h"
#include "devices/places.h"
#include "support/random.h"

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

/* ---- Pieces ---- */

#define PIECE (40 * MIB) /* of an 80 GiB device */

static mtpool *open_large_device(const char *options)
{
    sim_machine()->device_memory = 80 * GIB;
    return MUST(mtpool_create("cuda", options));
}

static void a_large_block_has_large_handles(void)
{
    MUST(mtpool_alloc(open_large_device("virtual=on"), 100 * PIECE));
    CHECK_EQ(sim_live_handles(), 100);
}

static void a_live_block_keeps_only_its_piece(void)
{
    mtpool *pool = open_large_device("virtual=on");
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 5 * PIECE))));
    void *front = MUST(mtpool_alloc(pool, 2 * PIECE + 5 * MIB));
    void *kept = MUST(mtpool_alloc(pool, 3 * MIB));
    CHECK_OK(mtpool_free(pool, front));
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(sim_device_bytes(0), PIECE);
    CHECK_EQ(STATS_AT_REST(pool).free, PIECE - 3 * MIB);
    CHECK(sim_can_reach(0, kept, 3 * MIB));
}

static void a_small_limit_has_small_pieces(void)
{
    mtpool *pool = open_large_device("virtual=on,limit=64M");
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 60 * MIB))));
    MUST(mtpool_alloc(pool, 2 * MIB));
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(sim_device_bytes(0), 2 * MIB);
}

static void random_blocks_with_failing_decommits(void)
{
    mtpool *pool = open_large_device("virtual=on");
    void *blocks[40] = {0};
    uint64_t random = random_seed(0);
    for (int round = 0; round < 3000; round++) {
        void **block = &blocks[random_below(&random, COUNT_OF(blocks))];
        size_t size = random_size(&random, 100 * KIB, 400 * MIB);
        CHECK_OK(mtpool_free(pool, *block));
        CHECK(sim_can_reach(0, *block = MUST(mtpool_alloc(pool, size)), size));
        if (round % 10 == 0) {
            sim_fail(SIM_FREE, (unsigned)random_below(&random, 8), 1, SIM_UNKNOWN_ERROR);
            mtpool_trim(pool, random_below(&random, 2) * 100 * MIB);
            sim_fail(SIM_FREE, 0, 0, SIM_OK);
            CHECK_EQ(STATS_AT_REST(pool).reserved, sim_device_bytes(0));
        }
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        CHECK_OK(mtpool_free(pool, blocks[i]));
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(sim_device_bytes(0) + sim_live_handles(), 0);
}

static void a_peer_too_many_goes_without(void)
{
    sim_machine()->devices = 3;
    sim_machine()->max_peers = 1;
    void *block = MUST(mtpool_alloc(MUST(mtpool_create("cuda:0", "virtual=on")), 5 * MIB));
    CHECK(sim_can_reach(0, block, 5 * MIB) && sim_can_reach(1, block, 5 * MIB));
    CHECK(!sim_can_reach(2, block, 1));
}

TAP_MAIN(TAP_CASE(a_failed_commit_changes_nothing), TAP_CASE(a_large_block_has_large_handles),
         TAP_CASE(a_live_block_keeps_only_its_piece), TAP_CASE(a_small_limit_has_small_pieces),
         TAP_CASE(random_blocks_with_failing_decommits), TAP_CASE(a_peer_too_many_goes_without),
         TAP_CASE(a_hopeless_commit_takes_no_page), TAP_CASE(it_is_off_unless_asked_for),
         TAP_CASE(a_device_without_it_falls_back), TAP_CASE(peers_reach_it_where_they_can_and_may),
         TAP_CASE(pages_wait_for_a_peers_work), TAP_CASE(holes_cost_no_memory),
         TAP_CASE(a_nic_can_register_it_where_the_device_allows))
