/* The child of a fork, and the end of a process. */
#include "support/process.h"
#include "support/random.h"
#include "support/rig.h"
#include "support/threads.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static struct rig rig;
static atomic_bool done;

static void allocate_until_done(void *context, size_t index)
{
    (void)context;
    uint64_t random = random_seed(index);
    void *blocks[16] = {0};
    while (!done) {
        void **block = &blocks[random_below(&random, COUNT_OF(blocks))];
        CHECK_OK(mtpool_free(rig.pool, *block));
        *block = rig_alloc(&rig, random_size(&random, 16, 2 * MIB));
    }
}

static void manage_until_done(void *context, size_t index)
{
    (void)context;
    while (!done) {
        CHECK_OK(mtpool_trim(rig.pool, 0));
        CHECK_OK(mtpool_configure(rig.pool, "limit=100G"));
        CHECK_NE(stats_of(rig.pool).metadata, 0);
        CHECK(!mtpool_owner(&index));
        CHECK_OK(mtpool_destroy(MUST(mtpool_create("host", NULL))));
    }
}

static void use_briefly(void *context, size_t index)
{
    (void)context;
    for (SMALL_AND_LARGE(size))
        CHECK_OK(mtpool_free(rig.pool, memset(rig_alloc(&rig, size), (int)index, SMALL)));
}

static void be_born_until_done(void *context, size_t index)
{
    (void)index;
    while (!done)
        run_threads(1, use_briefly, context);
}

static void use_everything(void *inherited)
{
    mtpool_block_info info;
    use_briefly(NULL, 0);
    run_threads(2, use_briefly, NULL);
    CHECK_EQ(strcmp(inherited, "inherited"), 0);
    CHECK_OK(mtpool_query(rig.pool, inherited, &info, sizeof info));
    CHECK(mtpool_owner(inherited) == rig.pool);
    CHECK_OK(mtpool_free(rig.pool, inherited));
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_OK(mtpool_configure(rig.pool, "limit=1G"));
    CHECK_NULL(mtpool_alloc(rig.pool, GIB - 1), MTPOOL_LIMIT_EXCEEDED, "limit");
    CHECK_NE(stats_of(rig.pool).reserved, 0);
    MUST(mtpool_alloc(MUST(mtpool_get("host")), LARGE));
    CHECK_OK(mtpool_destroy(rig.pool));
}

static void skip_if_children_cannot_have_threads(void)
{
    if (UNDER_SANITIZER)
        tap_skip("sanitizers do not support threads after a threaded process forks");
}

static void fork_at_any_moment(void)
{
    skip_if_children_cannot_have_threads();
    rig.pool = MUST(mtpool_create("host", "decay=1ms"));
    rig_alloc(&rig, SMALL);
    char *inherited = memcpy(rig_alloc(&rig, LARGE), "inherited", sizeof "inherited");
    struct sleeper *others[] = {
        sleeper_start(allocate_until_done, NULL), sleeper_start(allocate_until_done, NULL),
        sleeper_start(manage_until_done, NULL), sleeper_start(be_born_until_done, NULL)};
    for (int round = 0; round < 100; round++)
        run_in_child(use_everything, inherited);
    done = true;
    for (size_t i = 0; i < COUNT_OF(others); i++)
        sleeper_join(others[i]);
    CHECK_OK(mtpool_free(rig.pool, inherited));
    CHECK_LE(stats_of(rig.pool).metadata, 4 * MIB);
}

static void warm_both(void *context, size_t index)
{
    (void)context;
    (void)index;
    for (SMALL_AND_LARGE(size))
        rig_warm(&rig, size);
}

static void reclaim_and_decay(void *generations_left)
{
    CHECK_OK(mtpool_trim(rig.pool, 0));
    CHECK_EQ(stats_of(rig.pool).reserved, 0);
    CHECK_OK(mtpool_configure(rig.pool, "decay=100ms"));
    warm_both(NULL, 0);
    run_threads(1, warm_both, NULL);
    CHECK_EVENTUALLY(stats_of(rig.pool).reserved == 0);
    if ((*(int *)generations_left)--)
        run_in_child(reclaim_and_decay, generations_left);
}

static void a_child_gets_the_sleepers_caches_and_its_own_background_thread(void)
{
    skip_if_children_cannot_have_threads();
    /* No tick may be under way at the fork, since what it had in hand would be lost. */
    rig.pool = MUST(mtpool_create("host", "decay=3600s"));
    warm_both(NULL, 0);
    struct sleeper *sleeper = sleeper_start(warm_both, NULL);
    sleeper_await(sleeper);
    run_in_child(reclaim_and_decay, &(int){1});
    sleeper_join(sleeper);
}

static struct queue queue;

static void find_the_device_gone(void *block)
{
    uint64_t calls = fake_device_calls(rig.device, FAKE_ANY_CALL);
    for (SMALL_AND_LARGE(size)) {
        CHECK_NULL(mtpool_alloc(rig.pool, size), MTPOOL_UNAVAILABLE, "fork");
        CHECK_NULL(mtpool_alloc_async(queue.stream, size), MTPOOL_UNAVAILABLE, "fork");
    }
    CHECK_OK(mtpool_free(rig.pool, block));
    CHECK_STATUS(mtpool_trim(rig.pool, 0), MTPOOL_UNAVAILABLE);
    mtpool_stream_detach(queue.stream);
    mtpool_destroy(rig.pool);
    CHECK_EQ(fake_device_calls(rig.device, FAKE_ANY_CALL), calls);
}

static void a_child_leaves_devices_alone(void)
{
    rig = rig_open(NULL);
    queue = queue_open(&rig);
    warm_both(NULL, 0);
    CHECK_OK(mtpool_free(rig.pool, queue_alloc(&queue, SMALL)));
    void *block = queue_alloc(&queue, LARGE);
    run_in_child(find_the_device_gone, block);
    CHECK_OK(mtpool_free(rig.pool, block));
    rig_close(&rig);
}

static void use_while_exiting(void)
{
    use_briefly(NULL, 0);
}

static void exit_amid_threads(void *round)
{
    CHECK_EQ(atexit(use_while_exiting), 0);
    rig.pool = MUST(mtpool_get("host"));
    CHECK_OK(mtpool_configure(rig.pool, "decay=1ms"));
    static struct sleeper *volatile running[2];
    running[0] = sleeper_start(allocate_until_done, NULL);
    running[1] = sleeper_start(manage_until_done, NULL);
    sleep_ms(*(unsigned *)round % 8);
    CHECK(!sleeper_is_asleep(running[0]) && !sleeper_is_asleep(running[1]));
    exit(EXIT_SUCCESS);
}

static void exit_with_threads_running(void)
{
    for (unsigned round = 0; round < (UNDER_SANITIZER ? 3 : 40); round++)
        run_in_child(exit_amid_threads, &round);
}

TAP_MAIN(TAP_CASE(fork_at_any_moment),
         TAP_CASE(a_child_gets_the_sleepers_caches_and_its_own_background_thread),
         ON_GPUS(a_child_leaves_devices_alone), TAP_CASE(exit_with_threads_running))
