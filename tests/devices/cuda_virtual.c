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
    CHECK_OK(id.kind->open(id.device, &(struct mtp_place_options){.virtual_memory = true}, &place));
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

/* ---- Moving pieces ---- */

/* Leaves two holes of 10 pieces on a stream that is still writing to them. */
static mtpool_stream *free_two_busy_blocks(mtpool *pool, void *native)
{
    mtpool_stream *stream = MUST(mtpool_stream_attach(pool, native));
    void *blocks[4];
    sim_stream_hold(native);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        sim_launch(native, blocks[i] = MUST(mtpool_alloc_async(stream, 10 * PIECE)), 10 * PIECE);
    CHECK_OK(mtpool_free(pool, blocks[0]));
    CHECK_OK(mtpool_free(pool, blocks[2]));
    return stream;
}

static void add_size(void *sum, const mtpool_extent *extent)
{
    *(size_t *)sum += extent->size;
}

static void idle_pieces_move_before_the_pool_grows(void)
{
    mtpool *pool = open_large_device("virtual=on,max_overhead=0");
    void *native = sim_stream_create(0);
    mtpool_stream *stream = free_two_busy_blocks(pool, native);
    void *block = MUST(mtpool_alloc_async(stream, 21 * PIECE));
    sim_launch(native, block, 21 * PIECE);
    CHECK_EQ(sim_device_bytes(0), 41 * PIECE);
    CHECK_EQ(STATS_AT_REST(pool).allocated, 41 * PIECE);
    CHECK_EQ(stats_of(pool).peak_reserved, 41 * PIECE);
    CHECK_EQ(sim_calls(SIM_SYNCHRONIZE) + sim_calls(SIM_FREE), 0);
    size_t walked = 0;
    CHECK_OK(mtpool_walk(pool, add_size, &walked));
    CHECK_EQ(walked, 41 * PIECE);

    sim_release_all();
    CHECK_OK(mtpool_free(pool, block));
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(sim_device_bytes(0), 20 * PIECE);
    CHECK_EQ(STATS_AT_REST(pool).reserved, 20 * PIECE);
}

/* Each buffer outgrows the hole that the last one left, so that hole's pieces move. Their old
 * mappings stay until they can be unmapped, and must not pile up. */
static void a_trim_after_many_moves_is_short(void)
{
    mtpool *pool = open_large_device("virtual=on");
    for (size_t step = 0; step < 400; step++) {
        void *buffer = MUST(mtpool_alloc(pool, (10 + step) * PIECE));
        MUST(mtpool_alloc(pool, PIECE));
        CHECK_OK(mtpool_free(pool, buffer));
    }
    size_t before = sim_driver_nanoseconds();
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_LE(sim_driver_nanoseconds() - before, 100000000);
    CHECK_EQ(sim_address_ranges(), 1);
}

static void the_pieces_of_another_streams_busy_blocks_stay(void)
{
    mtpool *pool = open_large_device("virtual=on,max_overhead=0");
    free_two_busy_blocks(pool, sim_stream_create(0));
    void *other = sim_stream_create(0);
    sim_launch(other, MUST(mtpool_alloc_async(MUST(mtpool_stream_attach(pool, other)), 21 * PIECE)),
               21 * PIECE);
    CHECK_EQ(sim_device_bytes(0), 61 * PIECE);
}

static void moved_pieces_stay_with_their_stream_if_the_rest_is_refused(void)
{
    mtpool *pool = open_large_device("virtual=on,max_overhead=0,oom_wait=none");
    mtpool_stream *stream = free_two_busy_blocks(pool, sim_stream_create(0));
    const mtpool_request request = {
        .struct_size = sizeof request, .flags = MTPOOL_NO_WAIT, .stream = stream};
    sim_fail(SIM_ALLOC, 0, 1000, SIM_OUT_OF_MEMORY);
    CHECK(!mtpool_alloc_with(pool, 21 * PIECE, &request));
    sim_fail(SIM_ALLOC, 0, 0, SIM_OK);
    sim_launch(sim_stream_create(0), MUST(mtpool_alloc(pool, 15 * PIECE)), 15 * PIECE);
    sim_release_all();
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(sim_device_bytes(0) + sim_live_handles() + sim_address_ranges(), 0);
}

/* ---- Private pools ---- */

static void a_private_pool_commits_under_its_parents_limit(void)
{
    mtpool *parent = open_large_device("virtual=on,limit=8G");
    mtpool *pool = MUST(mtpool_create_private(parent, NULL, NULL, "virtual=on,max_overhead=0"));
    CHECK_OK(mtpool_free(parent, MUST(mtpool_alloc(parent, 7 * GIB))));
    for (size_t size = GIB; size <= 6 * GIB; size += GIB)
        CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, size))));
    CHECK_EQ(sim_device_bytes(0), 6 * GIB);
    CHECK_EQ(STATS_AT_REST(parent).allocated, 6 * GIB);
    CHECK_NULL(mtpool_alloc(pool, 9 * GIB), MTPOOL_LIMIT_EXCEEDED, "parent");
    CHECK_NULL(mtpool_alloc(parent, 3 * GIB), MTPOOL_LIMIT_EXCEEDED, "limit");
    CHECK_EQ(sim_device_bytes(0), 6 * GIB);
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(STATS_AT_REST(parent).reserved + sim_device_bytes(0), 0);
}

static void thousands_of_private_pools_leave_the_process_its_addresses(void)
{
    mtpool *parent = open_large_device("virtual=on");
    size_t addresses = 0;
    for (int i = 0; i < 2200; i++) {
        mtpool *pool = MUST(mtpool_create_private(parent, NULL, NULL, "virtual=on"));
        mtpool_block_info info;
        CHECK_OK(mtpool_query(pool, MUST(mtpool_alloc(pool, KIB)), &info, sizeof info));
        addresses += info.chunk_size;
    }
    CHECK_LE(addresses, 20480 * GIB);
}

TAP_MAIN(TAP_CASE(idle_pieces_move_before_the_pool_grows),
         TAP_CASE(a_trim_after_many_moves_is_short),
         TAP_CASE(the_pieces_of_another_streams_busy_blocks_stay),
         TAP_CASE(moved_pieces_stay_with_their_stream_if_the_rest_is_refused),
         TAP_CASE(a_private_pool_commits_under_its_parents_limit),
         TAP_CASE(thousands_of_private_pools_leave_the_process_its_addresses),
         TAP_CASE(a_failed_commit_changes_nothing), TAP_CASE(a_large_block_has_large_handles),
         TAP_CASE(a_live_block_keeps_only_its_piece), TAP_CASE(a_small_limit_has_small_pieces),
         TAP_CASE(random_blocks_with_failing_decommits), TAP_CASE(a_peer_too_many_goes_without),
         TAP_CASE(a_hopeless_commit_takes_no_page), TAP_CASE(it_is_off_unless_asked_for),
         TAP_CASE(a_device_without_it_falls_back), TAP_CASE(peers_reach_it_where_they_can_and_may),
         TAP_CASE(pages_wait_for_a_peers_work), TAP_CASE(holes_cost_no_memory),
         TAP_CASE(a_nic_can_register_it_where_the_device_allows))
