/* What a block's next owner waits for, after each of the four frees. */
#include "support/rig.h"

#define POOL_SIZE (4 * MIB)

struct scene {
    struct rig rig;
    struct queue first;
    struct queue second;
    struct queue third;
    size_t size;
};

/* Takes all that can be had without waiting, on each stream and on none. */
static void check_not_reused(const struct scene *scene)
{
    queue_exhaust(&scene->first, scene->size, MTPOOL_NO_WAIT);
    queue_exhaust(&scene->second, scene->size, MTPOOL_NO_WAIT);
    CHECK_LE(rig_exhaust(&scene->rig, scene->size, MTPOOL_NO_WAIT), POOL_SIZE - scene->size);
    CHECK_STATUS(mtpool_last_status(), MTPOOL_NOT_READY);
}

static void play(void (*act)(const struct scene *))
{
    static const char *const options[] = {"limit=4M", "limit=4M,cache=0", "limit=4M,check=off"};
    for (size_t i = 0; i < COUNT_OF(options); i++) {
        for (SMALL_AND_LARGE(size)) {
            struct scene scene = {.rig = rig_open(options[i]), .size = size};
            scene.first = queue_open(&scene.rig);
            scene.second = queue_open(&scene.rig);
            scene.third = queue_open(&scene.rig);
            rig_warm(&scene.rig, size);
            act(&scene);
            rig_check_all_available(&scene.rig, size, 0);
            rig_close(&scene.rig);
        }
    }
}

#define PLAY(name)                                                                                 \
    static void act_##name(const struct scene *scene);                                             \
    static void name(void)                                                                         \
    {                                                                                              \
        play(act_##name);                                                                          \
    }                                                                                              \
    static void act_##name(const struct scene *scene)

PLAY(free_waits_for_the_allocating_stream)
{
    fake_stream_hold(scene->third.native);
    CHECK_OK(mtpool_free(scene->rig.pool, queue_alloc(&scene->third, scene->size)));
    check_not_reused(scene);
    fake_stream_release(scene->third.native);
}

PLAY(free_waits_for_every_recorded_stream)
{
    const struct queue *queues[] = {&scene->second, &scene->third, &scene->first};
    char *block = queue_alloc(&scene->first, scene->size);
    for (size_t i = 0; i < 2 * COUNT_OF(queues); i++)
        CHECK_OK(mtpool_record_use(queues[i % COUNT_OF(queues)]->stream, block + i * 100));
    for (size_t i = 0; i < COUNT_OF(queues); i++) {
        fake_stream_hold(queues[i]->native);
        fake_stream_launch(queues[i]->native, block, scene->size);
    }
    CHECK_OK(mtpool_free(scene->rig.pool, block));
    for (size_t i = 0; i < COUNT_OF(queues); i++) {
        check_not_reused(scene);
        fake_stream_release(queues[i]->native);
    }
}

PLAY(free_async_waits_for_its_stream_in_place_of_the_allocating_one)
{
    void *block = queue_alloc(&scene->first, scene->size);
    fake_stream_wait(scene->third.native, scene->first.native);
    fake_stream_hold(scene->third.native);
    fake_stream_launch(scene->third.native, block, scene->size);
    CHECK_OK(mtpool_free_async(scene->third.stream, block));
    check_not_reused(scene);
    fake_stream_release(scene->third.native);
}

PLAY(free_async_waits_for_recorded_streams_too)
{
    void *block = queue_alloc(&scene->first, scene->size);
    CHECK_OK(mtpool_record_use(scene->third.stream, block));
    fake_stream_hold(scene->third.native);
    fake_stream_launch(scene->third.native, block, scene->size);
    CHECK_OK(mtpool_free_async(scene->first.stream, block));
    check_not_reused(scene);
    fake_stream_release(scene->third.native);
}

PLAY(a_recorded_allocating_stream_still_counts_after_free_async)
{
    fake_stream_hold(scene->third.native);
    void *block = queue_alloc(&scene->third, scene->size);
    CHECK_OK(mtpool_record_use(scene->third.stream, block));
    CHECK_OK(mtpool_free_async(scene->first.stream, block));
    check_not_reused(scene);
    fake_stream_release(scene->third.native);
}

PLAY(free_deferred_waits_for_streams_the_pool_never_saw)
{
    struct fake_stream *unseen = fake_stream_create(scene->rig.device);
    void *block = queue_alloc(&scene->first, scene->size);
    fake_stream_hold(unseen);
    fake_stream_launch(unseen, block, scene->size);
    CHECK_OK(mtpool_free_deferred(scene->rig.pool, block));
    check_not_reused(scene);
    fake_stream_release(unseen);
}

PLAY(free_idle_calls_no_driver_and_waits_for_nothing)
{
    void *block = queue_alloc(&scene->first, scene->size);
    CHECK_OK(mtpool_record_use(scene->second.stream, block));
    fake_stream_finish(scene->first.native);
    fake_stream_hold(scene->first.native);
    fake_stream_hold(scene->second.native);
    uint64_t calls = fake_device_calls(scene->rig.device, FAKE_ANY_CALL);
    CHECK_OK(mtpool_free_idle(scene->rig.pool, block));
    CHECK_EQ(fake_device_calls(scene->rig.device, FAKE_ANY_CALL), calls);
    rig_check_all_available(&scene->rig, scene->size, MTPOOL_NO_WAIT);
    fake_stream_release(scene->first.native);
    fake_stream_release(scene->second.native);
}

static void a_second_free_is_refused_while_the_block_waits(void)
{
    struct rig rig = rig_open(NULL);
    struct queue queue = queue_open(&rig);
    struct queue other = queue_open(&rig);
    for (SMALL_AND_LARGE(size)) {
        char *blocks[] = {queue_alloc(&queue, size), queue_alloc(&queue, size),
                          queue_alloc(&queue, size)};
        CHECK_FAILS(mtpool_free_async(queue.stream, blocks[0] + 256), MTPOOL_BAD_POINTER, "");
        CHECK_OK(mtpool_free_async(queue.stream, blocks[0]));
        CHECK_OK(mtpool_record_use(other.stream, blocks[1]));
        CHECK_OK(mtpool_free(rig.pool, blocks[1]));
        CHECK_OK(mtpool_free_deferred(rig.pool, blocks[2]));
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            CHECK_FAILS(mtpool_free(rig.pool, blocks[i]), MTPOOL_BAD_POINTER, "");
            CHECK_FAILS(mtpool_free_idle(rig.pool, blocks[i]), MTPOOL_BAD_POINTER, "");
            CHECK_FAILS(mtpool_free_async(other.stream, blocks[i]), MTPOOL_BAD_POINTER, "");
            CHECK_FAILS(mtpool_record_use(other.stream, blocks[i]), MTPOOL_BAD_POINTER, "");
        }
    }
    CHECK_OK(mtpool_free_async(queue.stream, NULL));
    CHECK_EQ(STATS_AT_REST(rig.pool).allocated, 0);
    rig_close(&rig);
}

