/* The fake device's streams and fences. All unfinished work is one list, newest first, so a single
 * walk finds everything that comes before a point on a stream. */
#include "fake_state.h"

#include <stdlib.h>
#include <time.h>

enum {
    LONGEST_HOLD_SECONDS = 20
};

/* Apart from its handle, which a later stream may get. */
struct fake_queue {
    struct fake_queue *next;
    uint64_t reached_by; /* the latest walk that found it */
};

struct fake_stream {
    struct fake_stream *next;
    struct fake_device *device;
    struct fake_queue *queue;
    bool destroyed;
    bool capturing;
};

struct fake_work {
    struct fake_work *older;
    struct fake_queue *queue;
    uint64_t time;
    uintptr_t start;
    size_t size;
    struct fake_queue *waits_for;
    bool is_hold;
    bool marked;
};

/* All work up to a time, on one queue or, with none, on all. */
struct point {
    struct fake_queue *queue;
    uint64_t time;
};

struct fake_fence {
    struct fake_fence *next;
    struct point point;
    unsigned queries;
};

enum backlog {
    NO_WORK,
    SOME_WORK,
    HELD_WORK
};

static enum backlog mark_work_before(struct fake_device *device, struct point point)
{
    uint64_t walk = ++device->clock;
    enum backlog backlog = NO_WORK;
    if (point.queue)
        point.queue->reached_by = walk;
    for (struct fake_work *work = device->work; work; work = work->older) {
        work->marked =
            work->time <= point.time && (!point.queue || work->queue->reached_by == walk);
        if (!work->marked)
            continue;
        if (work->waits_for)
            work->waits_for->reached_by = walk;
        if (backlog != HELD_WORK)
            backlog = work->is_hold ? HELD_WORK : SOME_WORK;
    }
    return backlog;
}

static void finish_marked_work(struct fake_device *device)
{
    for (struct fake_work **link = &device->work; *link;) {
        struct fake_work *work = *link;
        if (work->marked) {
            *link = work->older;
            free(work);
        } else {
            link = &work->older;
        }
    }
}

bool fake_work_touches(struct fake_device *device, uintptr_t start, size_t size,
                       const struct fake_stream *user)
{
    if (user)
        mark_work_before(device, (struct point){user->queue, device->clock});
    for (const struct fake_work *work = device->work; work; work = work->older)
        if (!(user && work->marked) && work->start < start + size &&
            start < work->start + work->size)
            return true;
    return false;
}

bool fake_device_is_busy(struct fake_device *device, const void *address, size_t size,
                         const struct fake_stream *user)
{
    pthread_mutex_lock(&device->lock);
    bool busy = fake_work_touches(device, (uintptr_t)address, size, user);
    pthread_mutex_unlock(&device->lock);
    return busy;
}

/* ---- What tests call ---- */

void fake_stream_recreate(struct fake_stream *stream)
{
    struct fake_device *device = stream->device;
    pthread_mutex_lock(&device->lock);
    CHECK(stream->destroyed);
    stream->destroyed = false;
    stream->queue = fake_zeroed(sizeof *stream->queue);
    stream->queue->next = device->queues;
    device->queues = stream->queue;
    pthread_mutex_unlock(&device->lock);
}

struct fake_stream *fake_stream_create(struct fake_device *device)
{
    struct fake_stream *stream = fake_zeroed(sizeof *stream);
    pthread_mutex_lock(&device->lock);
    *stream = (struct fake_stream){.next = device->streams, .device = device, .destroyed = true};
    device->streams = stream;
    pthread_mutex_unlock(&device->lock);
    fake_stream_recreate(stream);
    return stream;
}

void fake_stream_destroy(struct fake_stream *stream)
{
    pthread_mutex_lock(&stream->device->lock);
    stream->destroyed = true;
    pthread_mutex_unlock(&stream->device->lock);
}

static void enqueue(struct fake_stream *stream, struct fake_work description)
{
    struct fake_device *device = stream->device;
    struct fake_work *work = fake_zeroed(sizeof *work);
    *work = description;
    pthread_mutex_lock(&device->lock);
    CHECK(!stream->destroyed);
    work->queue = stream->queue;
    work->time = ++device->clock;
    work->older = device->work;
    device->work = work;
    if (work->size)
        fake_memory_note_use(device, work->start, work->size);
    pthread_mutex_unlock(&device->lock);
}

void fake_stream_launch(struct fake_stream *stream, const void *address, size_t size)
{
    enqueue(stream, (struct fake_work){.start = (uintptr_t)address, .size = size});
}

void fake_stream_wait(struct fake_stream *stream, const struct fake_stream *earlier)
{
    enqueue(stream, (struct fake_work){.waits_for = earlier->queue});
}

void fake_stream_hold(struct fake_stream *stream)
{
    enqueue(stream, (struct fake_work){.is_hold = true});
}

void fake_stream_finish(struct fake_stream *stream)
{
    struct fake_device *device = stream->device;
    pthread_mutex_lock(&device->lock);
    CHECK_NE(mark_work_before(device, (struct point){stream->queue, device->clock}), HELD_WORK);
    finish_marked_work(device);
    pthread_mutex_unlock(&device->lock);
}

void fake_stream_release(struct fake_stream *stream)
{
    struct fake_device *device = stream->device;
    pthread_mutex_lock(&device->lock);
    for (struct fake_work *work = device->work; work; work = work->older)
        if (work->queue == stream->queue)
            work->is_hold = false;
    pthread_cond_broadcast(&device->hold_ended);
    pthread_mutex_unlock(&device->lock);
    fake_stream_finish(stream);
}

