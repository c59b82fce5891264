/* Nobody waits for a stalled thread. */
#include "parking.h"
#include "support/checks.h"
#include "support/process.h"
#include "support/threads.h"

#include <mtpool/backend.h>

#include <stdatomic.h>
#include <sys/mman.h>

static mtpool *pool;
static mtpool_stream *streams[2];

static void park_and_empty(struct allocator allocator)
{
    park_a_thread_repeatedly(allocator);
    CHECK_OK(mtpool_configure(pool, "decay=never"));
    CHECK_EVENTUALLY(stats_of(pool).allocated == 0); /* a last pass may still blur the figures */
    CHECK_OK(mtpool_destroy(pool));
}

static void discard(void *context, const char *text, size_t length)
{
    (void)context, (void)text, (void)length;
}

static void sometimes_read_figures(uint64_t choice)
{
    if (choice % 1021 == 0)
        CHECK_OK(mtpool_report(pool, MTPOOL_FORMAT_TEXT, discard, NULL));
    else if (choice % 31 == 0)
        CHECK_NE(stats_of(pool).limit, 0);
}

static void *allocate_plainly(size_t size, uint64_t choice)
{
    sometimes_read_figures(choice);
    return MUST(mtpool_alloc(pool, size));
}

static void release_plainly(void *block, uint64_t choice)
{
    (void)choice;
    CHECK_OK(mtpool_free(pool, block));
}

/* The variant is the pool's options. */
static void without_streams(void)
{
    pool = MUST(mtpool_create("host", tap_variant()));
    park_and_empty((struct allocator){allocate_plainly, release_plainly});
}

/* ---- A device with no lock ----
 * The fake device has one, and a thread parked under it would stop the others. Here a fence is a
 * reading of a clock that each query advances. */

enum {
    QUERIES_PER_FENCE = 4
};

static _Atomic uintptr_t device_clock;

static mtpool_status map_chunk(void *context, size_t size, void **base)
{
    (void)context;
    *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                 -1, 0);
    return *base == MAP_FAILED ? MTPOOL_OUT_OF_MEMORY : MTPOOL_OK;
}

static mtpool_status unmap_chunk(void *context, void *base, size_t size)
{
    (void)context;
    return munmap(base, size) == 0 ? MTPOOL_OK : MTPOOL_DRIVER_ERROR;
}

static mtpool_status synchronize(void *context)
{
    (void)context;
    device_clock += QUERIES_PER_FENCE;
    return MTPOOL_OK;
}

static mtpool_status record_fence(void *context, void *native_stream, void **fence)
{
    (void)context;
    (void)native_stream;
    *fence = (void *)(device_clock + QUERIES_PER_FENCE);
    return MTPOOL_OK;
}

static mtpool_status query_fence(void *context, void *fence)
{
    (void)context;
    return ++device_clock >= (uintptr_t)fence ? MTPOOL_OK : MTPOOL_NOT_READY;
}

static void destroy_fence(void *context, void *fence)
{
    (void)context;
    (void)fence;
}

static void *allocate_on_a_stream(size_t size, uint64_t choice)
{
    sometimes_read_figures(choice);
    size_t stream = choice % (COUNT_OF(streams) + 1);
    return stream < COUNT_OF(streams) ? MUST(mtpool_alloc_async(streams[stream], size))
                                      : MUST(mtpool_alloc(pool, size));
}

static void release_in_any_way(void *block, uint64_t choice)
{
    mtpool_stream *stream = streams[choice % COUNT_OF(streams)];
    switch (choice / COUNT_OF(streams) % 8) {
    case 0:
        CHECK_OK(mtpool_free_deferred(pool, block));
        break;
    case 1:
        CHECK_OK(mtpool_free_idle(pool, block));
        break;
    case 2:
        CHECK_OK(mtpool_record_use(stream, block));
        CHECK_OK(mtpool_free(pool, block));
        break;
    case 3:
        CHECK_OK(mtpool_free(pool, block));
        break;
    default:
        CHECK_OK(mtpool_free_async(stream, block));
    }
}

static void with_streams(void)
{
    static const mtpool_backend device = {.struct_size = sizeof device,
                                          .name = "lockless",
                                          .alignment = 256,
                                          .alloc = map_chunk,
                                          .free = unmap_chunk,
                                          .synchronize = synchronize,
                                          .fence_record = record_fence,
                                          .fence_query = query_fence,
                                          .fence_destroy = destroy_fence};
    pool = MUST(mtpool_create_custom(&device, NULL, tap_variant()));
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        streams[i] = MUST(mtpool_stream_attach(pool, (void *)&streams[i]));
    park_and_empty((struct allocator){allocate_on_a_stream, release_in_any_way});
}

static void in_fresh_pools(void (*test)(void))
{
    for (int pools = UNDER_THREAD_SANITIZER ? 2 : PARKINGS_IN_FRESH_POOLS / PARKINGS; pools--;)
        test();
}

static void fresh_pools_without_streams(void)
{
    in_fresh_pools(without_streams);
}

static void fresh_pools_with_streams(void)
{
    in_fresh_pools(with_streams);
}

/* The third keeps growth and release going all the time. The fixed pools are at most half full. */
#define WITH_EACH_SETTING(test)                                                                    \
    TAP_CASE(test), TAP_VARIANT(test, "cache=0"), TAP_VARIANT(test, "decay=1ms,direct_above=3M"),  \
        TAP_VARIANT(fresh_pools_##test, "reserve=128M,limit=128M"),                                \
        TAP_VARIANT(test, "reserve=128M,limit=128M,cache=0")

TAP_MAIN(WITH_EACH_SETTING(without_streams), WITH_EACH_SETTING(with_streams),
         TAP_VARIANT(without_streams, "profile=on,sample=16K,soft_limit=16M"))
