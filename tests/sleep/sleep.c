/* Sleep and wake, and what else a program may do with a pool in between. */
#include "sleep/contents.h"
#include "support/process.h"
#include "support/text.h"
#include "support/threads.h"

#include <unistd.h>

#define CHECK_REFUSED(call) CHECK_NULL(call, MTPOOL_UNAVAILABLE, "is asleep")

/* ---- Contents ---- */

static void blocks_keep_their_addresses_and_contents(void)
{
    mtpool *pool = open_pool(*tap_variant() ? tap_variant() : NULL);
    struct mixture mixture = fill_mixture(pool);
    for (int round = 0; round < 2; round++) {
        CHECK_OK(save(pool));
        CHECK_EQ(sim_device_bytes(0), 0);
        CHECK_OK(mtpool_wake(pool));
        CHECK(mixture_is_intact(&mixture));
        CHECK_EQ(stats_of(backup_pool()).allocated, 0);
        mixture.blocks[2] = fill(mixture.blocks[2].base, mixture.blocks[2].size);
    }
    CHECK_EQ(STATS_AT_REST(pool).reserved, sim_device_bytes(0));
    CHECK(is_intact(filled_block(pool, 3 * MIB)));
    CHECK(!sim_thread_is_disturbed());
}

static void discarding_copies_nothing(void)
{
    mtpool *pool = open_pool(NULL);
    struct block block = filled_block(pool, 3 * PIECE);
    size_t launches = sim_calls(SIM_LAUNCH);
    CHECK_OK(discard(pool));
    CHECK_EQ(sim_device_bytes(0), 0);
    CHECK_OK(mtpool_wake(pool));
    CHECK_EQ(sim_calls(SIM_LAUNCH), launches);
    CHECK_EQ(sim_pinned_bytes(), 0);
    CHECK(is_intact(fill(block.base, block.size)));
}

static void only_pages_with_live_blocks_are_saved(void)
{
    /* On a device this large a piece has 20 pages, so all the live blocks below share one. */
    sim_machine()->device_memory = 80 * GIB;
    mtpool *pool = open_pool(NULL);
    char *whole = MUST(mtpool_alloc(pool, 40 * MIB));
    CHECK_OK(mtpool_free(pool, whole));
    struct block first = filled_block(pool, 3 * MIB);
    void *gap = MUST(mtpool_alloc(pool, 20 * MIB));
    struct block second = filled_block(pool, 2 * MIB);
    CHECK(first.base == whole && second.base == whole + 23 * MIB);
    CHECK_OK(mtpool_free(pool, gap));
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 100)))); /* it stays in the cache */
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 200 * MIB))));

    CHECK_OK(save(pool));
    CHECK_EQ(stats_of(backup_pool()).allocated, 4 * SIM_PAGE);
    CHECK_OK(mtpool_wake(pool));
    CHECK_EQ(sim_device_bytes(0), 40 * MIB);
    CHECK(is_intact(first) && is_intact(second));
}

static void queued_work_finishes_before_the_copy(void)
{
    mtpool *pool = open_pool(NULL);
    struct block source = filled_block(pool, 3 * MIB);
    struct block target = source;
    target.base = MUST(mtpool_alloc(pool, source.size));
    queue_copy(sim_stream_create(0), target.base, source.base, source.size);
    CHECK(sim_is_busy(target.base, target.size));
    CHECK_OK(save(pool));
    CHECK_OK(mtpool_wake(pool));
    CHECK(!sim_is_busy(target.base, target.size));
    CHECK(is_intact(target));
}

static void pageable_memory_will_do_as_a_backup(void)
{
    mtpool *pool = open_pool(NULL);
    struct mixture mixture = fill_mixture(pool);
    CHECK_OK(mtpool_sleep(pool, MTPOOL_SLEEP_SAVE, mtpool_get("host")));
    CHECK_OK(mtpool_wake(pool));
    CHECK(mixture_is_intact(&mixture));
}

