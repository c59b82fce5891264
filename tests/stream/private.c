/* Private pools, the capture gate and unnamed streams: what a framework's allocator is built of. */
#include "support/rig.h"

#include <string.h>

#define PAGE (2 * MIB)

/* The same device, seen through a private pool. */
static struct rig private_within(const struct rig *parent)
{
    struct rig rig = *parent;
    rig.pool = MUST(mtpool_create_private(parent->pool, NULL, NULL, NULL));
    return rig;
}

static void close_both(const struct rig *rig, const struct rig *parent)
{
    CHECK_OK(mtpool_destroy(rig->pool));
    rig_close(parent);
}

static void its_chunks_are_blocks_of_the_parent(void)
{
    struct rig parent = rig_open("limit=64M");
    void *outside = rig_alloc(&parent, SMALL);
    size_t before = STATS_AT_REST(parent.pool).allocated;
    struct rig rig = private_within(&parent);
    void *inside = rig_alloc(&rig, SMALL);
    CHECK_EQ(STATS_AT_REST(rig.pool).reserved, PAGE);
    rig_alloc(&rig, 5 * MIB + 1);

    mtpool_block_info info;
    CHECK_OK(mtpool_query(rig.pool, inside, &info, sizeof info));
    CHECK_EQ(info.chunk_size % PAGE, 0);
    CHECK_FAILS(mtpool_free(rig.pool, outside), MTPOOL_BAD_POINTER, "pool");
    CHECK_EQ(STATS_AT_REST(parent.pool).allocated - before, STATS_AT_REST(rig.pool).reserved);
    CHECK_NULL(mtpool_alloc(rig.pool, 60 * MIB), MTPOOL_LIMIT_EXCEEDED, "limit");

    CHECK_FAILS(mtpool_destroy(parent.pool), MTPOOL_INVALID_ARGUMENT, "private pools");
    CHECK_OK(mtpool_destroy(rig.pool));
    CHECK_EQ(STATS_AT_REST(parent.pool).allocated, before);
    rig_close(&parent);
}

static void a_refusal_by_the_parent_is_named(void)
{
    struct rig parent = rig_open("max_alloc=1M");
    struct rig rig = private_within(&parent);
    CHECK_NULL(mtpool_alloc(rig.pool, SMALL), MTPOOL_LIMIT_EXCEEDED, "The parent pool refused");
    close_both(&rig, &parent);
}

static void it_keeps_no_chunk_of_the_parents_in_use(void)
{
    struct rig parent = rig_open(NULL);
    CHECK_OK(mtpool_free(parent.pool, rig_alloc(&parent, 100 * MIB)));
    struct rig rig = private_within(&parent);
    rig_alloc(&rig, SMALL);
    CHECK_OK(mtpool_trim(parent.pool, 0));
    CHECK_LE(STATS_AT_REST(parent.pool).reserved, 2 * PAGE);
    close_both(&rig, &parent);
}

static void it_takes_a_hole_of_a_full_parent(void)
{
    struct rig parent = rig_open("reserve=64M,limit=64M");
    struct rig rig = private_within(&parent);
    CHECK_EQ((uintptr_t)rig_alloc(&rig, 40 * MIB) % PAGE, 0);
    close_both(&rig, &parent);
}

static void only_its_own_trim_takes_its_free_memory(void)
{
    struct rig parent = rig_open_bounded(64 * MIB, NULL);
    struct rig rig = private_within(&parent);
    struct rig sibling = private_within(&parent);
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, 40 * MIB)));

    CHECK_OK(mtpool_trim(parent.pool, 0));
    CHECK(!mtpool_alloc(parent.pool, 40 * MIB));
    CHECK(!mtpool_alloc(sibling.pool, 40 * MIB));
    CHECK(!mtpool_alloc(rig.pool, 50 * MIB));
    CHECK(strstr(mtpool_last_error(), "trim it"));
    CHECK_OK(mtpool_trim(rig.pool, SIZE_MAX));
    CHECK_EQ(STATS_AT_REST(rig.pool).backend_frees, 0);

    CHECK_OK(mtpool_trim(rig.pool, 0));
    rig_alloc(&sibling, 40 * MIB);
    CHECK_OK(mtpool_destroy(sibling.pool));
    close_both(&rig, &parent);
}