void fake_stream_set_capturing(struct fake_stream *stream, bool capturing)
{
    pthread_mutex_lock(&stream->device->lock);
    CHECK_NE(stream->capturing, capturing);
    stream->capturing = capturing;
    stream->device->captures += capturing ? 1 : SIZE_MAX;
    pthread_mutex_unlock(&stream->device->lock);
}

/* ---- What the pool calls ---- */

static mtpool_status synchronize(void *context)
{
    struct fake_device *device = context;
    mtpool_status status = fake_enter(device, FAKE_SYNCHRONIZE);
    FAKE_REQUIRE(!device->captures, "a synchronize during a capture");
    if (status != MTPOOL_OK)
        return fake_leave(device, status);

    struct point start = {.time = device->clock};
    struct timespec deadline = {.tv_sec = time(NULL) + LONGEST_HOLD_SECONDS};
    while (mark_work_before(device, start) == HELD_WORK)
        FAKE_REQUIRE(pthread_cond_timedwait(&device->hold_ended, &device->lock, &deadline) == 0,
                     "a synchronize waits for a stream that the test holds");
    finish_marked_work(device);
    if (start.time > device->synchronized)
        device->synchronized = start.time;
    return fake_leave(device, MTPOOL_OK);
}

static struct fake_fence *new_fence(struct fake_device *device, struct fake_queue *queue)
{
    struct fake_fence *fence = fake_zeroed(sizeof *fence);
    *fence = (struct fake_fence){.next = device->fences, .point = {queue, device->clock}};
    device->fences = fence;
    device->live_fences++;
    return fence;
}

static struct fake_fence **link_to_fence(struct fake_device *device, const void *fence)
{
    struct fake_fence **link = &device->fences;
    while (*link && *link != fence)
        link = &(*link)->next;
    FAKE_REQUIRE(*link, "%p is not a live fence", fence);
    return link;
}

static void require_live(const struct fake_device *device, const struct fake_stream *stream)
{
    FAKE_REQUIRE(stream && stream->device == device, "a stream of another device");
    FAKE_REQUIRE(!stream->destroyed, "a destroyed stream was used");
}

static mtpool_status fence_record(void *device, void *native_stream, void **fence)
{
    const struct fake_stream *stream = native_stream;
    mtpool_status status = fake_enter(device, FAKE_FENCE_RECORD);
    require_live(device, stream);
    if (status == MTPOOL_OK && stream->capturing)
        status = MTPOOL_NOT_READY;
    if (status == MTPOOL_OK)
        *fence = new_fence(device, stream->queue);
    return fake_leave(device, status);
}

static mtpool_status fence_record_device(void *context, void **fence)
{
    struct fake_device *device = context;
    mtpool_status status = fake_enter(device, FAKE_FENCE_RECORD_DEVICE);
    FAKE_REQUIRE(!device->captures, "a fence of the whole device during a capture");
    if (status == MTPOOL_OK)
        *fence = new_fence(device, NULL);
    return fake_leave(device, status);
}

static mtpool_status fence_query(void *device, void *handle)
{
    mtpool_status status = fake_enter(device, FAKE_FENCE_QUERY);
    struct fake_fence *fence = *link_to_fence(device, handle);
    if (status != MTPOOL_OK)
        return fake_leave(device, status);
    enum backlog backlog = mark_work_before(device, fence->point);
    if (backlog == HELD_WORK || (backlog == SOME_WORK && ++fence->queries < FAKE_PATIENCE))
        return fake_leave(device, MTPOOL_NOT_READY);
    finish_marked_work(device);
    return fake_leave(device, MTPOOL_OK);
}

static void fence_destroy(void *context, void *handle)
{
    struct fake_device *device = context;
    fake_enter(device, FAKE_FENCE_DESTROY);
    struct fake_fence **link = link_to_fence(device, handle);
    struct fake_fence *fence = *link;
    *link = fence->next;
    free(fence);
    device->live_fences--;
    fake_leave(device, MTPOOL_OK);
}

static mtpool_status stream_check(void *device, void *native_stream)
{
    mtpool_status status = fake_enter(device, FAKE_STREAM_CHECK);
    if (!native_stream)
        return fake_leave(device, MTPOOL_INVALID_ARGUMENT);
    require_live(device, native_stream);
    return fake_leave(device, status);
}

void fake_streams_open(struct fake_device *device)
{
    pthread_cond_init(&device->hold_ended, NULL);
    mtpool_backend *backend = &device->backend;
    if (device->features.synchronize)
        backend->synchronize = synchronize;
    if (device->features.fences) {
        backend->fence_record = fence_record;
        backend->fence_query = fence_query;
        backend->fence_destroy = fence_destroy;
        backend->stream_check = stream_check;
    }
    if (device->features.device_fence)
        backend->fence_record_device = fence_record_device;
}

void fake_streams_close(struct fake_device *device)
{
    FAKE_REQUIRE(!device->live_fences, "%zu fences were never destroyed", device->live_fences);
    mark_work_before(device, (struct point){.time = device->clock});
    finish_marked_work(device);
    while (device->streams) {
        struct fake_stream *stream = device->streams;
        device->streams = stream->next;
        free(stream);
    }
    while (device->queues) {
        struct fake_queue *queue = device->queues;
        device->queues = queue->next;
        free(queue);
    }
    pthread_cond_destroy(&device->hold_ended);
}