static void a_block_may_be_used_by_many_streams(void)
{
    struct rig rig = rig_open("limit=4M");
    struct queue queues[40];
    void *block = rig_alloc(&rig, POOL_SIZE);
    for (size_t i = 0; i < COUNT_OF(queues); i++) {
        queues[i] = queue_open(&rig);
        CHECK_OK(mtpool_record_use(queues[i].stream, block));
        fake_stream_hold(queues[i].native);
        fake_stream_launch(queues[i].native, block, POOL_SIZE);
    }
    CHECK_OK(mtpool_free(rig.pool, block));
    for (size_t i = 0; i < COUNT_OF(queues); i++) {
        CHECK_EQ(rig_exhaust(&rig, LARGE, MTPOOL_NO_WAIT), 0);
        fake_stream_release(queues[i * 7 % COUNT_OF(queues)].native);
    }
    CHECK_EQ(rig_exhaust(&rig, LARGE, MTPOOL_NO_WAIT), POOL_SIZE);
    rig_close(&rig);
}

TAP_MAIN(ON_DEVICES(free_waits_for_the_allocating_stream),
         ON_DEVICES(free_waits_for_every_recorded_stream),
         ON_DEVICES(free_async_waits_for_its_stream_in_place_of_the_allocating_one),
         ON_DEVICES(free_async_waits_for_recorded_streams_too),
         ON_DEVICES(a_recorded_allocating_stream_still_counts_after_free_async),
         ON_GPUS(free_deferred_waits_for_streams_the_pool_never_saw),
         ON_SYNCHRONIZE_ONLY(free_deferred_waits_for_streams_the_pool_never_saw),
         ON_DEVICES(free_idle_calls_no_driver_and_waits_for_nothing),
         ON_DEVICES(a_second_free_is_refused_while_the_block_waits),
         ON_FENCED(a_block_may_be_used_by_many_streams))