static void repeating_a_sleep_or_a_wake_changes_nothing(void)
{
    mtpool *pool = open_pool(NULL);
    CHECK_OK(save(pool)); /* while it is empty */
    CHECK_REFUSED(mtpool_alloc(pool, 1));
    CHECK_OK(mtpool_wake(pool));
    struct block block = filled_block(pool, 3 * MIB);
    CHECK_OK(mtpool_wake(pool));
    CHECK_OK(save(pool));
    CHECK_OK(save(pool));
    CHECK_OK(discard(pool));
    CHECK_OK(mtpool_wake(pool));
    CHECK(is_intact(block));
    block = fill(block.base, block.size);
    CHECK_OK(mtpool_wake(pool));
    CHECK(is_intact(block));
}

/* ---- While it sleeps ---- */

static void try_every_way_to_allocate(mtpool *pool, mtpool_stream *stream)
{
    static const size_t sizes[] = {0, 1000, 48 * KIB, 3 * MIB};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        CHECK_REFUSED(mtpool_alloc(pool, sizes[i]));
        CHECK_REFUSED(mtpool_alloc_async(stream, sizes[i]));
        CHECK_REFUSED(mtpool_alloc_with(
            pool, sizes[i], &(mtpool_request){sizeof(mtpool_request), .flags = MTPOOL_NO_GROW}));
    }
}

struct user {
    mtpool *pool;
    mtpool_stream *stream;
    _Atomic int step;
};

static void fill_caches_and_try_later(void *context, size_t index)
{
    struct user *user = context;
    if (index == 0) {
        CHECK_EVENTUALLY(user->step == 1);
        CHECK_OK(save(user->pool));
        user->step = 2;
        return;
    }
    void *kept[64];
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        kept[i] = MUST(mtpool_alloc(user->pool, 1000));
        CHECK_OK(mtpool_free(user->pool, MUST(mtpool_alloc(user->pool, 1000))));
        CHECK_OK(mtpool_free(user->pool, MUST(mtpool_alloc(user->pool, 48 * KIB))));
        CHECK_OK(mtpool_free_async(user->stream, MUST(mtpool_alloc_async(user->stream, 1000))));
    }
    user->step = 1;
    CHECK_EVENTUALLY(user->step == 2);
    /* These frees must not refill a cache, or it would serve the requests that follow them. */
    for (size_t i = 0; i < COUNT_OF(kept); i++) {
        try_every_way_to_allocate(user->pool, user->stream);
        CHECK_OK(i % 2 ? mtpool_free(user->pool, kept[i])
                       : mtpool_free_async(user->stream, kept[i]));
    }
}

static void allocating_is_refused_even_where_a_cache_could_serve(void)
{
    struct user user = {.pool = open_pool(*tap_variant() ? tap_variant() : NULL)};
    user.stream = MUST(mtpool_stream_attach(user.pool, sim_stream_create(0)));
    run_threads(2, fill_caches_and_try_later, &user);
    CHECK_EQ(sim_device_bytes(0), 0);
    CHECK_EQ(stats_of(user.pool).failed_allocs, 64 * 12);
    CHECK_OK(mtpool_wake(user.pool));
    CHECK_EQ(sim_device_bytes(0), 0); /* all of it was freed */
}

static void a_block_can_shrink_but_not_grow(void)
{
    mtpool *pool = open_pool(NULL);
    struct block block = filled_block(pool, 3 * PIECE - MIB);
    CHECK_OK(save(pool));
    CHECK_FAILS(mtpool_resize(pool, block.base, 3 * PIECE), MTPOOL_UNAVAILABLE, "asleep");
    CHECK_FAILS(mtpool_resize(pool, block.base, 9 * PIECE), MTPOOL_UNAVAILABLE, "asleep");
    block.size = PIECE;
    CHECK_OK(mtpool_resize(pool, block.base, block.size));
    CHECK_OK(mtpool_wake(pool));
    CHECK_EQ(sim_device_bytes(0), PIECE);
    CHECK(is_intact(block));
}

