/* Where blocks go on a machine of 2 nodes and 192 processors. */
#include "base/topology.h"
#include "proofs/hooks.h"
#include "support/checks.h"
#include "support/fake_topology.h"
#include "support/random.h"
#include "support/threads.h"

#include <pthread.h>
#include <string.h>

enum {
    BATCH = 3000,
    MOST_CHUNKS = 4096
};

static mtpool *pool;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over the chunks that have been seen */
static uintptr_t chunks[MOST_CHUNKS];
static unsigned nodes[MOST_CHUNKS];
static size_t chunk_count;

/* The kernel may give a released chunk's addresses to a new one. There is no call for the release
 * itself if the chunk's first page has gone back earlier, but there is one when that page is
 * committed again. */
static void forget_released(void *context, void *base, size_t size, int is_backed)
{
    (void)context, (void)is_backed;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < chunk_count; i++)
        if (chunks[i] - (uintptr_t)base < size)
            chunks[i] = 0;
    pthread_mutex_unlock(&lock);
}

static void open_pool(const char *options)
{
    fake_nodes_alternate = strcmp(tap_variant(), "alternating") == 0;
    pool = MUST(mtpool_create("host", options));
    CHECK_OK(mtpool_configure(pool, "decay=never"));
    CHECK_OK(mtpool_on_backing(pool, forget_released, NULL));
}

/* The kernel would put a page on the node that first touches it. So if each chunk is only ever
 * handed to one node, every thread has pages of its own. */
static void check_is_local(const void *block)
{
    mtpool_block_info info;
    CHECK_OK(mtpool_query(pool, block, &info, sizeof info));
    pthread_mutex_lock(&lock);
    size_t i = 0;
    while (i < chunk_count && chunks[i] != (uintptr_t)info.chunk_base)
        i++;
    if (i == chunk_count) {
        CHECK_LE(++chunk_count, MOST_CHUNKS);
        chunks[i] = (uintptr_t)info.chunk_base;
        nodes[i] = fake_node_of(fake_processor);
    }
    CHECK_EQ(nodes[i], fake_node_of(fake_processor));
    pthread_mutex_unlock(&lock);
}

static void *take_local(size_t size)
{
    void *block = MUST(mtpool_alloc(pool, size));
    check_is_local(block);
    return block;
}

static void groups_are_small_and_never_span_nodes(void)
{
    open_pool(NULL);
    uint64_t random = random_seed(0);
    unsigned groups[FAKE_PROCESSORS];
    unsigned members[MTP_GROUPS] = {0};
    for (int visit = 0; visit < FAKE_PROCESSORS; visit++) {
        fake_processor = (unsigned)random_below(&random, FAKE_PROCESSORS);
        mtp_current_group();
    }
    for (fake_processor = 0; fake_processor < FAKE_PROCESSORS; fake_processor++) {
        groups[fake_processor] = mtp_current_group();
        CHECK_LE(++members[groups[fake_processor]], 12);
    }
    for (unsigned a = 0; a < FAKE_PROCESSORS; a++)
        for (unsigned b = 0; b < FAKE_PROCESSORS; b++)
            CHECK_EQ(mtp_group_is_in(mtp_groups_beside(groups[a]), groups[b]),
                     fake_node_of(a) == fake_node_of(b));
}

/* ---- Threads that free each other's blocks ---- */

static _Atomic(void *) mailboxes[256];

static void swap_blocks(void *context, size_t index)
{
    (void)context;
    uint64_t random = random_seed(index);
    for (int step = 0; step < 2000; step++) {
        if (step % 100 == 0)
            fake_processor = (unsigned)random_below(&random, FAKE_PROCESSORS);
        void *block = take_local(random_size(&random, 16, 4 * MIB));
        CHECK_OK(mtpool_free(
            pool, atomic_exchange(&mailboxes[random_below(&random, COUNT_OF(mailboxes))], block)));
    }
}

/* A cache hands a block out again wherever it is from, so there is none here. */
static void wandering_threads_get_pages_of_their_node(void)
{
    open_pool("cache=0");
    /* Until the library has seen a second node, a large block's path does not ask for the first. */
    for (unsigned node = 0; node < FAKE_NODES; node++) {
        fake_processor = fake_processor_on(node, 0);
        mtp_current_group();
    }
    run_threads(8, swap_blocks, NULL);
    for (size_t i = 0; i < COUNT_OF(mailboxes); i++)
        CHECK_OK(mtpool_free(pool, mailboxes[i]));
    CHECK_EQ(STATS_AT_REST(pool).allocated, 0);
    CHECK_OK(mtpool_destroy(pool));
}