static void its_streams_wait_as_the_parents_do(void)
{
    struct rig parent = rig_open("limit=16M");
    struct rig rig = private_within(&parent);
    struct queue queues[] = {queue_open(&rig), queue_open(&rig)};
    for (SMALL_AND_LARGE(size))
        for (int i = 0; i < 200; i++)
            CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queues[i % 2], size)));
    close_both(&rig, &parent);
}

static void no_block_changes_streams_while_the_gate_is_closed(void)
{
    struct rig parent = rig_open(NULL);
    struct rig rig = private_within(&parent);
    struct queue idle = queue_open(&rig);
    struct queue other = queue_open(&rig);
    void *block = MUST(mtpool_alloc_async(idle.stream, 8 * MIB));
    CHECK_OK(mtpool_capture_gate_close(parent.pool));
    CHECK_OK(mtpool_free(rig.pool, block));
    CHECK_NE(MUST(mtpool_alloc_async(other.stream, 8 * MIB)), block);
    CHECK_OK(mtpool_capture_gate_open(parent.pool));
    CHECK_EQ(MUST(mtpool_alloc_async(other.stream, 8 * MIB)), block);
    close_both(&rig, &parent);
}

static void closings_of_the_gate_nest(void)
{
    struct rig rig = rig_open(NULL);
    CHECK_OK(mtpool_free(rig.pool, rig_alloc(&rig, LARGE)));
    CHECK_OK(mtpool_capture_gate_close(rig.pool));
    CHECK_OK(mtpool_capture_gate_close(rig.pool));
    CHECK_OK(mtpool_capture_gate_open(rig.pool));
    CHECK_FAILS(mtpool_trim(rig.pool, 0), MTPOOL_NOT_READY, "capture");
    CHECK_OK(mtpool_capture_gate_open(rig.pool));
    CHECK_FAILS(mtpool_capture_gate_open(rig.pool), MTPOOL_INVALID_ARGUMENT, "not closed");
    CHECK_OK(mtpool_trim(rig.pool, 0));
    rig_close(&rig);
}

static mtpool_status take_from_pool(void *pool, size_t size, void **base)
{
    return (*base = mtpool_alloc(pool, size)) ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
}

static mtpool_status give_to_pool(void *pool, void *base, size_t size)
{
    (void)size;
    return mtpool_free(pool, base);
}

static void a_source_gives_its_chunks(void)
{
    struct rig parent = rig_open(NULL);
    mtpool *elsewhere = MUST(mtpool_create("host", "alignment=4K"));
    mtpool_source source = {sizeof source, take_from_pool, NULL};
    CHECK_NULL(mtpool_create_private(parent.pool, &source, elsewhere, NULL),
               MTPOOL_INVALID_ARGUMENT, "lacks free");
    source.free = give_to_pool;
    CHECK_NULL(mtpool_create_private(parent.pool, &source, elsewhere, "limmit=1"),
               MTPOOL_INVALID_ARGUMENT, "limmit");

    mtpool *pool = MUST(mtpool_create_private(parent.pool, &source, elsewhere, NULL));
    MUST(mtpool_alloc(pool, LARGE));
    CHECK_EQ(STATS_AT_REST(elsewhere).allocated, STATS_AT_REST(pool).reserved);
    CHECK_EQ(STATS_AT_REST(parent.pool).reserved, 0);
    CHECK_OK(mtpool_destroy(pool));
    CHECK_EQ(STATS_AT_REST(elsewhere).allocated, 0);
    rig_close(&parent);
}