static void what_is_freed_meanwhile_does_not_come_back(void)
{
    mtpool *pool = open_pool(*tap_variant() ? tap_variant() : NULL);
    struct block blocks[3];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = filled_block(pool, 2 * PIECE);
    CHECK_OK(save(pool));
    CHECK_OK(mtpool_free(pool, blocks[0].base));
    CHECK_OK(mtpool_trim(pool, 0));
    CHECK_EQ(STATS_AT_REST(pool).asleep, 4 * PIECE);
    CHECK_OK(mtpool_free_deferred(pool, blocks[2].base));
    CHECK_OK(mtpool_wake(pool));
    CHECK_EQ(sim_device_bytes(0), 2 * PIECE);
    CHECK_EQ(STATS_AT_REST(pool).asleep, 0);
    CHECK(is_intact(blocks[1]));
    CHECK(is_intact(filled_block(pool, 2 * PIECE)));
}

static void decay_goes_on(void)
{
    mtpool *pool = open_pool("decay=10ms,background=on");
    struct block kept = filled_block(pool, PIECE);
    void *freed = MUST(mtpool_alloc(pool, 2 * PIECE));
    CHECK_OK(save(pool));
    CHECK_OK(mtpool_free(pool, freed));
    CHECK_EVENTUALLY(stats_of(pool).asleep == PIECE);
    CHECK_OK(mtpool_wake(pool));
    CHECK(is_intact(kept));
}

static void statistics_and_reports_show_the_sleeping_bytes(void)
{
    mtpool *pool = open_pool("name=model");
    char *block = MUST(mtpool_alloc(pool, 7 * MIB));
    CHECK_OK(discard(pool));
    mtpool_stats stats = STATS_AT_REST(pool);
    CHECK_EQ(stats.reserved, 0);
    CHECK_EQ(stats.asleep, 8 * MIB);
    CHECK_EQ(stats.allocated, 7 * MIB);
    check_report_contains(pool, MTPOOL_FORMAT_TEXT,
                          "  asleep          8.0 MiB\n    allocated     7.0 MiB   88%");
    check_report_contains(pool, MTPOOL_FORMAT_JSON, "\"asleep\": 8388608");
    check_report_contains(pool, MTPOOL_FORMAT_PROMETHEUS,
                          "asleep_bytes{pool=\"model\",place=\"cuda:0\"} 8388608");
    CHECK(mtpool_owner(block) == pool);
}

struct announced {
    size_t backed;
    size_t unbacked;
};

static void count_announced_bytes(void *context, void *base, size_t size, int is_backed)
{
    (void)base;
    struct announced *announced = context;
    *(is_backed ? &announced->backed : &announced->unbacked) += size;
}

static void the_backing_callback_hears_of_each_page_once(void)
{
    mtpool *pool = open_pool(NULL);
    struct announced announced = {0};
    CHECK_OK(mtpool_on_backing(pool, count_announced_bytes, &announced));
    struct mixture mixture = fill_mixture(pool);
    size_t before_sleep = sim_device_bytes(0);
    CHECK_OK(save(pool));
    CHECK_EQ(announced.backed, before_sleep);
    CHECK_EQ(announced.unbacked, before_sleep);
    CHECK_OK(mtpool_free(pool, mixture.blocks[5].base));
    CHECK_OK(mtpool_wake(pool));
    CHECK_EQ(announced.backed, before_sleep + sim_device_bytes(0));
    CHECK_EQ(announced.unbacked, before_sleep);
}

static void destroying_leaves_nothing_behind(void)
{
    mtpool *pool = open_pool(NULL);
    mtpool *backup = MUST(mtpool_create("cuda-pinned", NULL));
    fill_mixture(pool);
    CHECK_OK(mtpool_sleep(pool, MTPOOL_SLEEP_SAVE, backup));
    CHECK_FAILS(mtpool_destroy(backup), MTPOOL_INVALID_ARGUMENT, "backup");
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(stats_of(backup).allocated, 0);
    CHECK_OK(mtpool_destroy(backup));
    CHECK_EQ(sim_address_ranges() + sim_live_handles() + sim_live_events() + sim_pinned_bytes(), 0);
}