struct turn {
    unsigned processor;
    size_t size;
    void *blocks[BATCH];
};

static void fill(void *context, size_t index)
{
    (void)index;
    struct turn *turn = context;
    fake_processor = turn->processor;
    for (size_t i = 0; i < BATCH; i++)
        turn->blocks[i] = take_local(turn->size);
}

static void fill_and_free(void *context, size_t index)
{
    struct turn *turn = context;
    fill(turn, index);
    for (size_t i = 0; i < BATCH; i++)
        CHECK_OK(mtpool_free(pool, turn->blocks[i]));
}

static void free_two_shuffled_together(void *context, size_t index)
{
    (void)index;
    struct turn *turns = context;
    fake_processor = fake_processor_on(1, 50);
    for (size_t i = 0; i < (size_t)2 * BATCH; i++)
        CHECK_OK(mtpool_free(pool, turns[i % 2].blocks[i / 2]));
}

static void freed_blocks_go_home(void)
{
    open_pool("check=off");
    static struct turn turns[FAKE_NODES];
    size_t reserved = 0;
    for (int round = 0; round < 6; round++) {
        for (unsigned node = 0; node < FAKE_NODES; node++) {
            turns[node] = (struct turn){.processor = fake_processor_on(node, 7), .size = 256};
            run_threads(1, fill, &turns[node]);
        }
        run_threads(1, free_two_shuffled_together, turns);
        reserved = round ? reserved : stats_of(pool).reserved;
    }
    CHECK_EQ(STATS_AT_REST(pool).reserved, reserved);
}

/* ---- Running short ---- */

static void fill_and_free_half(void *context, size_t index)
{
    (void)index;
    size_t *size_then_count = context;
    static void *blocks[8192];
    size_t count = 0;
    fake_processor = fake_processor_on(0, 0);
    while ((blocks[count] = mtpool_alloc(pool, *size_then_count)))
        CHECK_LE(++count + 1, COUNT_OF(blocks));
    for (size_t i = 0; i < count; i += 2)
        CHECK_OK(mtpool_free(pool, blocks[i]));
    *size_then_count = count / 2;
}

static void another_node_lends_once_the_pool_cannot_grow(void)
{
    for (size_t size = KIB; size <= 64 * KIB; size *= 40) {
        open_pool("limit=4M");
        size_t count = size;
        run_threads(1, fill_and_free_half, &count);
        fake_processor = fake_processor_on(1, 0);
        CHECK_GE(count, 40);
        while (count--)
            MUST(mtpool_alloc(pool, size));
        CHECK_OK(mtpool_destroy(pool));
    }
}

static void another_nodes_holes_become_slabs(void)
{
    open_pool(NULL);
    run_threads(1, fill_and_free, &(struct turn){.size = 64});
    fake_processor = fake_processor_on(1, 0);
    const mtpool_request request = {sizeof request, .flags = MTPOOL_NO_GROW};
    for (int i = 0; i < 1000; i++)
        MUST(mtpool_alloc_with(pool, 32, &request));
}

static void a_few_strays_take_little_metadata(void)
{
    race_points_stop_yielding();
    open_pool("check=off");
    static struct turn strays = {.size = 16};
    static void *own[5000];
    run_threads(1, fill, &strays);
    fake_processor = fake_processor_on(1, 0);
    for (size_t stray = 0; stray < 600; stray += 2) {
        for (size_t i = 0; i < COUNT_OF(own); i++)
            own[i] = MUST(mtpool_alloc(pool, strays.size));
        CHECK_OK(mtpool_free(pool, strays.blocks[stray]));
        CHECK_OK(mtpool_free(pool, strays.blocks[stray + 1]));
        for (size_t i = 0; i < COUNT_OF(own); i++)
            CHECK_OK(mtpool_free(pool, own[i]));
    }
    CHECK_LE(stats_of(pool).metadata, MIB);
}

/* ---- Groups of one node ---- */

static void free_all(void *context, size_t index)
{
    (void)index;
    struct turn *turn = context;
    fake_processor = turn->processor;
    for (size_t i = 0; i < BATCH; i++)
        CHECK_OK(mtpool_free(pool, turn->blocks[i]));
}