/* The pool is not told of the native stream at all. */
static struct queue open_unnamed(const struct rig *rig)
{
    struct queue queue = queue_open(rig);
    CHECK_OK(mtpool_stream_detach(queue.stream));
    queue.stream = MUST(mtpool_stream_attach_unnamed(rig->pool));
    return queue;
}

static void unnamed_streams_reuse_their_own_and_wait_for_others(void)
{
    struct rig rig = rig_open("limit=16M");
    struct queue queues[] = {open_unnamed(&rig), open_unnamed(&rig)};
    CHECK_NE(queues[0].stream, queues[1].stream);
    void *first = queue_alloc(&queues[0], 10 * MIB);
    CHECK_OK(mtpool_free(rig.pool, first));
    CHECK_EQ(queue_alloc(&queues[0], 10 * MIB), first);
    CHECK_EQ(stats_of(rig.pool).synchronizations, 0);
    CHECK_OK(mtpool_free(rig.pool, first));
    for (int i = 0; i < 20; i++)
        CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queues[i % 2], 10 * MIB)));

    void *survivor = queue_alloc(&queues[0], 10 * MIB);
    queue_close(&queues[0]);
    CHECK_OK(mtpool_free(rig.pool, survivor));
    rig_alloc(&rig, 10 * MIB);
    rig_close(&rig);
}

static void unnamed_streams_need_a_wait_for_the_device(void)
{
    struct rig rig = rig_open(NULL);
    CHECK_NULL(mtpool_stream_attach_unnamed(rig.pool), MTPOOL_INVALID_ARGUMENT, "whole device");
    rig_close(&rig);
}

static void the_parent_refuses_its_blocks(void)
{
    struct rig parent = rig_open(NULL);
    struct rig rig = private_within(&parent);
    struct queue queue = queue_open(&parent);
    char *block = rig_alloc(&rig, 2 * PAGE);
    CHECK_FAILS(mtpool_free(parent.pool, block), MTPOOL_BAD_POINTER, "private pool");
    CHECK_FAILS(mtpool_free_async(queue.stream, block), MTPOOL_BAD_POINTER, "private pool");
    CHECK_FAILS(mtpool_resize(parent.pool, block, 3 * PAGE), MTPOOL_BAD_POINTER, "private pool");
    CHECK_FAILS(mtpool_record_use(queue.stream, block + 1), MTPOOL_BAD_POINTER, "private pool");
    CHECK_OK(mtpool_free(rig.pool, block));
    CHECK_OK(mtpool_destroy(rig.pool));
    CHECK_EQ(STATS_AT_REST(parent.pool).allocated, 0);
    CHECK_OK(mtpool_free(parent.pool, rig_alloc(&parent, 2 * PAGE)));
    rig_close(&parent);
}

TAP_MAIN(ON_GPUS(the_parent_refuses_its_blocks), ON_GPUS(its_chunks_are_blocks_of_the_parent),
         ON_GPUS(a_refusal_by_the_parent_is_named),
         ON_GPUS(it_keeps_no_chunk_of_the_parents_in_use),
         ON_GPUS(it_takes_a_hole_of_a_full_parent),
         ON_GPUS(only_its_own_trim_takes_its_free_memory),
         ON_DEVICES(its_streams_wait_as_the_parents_do),
         ON_GPUS(no_block_changes_streams_while_the_gate_is_closed),
         ON_GPUS(closings_of_the_gate_nest), ON_GPUS(a_source_gives_its_chunks),
         ON_GPUS(unnamed_streams_reuse_their_own_and_wait_for_others),
         ON_SYNCHRONIZE_ONLY(unnamed_streams_reuse_their_own_and_wait_for_others),
         ON_FENCES_ONLY(unnamed_streams_need_a_wait_for_the_device),
         ON_PLAIN(unnamed_streams_need_a_wait_for_the_device))