static void use_in_child(void *pool)
{
    CHECK_FAILS(mtpool_wake(pool), MTPOOL_UNAVAILABLE, "fork");
    CHECK_FAILS(discard(pool), MTPOOL_UNAVAILABLE, "fork");
    CHECK_OK(mtpool_destroy(pool));
    /* The last error is still that of discard(), so no call inside the destroy has failed. */
    CHECK_CONTAINS(mtpool_last_error(), "mtpool_sleep");
}

static void a_child_leaves_the_saved_contents_alone(void)
{
    mtpool *pool = open_pool(NULL);
    struct mixture mixture = fill_mixture(pool);
    CHECK_OK(save(pool));
    run_in_child(use_in_child, pool);
    CHECK_OK(mtpool_wake(pool));
    CHECK(mixture_is_intact(&mixture));
}

/* ---- Private pools ---- */

static void private_pools_sleep_and_wake_independently(void)
{
    mtpool *parent = open_pool(NULL);
    mtpool *weights = open_private_pool(parent);
    mtpool *cache = open_private_pool(parent);
    struct block own = filled_block(parent, PIECE);
    struct mixture mixture = fill_mixture(weights);
    char *table = MUST(mtpool_alloc(cache, 25 * PIECE));

    CHECK_OK(save(weights));
    CHECK_OK(discard(cache));
    CHECK_EQ(sim_device_bytes(0), PIECE);
    CHECK_EQ(STATS_AT_REST(parent).reserved, PIECE);
    CHECK_LE(stats_of(backup_pool()).allocated, STATS_AT_REST(weights).asleep);
    CHECK_REFUSED(mtpool_alloc(weights, 1));
    CHECK(is_intact(own));
    MUST(mtpool_alloc(parent, 1));

    CHECK_OK(mtpool_wake(weights));
    CHECK_OK(save(parent));
    CHECK(mixture_is_intact(&mixture));
    MUST(mtpool_alloc(weights, 9 * PIECE));
    CHECK_OK(mtpool_wake(cache));
    CHECK(sim_can_reach(0, table, 25 * PIECE));
    CHECK_OK(mtpool_wake(parent));
    CHECK(is_intact(own));
    CHECK_EQ(STATS_AT_REST(parent).reserved, sim_device_bytes(0));
}

static void a_private_pool_of_plain_chunks_sleeps_with_its_parent(void)
{
    mtpool *parent = open_pool(NULL);
    mtpool *pool = MUST(mtpool_create_private(parent, NULL, NULL, NULL));
    struct mixture mixture = fill_mixture(pool);
    CHECK_FAILS(save(pool), MTPOOL_INVALID_ARGUMENT, "virtual=on");
    CHECK_OK(save(parent));
    CHECK_EQ(sim_device_bytes(0), 0);
    CHECK_NULL(mtpool_alloc(pool, 1), MTPOOL_UNAVAILABLE, "its parent is asleep");
    CHECK_OK(mtpool_wake(parent));
    CHECK(mixture_is_intact(&mixture));
}

/* ---- Graphs ---- */

/* The graph copies `input` to `output`, by way of a block that it has freed. */
static void a_graph_replays_after_waking(void)
{
    sim_machine()->graphs_survive_unmapping = true;
    mtpool *parent = open_pool(NULL);
    bool is_private = *tap_variant();
    mtpool *pool = is_private ? open_private_pool(parent) : parent;
    void *native = sim_stream_create(0);
    mtpool_stream *stream = MUST(mtpool_stream_attach(pool, native));
    struct block input = filled_block(pool, 2 * PIECE);
    struct block output = filled_block(pool, input.size);

    CHECK_OK(is_private ? mtpool_capture_gate_close(parent)
                        : mtpool_capture_begin(stream, MUST(mtpool_graph_pool_create(pool))));
    sim_capture_begin(native);
    void *temporary = MUST(mtpool_alloc_async(stream, input.size));
    queue_copy(native, temporary, input.base, input.size);
    queue_copy(native, output.base, temporary, input.size);
    CHECK_OK(mtpool_free_async(stream, temporary));
    CHECK_FAILS(save(pool), MTPOOL_NOT_READY, "capture");
    struct sim_graph *graph = sim_capture_end(native);
    CHECK_OK(is_private ? mtpool_capture_gate_open(parent) : mtpool_capture_end(stream));

    CHECK_OK(save(pool));
    CHECK_EQ(sim_device_bytes(0), 0);
    /* A graph pool's chunks are live blocks of its parent, so the temporary is saved too. */
    CHECK_EQ(stats_of(backup_pool()).allocated, (is_private ? 2 : 3) * input.size);
    CHECK_OK(mtpool_wake(pool));
    sim_graph_launch(graph, native);
    sim_stream_release(native);
    output.seed = input.seed;
    CHECK(is_intact(output));

    CHECK_OK(mtpool_sleep(pool, MTPOOL_SLEEP_SAVE_ALL, backup_pool()));
    CHECK_OK(mtpool_wake(pool));
    CHECK(is_intact((struct block){temporary, input.size, input.seed}));
}