static bool have_a_block_in_common(const struct turn *a, const struct turn *b)
{
    for (size_t i = 0; i < BATCH; i++)
        for (size_t j = 0; j < BATCH; j++)
            if (a->blocks[i] == b->blocks[j])
                return true;
    return false;
}

/* Their peaks overlap once, so that the pool has enough for both. */
static void groups_keep_their_own_blocks(void)
{
    open_pool("check=off");
    MUST(mtpool_alloc(pool, 1));
    static struct turn turns[2];
    for (unsigned i = 0; i < 2; i++) {
        turns[i] = (struct turn){.processor = fake_processor_on(0, 10 + 20 * i), .size = 64};
        run_threads(1, fill, &turns[i]);
    }
    for (unsigned i = 0; i < 2; i++)
        run_threads(1, free_all, &turns[i]);
    for (int round = 0; round < 6; round++) {
        run_threads(1, fill_and_free, &turns[round % 2]);
        CHECK(!have_a_block_in_common(&turns[0], &turns[1]));
    }
}

static void a_producer_finds_what_a_consumer_has_freed(void)
{
    open_pool("check=off");
    MUST(mtpool_alloc(pool, 1));
    static struct turn turn = {.size = 64};
    for (unsigned round = 0; round < 8; round++) {
        turn.processor = fake_processor_on(0, 10);
        run_threads(1, fill, &turn);
        turn.processor = fake_processor_on(0, 20 + 8 * round);
        run_threads(1, free_all, &turn);
        CHECK_LE(STATS_AT_REST(pool).cached, BATCH * turn.size * 3 / 2);
    }
}

static void *many[1 << 17];

/* Holes that large blocks leave must not all become slabs, one processor's worth at a time. */
static void a_thread_that_moves_leaves_little_behind(void)
{
    race_points_stop_yielding();
    for (size_t size = 16; size <= 8 * KIB; size *= 400) {
        open_pool("huge_pages=off");
        run_threads(1, fill_and_free, &(struct turn){.size = size});
        mtpool_stats first = {0};
        for (unsigned round = 0; round < 12; round++) {
            fake_processor = fake_processor_on(0, 8 * round);
            size_t count = size == 16 ? COUNT_OF(many) : 16 * MIB / size;
            for (size_t i = 0; i < count; i++)
                many[i] = MUST(mtpool_alloc(pool, size));
            for (size_t i = 0; i < count; i++)
                if (size == 16 || i % 16)
                    CHECK_OK(mtpool_free(pool, many[i]));
            CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 16 * MIB))));
            first = round ? first : stats_of(pool);
        }
        CHECK_LE(stats_of(pool).reserved, first.reserved + 40 * MIB);
        CHECK_LE(stats_of(pool).metadata, first.metadata + 8 * MIB);
        CHECK_OK(mtpool_destroy(pool));
    }
}

static void exchange_gift_for_own(void *gift, size_t index)
{
    (void)index;
    CHECK_OK(mtpool_free(pool, *(void **)gift));
    *(void **)gift = MUST(mtpool_alloc(pool, 8));
}

static void threads_given_neighbours_end_up_on_different_lines(void)
{
    open_pool("check=off");
    void *blocks[4];
    struct sleeper *workers[COUNT_OF(blocks)];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = MUST(mtpool_alloc(pool, 8));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        sleeper_await(workers[i] = sleeper_start(exchange_gift_for_own, &blocks[i]));
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        for (size_t j = 0; j < i; j++)
            CHECK_NE((uintptr_t)blocks[i] / MTP_CACHE_LINE, (uintptr_t)blocks[j] / MTP_CACHE_LINE);
        sleeper_join(workers[i]);
    }
}

#define BOTH_NUMBERINGS(test) TAP_VARIANT(test, "halves"), TAP_VARIANT(test, "alternating")

TAP_MAIN(BOTH_NUMBERINGS(groups_are_small_and_never_span_nodes),
         BOTH_NUMBERINGS(wandering_threads_get_pages_of_their_node),
         BOTH_NUMBERINGS(freed_blocks_go_home),
         TAP_CASE(another_node_lends_once_the_pool_cannot_grow),
         TAP_CASE(another_nodes_holes_become_slabs), TAP_CASE(a_few_strays_take_little_metadata),
         TAP_CASE(a_thread_that_moves_leaves_little_behind), TAP_CASE(groups_keep_their_own_blocks),
         TAP_CASE(a_producer_finds_what_a_consumer_has_freed),
         TAP_CASE(threads_given_neighbours_end_up_on_different_lines))
