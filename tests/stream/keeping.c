/* With cross_stream_reuse=off a freed block stays with its stream, as the frameworks promise. */
#include "support/rig.h"

#define KEEPING "cross_stream_reuse=off"

static uint64_t waits_for_the_device(const struct rig *rig)
{
    return fake_device_calls(rig->device, FAKE_SYNCHRONIZE) +
           fake_device_calls(rig->device, FAKE_FENCE_RECORD_DEVICE);
}

/* The stream that allocated the block is idle, and a reader that nobody has recorded is not. */
static void *free_under_a_reader(const struct queue *owner, const struct queue *reader, size_t size)
{
    void *block = queue_alloc(owner, size);
    fake_stream_finish(owner->native);
    fake_stream_launch(reader->native, block, size);
    CHECK_OK(mtpool_free(owner->rig->pool, block));
    return block;
}

static void no_other_stream_gets_a_block_while_the_pool_can_grow(void)
{
    for (SMALL_AND_LARGE(size)) {
        struct rig rig = rig_open(KEEPING);
        struct queue owner = queue_open(&rig), reader = queue_open(&rig), third = queue_open(&rig);
        free_under_a_reader(&owner, &reader, size);
        for (size_t taken = 0; taken < 8 * MIB; taken += size)
            queue_alloc(&third, size);
        CHECK_EQ(waits_for_the_device(&rig) + fake_device_calls(rig.device, FAKE_FENCE_RECORD), 0);
        rig_close(&rig);
    }
}

static void running_out_passes_every_block_on_after_a_synchronize(void)
{
    for (SMALL_AND_LARGE(size)) {
        struct rig rig = rig_open(KEEPING ",limit=8M");
        struct queue owner = queue_open(&rig), reader = queue_open(&rig), third = queue_open(&rig);
        void *recorded = queue_alloc(&owner, size);
        free_under_a_reader(&owner, &reader, size);
        CHECK_OK(mtpool_record_use(reader.stream, recorded));
        fake_stream_launch(reader.native, recorded, size);
        CHECK_OK(mtpool_free(rig.pool, recorded));
        queue_check_all_available(&third, size, 0);
        rig_close(&rig);
    }
}

static void one_trim_returns_a_block_that_waits_for_another_stream(void)
{
    struct rig rig = rig_open(KEEPING);
    struct queue owner = queue_open(&rig), reader = queue_open(&rig);
    void *block = queue_alloc(&owner, 4 * MIB);
    CHECK_OK(mtpool_record_use(reader.stream, block));
    fake_stream_launch(reader.native, block, 4 * MIB);
    CHECK_OK(mtpool_free(rig.pool, block));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(fake_device_bytes(rig.device), 0);
    rig_close(&rig);
}

/* Work that the reader queues after the free does not hold the block up. */
static void check_return_after_use(const struct queue *owner, const struct queue *reader, bool ends)
{
    mtpool *pool = owner->rig->pool;
    void *block = queue_alloc(owner, 4 * MIB);
    CHECK_OK(mtpool_record_use(reader->stream, block));
    fake_stream_launch(reader->native, block, 4 * MIB);
    CHECK_OK(mtpool_free(pool, block));
    CHECK(queue_alloc(owner, 4 * MIB) != block);
    fake_stream_finish(reader->native);
    if (ends) {
        fake_stream_destroy(reader->native);
    } else {
        fake_stream_hold(reader->native);
        fake_stream_launch(reader->native, rig_alloc(owner->rig, SMALL), SMALL);
    }
    struct queue third = queue_open(owner->rig);
    CHECK(queue_alloc(&third, 4 * MIB) != block);
    CHECK(queue_alloc(owner, 4 * MIB) == block);
    CHECK_EQ(waits_for_the_device(owner->rig), 0);
    if (!ends)
        fake_stream_release(reader->native);
}

static void a_recorded_block_returns_to_its_own_stream(void)
{
    struct rig rig = rig_open(KEEPING ",growth=0,max_overhead=0");
    struct queue owner = queue_open(&rig), reader = queue_open(&rig);
    check_return_after_use(&owner, &reader, false);
    rig_close(&rig);
}

static void a_weak_stream_is_named_only_during_the_free(void)
{
    struct rig rig = rig_open(KEEPING ",growth=0,max_overhead=0");
    struct queue owner = queue_open(&rig), reader = {&rig, fake_stream_create(rig.device), NULL};
    reader.stream = MUST(mtpool_stream_attach_weak(rig.pool, reader.native));
    check_return_after_use(&owner, &reader, true);
    CHECK_OK(mtpool_stream_detach(reader.stream));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    rig_close(&rig);
}

static void blocks_that_an_unnamed_stream_used_come_back_when_the_pool_runs_out(void)
{
    struct rig rig = rig_open(KEEPING ",limit=512M");
    struct queue owner = queue_open(&rig);
    mtpool_stream *unnamed = MUST(mtpool_stream_attach_unnamed(rig.pool));
    for (size_t taken = 0; taken < 2048 * MIB; taken += 4 * MIB) {
        void *block = queue_alloc(&owner, 4 * MIB);
        CHECK_OK(mtpool_record_use(unnamed, block));
        CHECK_OK(mtpool_free(rig.pool, block));
        CHECK(taken >= 256 * MIB || !waits_for_the_device(&rig));
    }
    rig_close(&rig);
}

static void a_detached_stream_keeps_its_blocks_too(void)
{
    struct rig rig = rig_open(KEEPING);
    struct queue owner = queue_open(&rig), reader = queue_open(&rig), third = queue_open(&rig);
    free_under_a_reader(&owner, &reader, 4 * MIB);
    queue_close(&owner);
    for (int i = 0; i < 4; i++)
        queue_alloc(&third, 4 * MIB);
    rig_close(&rig);
}

static void it_needs_a_synchronize(void)
{
    struct fake_device *device = fake_device_create((struct fake_features){.fences = true});
    CHECK_NULL(mtpool_create_custom(fake_device_backend(device), device, KEEPING),
               MTPOOL_INVALID_ARGUMENT, "synchronize");
    fake_device_destroy(device);
}

TAP_MAIN(ON_GPUS(no_other_stream_gets_a_block_while_the_pool_can_grow),
         ON_GPUS(running_out_passes_every_block_on_after_a_synchronize),
         ON_SYNCHRONIZE_ONLY(running_out_passes_every_block_on_after_a_synchronize),
         ON_GPUS(one_trim_returns_a_block_that_waits_for_another_stream),
         ON_GPUS(a_recorded_block_returns_to_its_own_stream),
         ON_GPUS(a_weak_stream_is_named_only_during_the_free),
         ON_GPUS(blocks_that_an_unnamed_stream_used_come_back_when_the_pool_runs_out),
         ON_GPUS(a_detached_stream_keeps_its_blocks_too), TAP_CASE(it_needs_a_synchronize))