static void an_undeclared_capture_is_not_ruined(void)
{
    mtpool *pool = open_pool(NULL);
    mtpool *other = open_private_pool(pool);
    void *native = sim_stream_create(0);
    MUST(mtpool_stream_attach(pool, native));
    struct block block = filled_block(other, PIECE);
    CHECK_OK(save(other));
    sim_capture_begin(native);
    CHECK_FAILS(save(pool), MTPOOL_NOT_READY, "capture");
    CHECK_FAILS(mtpool_wake(other), MTPOOL_NOT_READY, "capture");
    sim_graph_destroy(sim_capture_end(native));
    MUST(mtpool_alloc(pool, 1));
    CHECK_OK(mtpool_wake(other));
    CHECK(is_intact(block));
}

/* ---- Mappings ---- */

static void sleep_releases_pieces_that_are_mapped_at_two_addresses(void)
{
    mtpool *pool = open_pool(NULL);
    void *hole = MUST(mtpool_alloc(pool, 4 * PIECE));
    struct block pin = filled_block(pool, PIECE);
    CHECK_OK(mtpool_free(pool, hole));
    struct block moved = filled_block(pool, 5 * PIECE);
    CHECK_EQ(sim_device_bytes(0), 6 * PIECE);
    CHECK(sim_can_reach(0, hole, 4 * PIECE));

    CHECK_OK(save(pool));
    CHECK_EQ(sim_live_handles(), 0);
    CHECK_OK(mtpool_wake(pool));
    CHECK_EQ(sim_device_bytes(0), 6 * PIECE);
    CHECK(is_intact(pin) && is_intact(moved));
}

static void peers_and_network_cards_can_reach_it_again(void)
{
    mtpool *pool = open_pool(NULL);
    char *block = MUST(mtpool_alloc(pool, 3 * PIECE));
    sim_launch(sim_stream_create(1), block, 3 * PIECE);
    CHECK_OK(save(pool));
    CHECK_OK(mtpool_wake(pool));
    CHECK(sim_can_reach(1, block, 3 * PIECE));
    CHECK(sim_can_register(block));
}

static void an_exported_block_stays_shared(void)
{
    mtpool *pool = open_pool(NULL);
    struct block shared = filled_block(pool, PIECE);
    struct block other = filled_block(pool, 2 * PIECE);
    mtpool_piece piece;
    size_t count = 1;
    size_t offset;
    CHECK_OK(mtpool_export(pool, shared.base, shared.size, &piece, &count, &offset));
    char *imported = MUST(mtpool_import(open_pool(NULL), &piece, 1));
    close(piece.descriptor);

    CHECK_OK(save(pool));
    CHECK_EQ(STATS_AT_REST(pool).reserved, PIECE);
    CHECK_FAILS(mtpool_export(pool, other.base, 1, NULL, &count, &offset), MTPOOL_UNAVAILABLE,
                "asleep");
    CHECK_OK(mtpool_export(pool, shared.base, 1, NULL, &count, &offset));
    shared.seed = fill(imported, PIECE).seed;
    CHECK_OK(mtpool_wake(pool));
    CHECK(is_intact(shared) && is_intact(other));
    shared.seed = fill(imported, PIECE).seed;
    CHECK(is_intact(shared));

    /* The next block at that address has not been exported. */
    CHECK_OK(mtpool_free(pool, shared.base));
    CHECK(mtpool_alloc(pool, PIECE) == shared.base);
    CHECK_OK(save(pool));
    CHECK_EQ(STATS_AT_REST(pool).reserved, 0);
}

/* ---- Bad arguments ---- */

static void bad_arguments(void)
{
    mtpool *pool = open_pool(NULL);
    CHECK_FAILS(discard(NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_FAILS(mtpool_wake(NULL), MTPOOL_INVALID_ARGUMENT, "NULL");
    CHECK_FAILS(mtpool_sleep(pool, (mtpool_sleep_mode)3, NULL), MTPOOL_INVALID_ARGUMENT, "mode 3");
    CHECK_FAILS(mtpool_sleep(pool, MTPOOL_SLEEP_SAVE, NULL), MTPOOL_INVALID_ARGUMENT, "backup");
    CHECK_FAILS(mtpool_sleep(pool, MTPOOL_SLEEP_SAVE, pool), MTPOOL_INVALID_ARGUMENT, "backup");
    CHECK_FAILS(discard(mtpool_get("cuda:0")), MTPOOL_INVALID_ARGUMENT, "virtual=on");
    CHECK_FAILS(discard(mtpool_get("host")), MTPOOL_INVALID_ARGUMENT, "device");
    mtpool *odd = open_pool("reserve=3M");
    CHECK_FAILS(discard(odd), MTPOOL_INVALID_ARGUMENT, "reserve");
    MUST(mtpool_alloc(odd, 1));
    MUST(mtpool_alloc(pool, 1));
}

TAP_MAIN(
    TAP_CASE(blocks_keep_their_addresses_and_contents),
    TAP_VARIANT(blocks_keep_their_addresses_and_contents, "direct_above=1M"),
    TAP_VARIANT(blocks_keep_their_addresses_and_contents, "reserve=32M"),
    TAP_VARIANT(blocks_keep_their_addresses_and_contents, "limit=64M"),
    TAP_VARIANT(blocks_keep_their_addresses_and_contents, "check=off"),
    TAP_CASE(discarding_copies_nothing), TAP_CASE(only_pages_with_live_blocks_are_saved),
    TAP_CASE(queued_work_finishes_before_the_copy), TAP_CASE(pageable_memory_will_do_as_a_backup),
    TAP_CASE(repeating_a_sleep_or_a_wake_changes_nothing),
    TAP_CASE(allocating_is_refused_even_where_a_cache_could_serve),
    TAP_VARIANT(allocating_is_refused_even_where_a_cache_could_serve, "cross_stream_reuse=off"),
    TAP_VARIANT(allocating_is_refused_even_where_a_cache_could_serve, "profile=on"),
    TAP_CASE(a_block_can_shrink_but_not_grow), TAP_CASE(what_is_freed_meanwhile_does_not_come_back),
    TAP_VARIANT(what_is_freed_meanwhile_does_not_come_back, "direct_above=1M"),
    TAP_CASE(decay_goes_on), TAP_CASE(statistics_and_reports_show_the_sleeping_bytes),
    TAP_CASE(the_backing_callback_hears_of_each_page_once),
    TAP_CASE(destroying_leaves_nothing_behind), TAP_CASE(a_child_leaves_the_saved_contents_alone),
    TAP_CASE(private_pools_sleep_and_wake_independently),
    TAP_CASE(a_private_pool_of_plain_chunks_sleeps_with_its_parent),
    TAP_CASE(a_graph_replays_after_waking), TAP_VARIANT(a_graph_replays_after_waking, "private"),
    TAP_CASE(an_undeclared_capture_is_not_ruined),
    TAP_CASE(sleep_releases_pieces_that_are_mapped_at_two_addresses),
    TAP_CASE(peers_and_network_cards_can_reach_it_again), TAP_CASE(an_exported_block_stays_shared),
    TAP_CASE(bad_arguments))
