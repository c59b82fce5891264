#include "tool/worker.h"

#include "tool/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    SOAK_SIZE_RANGES = 8,
    STAMPS = 4
};

static const struct workload_settings *settings_of(const struct worker *worker)
{
    return &worker->workload->settings;
}

uint64_t worker_random_below(struct worker *worker, uint64_t bound)
{
    return next_random(&worker->random) % bound;
}

bool worker_one_in(struct worker *worker, size_t cases)
{
    return cases && worker_random_below(worker, cases) == 0;
}

/* ---- Errors ---- */

/* The run stops, since nothing that follows an error can be trusted. */
void workload_note_error(struct workload *workload, char *text)
{
    atomic_store(&workload->stopping, true);
    if (atomic_fetch_add(&workload->errors, 1) == 0)
        workload->first_error = text;
    else
        free(text);
}

static bool check_status(struct workload *workload, const char *call, mtpool_status status,
                         unsigned allowed)
{
    if (status != MTPOOL_OK && !(allowed & STATUS_BIT(status)))
        workload_note_error(workload, new_text("%s failed: %s", call, mtpool_last_error()));
    return status == MTPOOL_OK;
}

bool workload_check(struct workload *workload, const char *call, mtpool_status status)
{
    return check_status(workload, call, status, workload->settings.allowed_failures);
}

static void check_free(struct worker *worker, mtpool_status status)
{
    check_status(worker->workload, "a free", status, 0);
}

/* ---- Streams ---- */

struct stream *stream_open(struct workload *workload, size_t number, struct stream *older)
{
    const struct workload_settings *settings = &workload->settings;
    struct stream *stream = new_array(1, sizeof *stream);
    pthread_mutex_init(&stream->lock, NULL);
    stream->older = older;
    stream->native = settings->device->create_stream(settings->context, number);
    stream->attached = mtpool_stream_attach(settings->pool, stream->native);
    if (!stream->attached) {
        workload_check(workload, "an attach", mtpool_last_status());
        if (settings->device->destroy_stream)
            settings->device->destroy_stream(stream->native);
    }
    return stream;
}

bool stream_close(struct workload *workload, struct stream *stream)
{
    if (!stream || !stream->attached)
        return true;
    if (!workload_check(workload, "a detach", mtpool_stream_detach(stream->attached)))
        return false;
    pthread_mutex_lock(&stream->lock);
    stream->attached = NULL;
    if (workload->settings.device->destroy_stream)
        workload->settings.device->destroy_stream(stream->native);
    pthread_mutex_unlock(&stream->lock);
    return true;
}

/* Gives one of the shared streams, the worker's own, or NULL for no stream. */
static struct stream *pick_stream(struct worker *worker)
{
    size_t shared = settings_of(worker)->shared_streams;
    size_t choice = worker_random_below(worker, shared + 2);
    struct stream *stream = choice < shared    ? worker->workload->shared_streams[choice]
                            : choice == shared ? worker->streams
                                               : NULL;
    return stream && stream->attached ? stream : NULL;
}

/* Locks a stream, which may be another worker's. False, with nothing locked, if it is destroyed. */
static bool lock_if_alive(struct stream *stream)
{
    pthread_mutex_lock(&stream->lock);
    if (stream->attached)
        return true;
    pthread_mutex_unlock(&stream->lock);
    return false;
}

/* Queues work on the block in `stream`, ordered after the work of the stream that used it last. If
 * that stream has been destroyed, nothing can be ordered after it, so this queues nothing and
 * returns false. */
static bool launch(struct worker *worker, struct block *block, struct stream *stream)
{
    const struct workload_device *device = settings_of(worker)->device;
    struct stream *previous = block->last_user;
    if (!device->launch)
        return true;
    if (previous && !lock_if_alive(previous))
        return false;
    device->launch(stream->native, block->extent.base, block->extent.size,
                   previous ? previous->native : NULL);
    if (previous)
        pthread_mutex_unlock(&previous->lock);
    block->last_user = stream;
    return true;
}

/* A program may free a block on a stream only if that stream is ordered after the allocation. */
static bool order_after_allocation(struct worker *worker, struct block *block,
                                   struct stream *stream)
{
    const struct workload_device *device = settings_of(worker)->device;
    if (!device->wait || !block->first_user)
        return true;
    if (!lock_if_alive(block->first_user))
        return false;
    device->wait(stream->native, block->first_user->native);
    pthread_mutex_unlock(&block->first_user->lock);
    return true;
}

void worker_finish_stream(struct worker *worker)
{
    struct stream *stream = pick_stream(worker);
    if (stream && settings_of(worker)->device->finish)
        settings_of(worker)->device->finish(stream->native);
}

void worker_use_block(struct worker *worker, struct block *block)
{
    struct stream *stream = pick_stream(worker);
    if (!stream || !block->extent.base)
        return;
    char *inside = block->extent.base + worker_random_below(worker, block->requested);
    if (workload_check(worker->workload, "recording a use",
                       mtpool_record_use(stream->attached, inside))) {
        block->has_recorded_uses = true;
        launch(worker, block, stream);
    }
}

/* ---- Checking blocks ---- */

static bool is_busy(struct worker *worker, const void *base, size_t size, struct stream *stream)
{
    const struct workload_settings *settings = settings_of(worker);
    return settings->device->is_busy &&
           settings->device->is_busy(settings->context, base, size, stream ? stream->native : NULL);
}

/* Catches early reuse. It is an error if unfinished work makes new memory unsafe for `stream` or,
 * if that is NULL, for the CPU. */
static void check_idle(struct worker *worker, const void *base, size_t size, struct stream *stream)
{
    if (is_busy(worker, base, size, stream))
        workload_note_error(worker->workload,
                            new_text("the device is still using new memory at %p", base));
}

static char *stamp_address(const struct block *block, size_t nth)
{
    size_t last_word = block->extent.size / sizeof block->stamp - 1;
    return block->extent.base + last_word * nth / (STAMPS - 1) * sizeof block->stamp;
}

/* Stamps catch what the check for overlaps cannot: that the pool gave back a live block's pages, or
 * wrote to them. Returns how many stamps the block has. */
static size_t stamp_count(const struct worker *worker, const struct block *block)
{
    return settings_of(worker)->cpu_access && block->extent.size >= sizeof block->stamp ? STAMPS
                                                                                        : 0;
}

static char *find_fault(struct workload *workload, const struct block *block)
{
    const struct extent *extent = &block->extent;
    struct extent other;
    if (extent->size < block->requested)
        return new_text("block %p has %zu usable bytes, of %zu requested", (void *)extent->base,
                        extent->size, block->requested);
    if (block->alignment && (uintptr_t)extent->base % block->alignment != 0)
        return new_text("block %p is not aligned to %zu", (void *)extent->base, block->alignment);
    if (!live_blocks_add(workload->live_blocks, extent, &other))
        return new_text("block %p of %zu bytes overlaps live block %p of %zu bytes",
                        (void *)extent->base, extent->size, (void *)other.base, other.size);
    return NULL;
}

/* Checks a new block, adds it to the live ones and stamps it. */
static void start_tracking(struct worker *worker, struct block *block)
{
    block->extent.size = mtpool_usable_size(settings_of(worker)->pool, block->extent.base);
    char *fault = find_fault(worker->workload, block);
    if (fault) {
        workload_note_error(worker->workload, fault);
        block->extent.base = NULL;
        return;
    }
    for (size_t i = 0; i < stamp_count(worker, block); i++)
        memcpy(stamp_address(block, i), &block->stamp, sizeof block->stamp);
}

static void stop_tracking(struct worker *worker, const struct block *block)
{
    for (size_t i = 0; i < stamp_count(worker, block); i++)
        if (memcmp(stamp_address(block, i), &block->stamp, sizeof block->stamp) != 0)
            workload_note_error(worker->workload,
                                new_text("live block %p was overwritten at %p",
                                         (void *)block->extent.base, stamp_address(block, i)));
    live_blocks_remove(worker->workload->live_blocks, &block->extent);
}

/* ---- Allocating ---- */

/* The logarithm of the size is uniform between those of the smallest and largest sizes. A soak,
 * which is a long run, uses only a quarter of that interval at a time. Each shift jumps to another
 * of SOAK_SIZE_RANGES such quarters, which overlap. */
static size_t pick_size(struct worker *worker)
{
    struct size_range sizes = settings_of(worker)->sizes;
    double position = ldexp((double)(next_random(&worker->random) >> 11), -53);
    if (settings_of(worker)->soak) {
        unsigned range = 3 * atomic_load_explicit(&worker->workload->shifts, memory_order_relaxed);
        position = (position + 3.0 * (range % SOAK_SIZE_RANGES) / (SOAK_SIZE_RANGES - 1)) / 4;
    }
    double spread = (double)sizes.largest / (double)sizes.smallest;
    return (size_t)((double)sizes.smallest * pow(spread, position));
}

static void allocate(struct worker *worker, struct block *block, struct stream *stream)
{
    const struct workload_settings *settings = settings_of(worker);
    *block = (struct block){.first_user = stream, .stamp = next_random(&worker->random)};
    size_t size = block->requested = pick_size(worker);
    if (worker_one_in(worker, settings->blocks_per_special_request)) {
        unsigned most_bits = (unsigned)__builtin_ctzll(settings->largest_alignment);
        block->alignment = (size_t)1 << worker_random_below(worker, most_bits + 1);
        const mtpool_request request = {
            .struct_size = sizeof request,
            .stream = stream ? stream->attached : NULL,
            .alignment = block->alignment,
            .preferred = worker_one_in(worker, 2) ? worker->last_freed : NULL,
        };
        block->extent.base = mtpool_alloc_with(settings->pool, size, &request);
    } else {
        block->extent.base = stream ? mtpool_alloc_async(stream->attached, size)
                                    : mtpool_alloc(settings->pool, size);
    }
    if (block->extent.base) {
        atomic_fetch_add_explicit(&worker->allocations, 1, memory_order_relaxed);
    } else {
        atomic_fetch_add(&worker->workload->refusals, 1);
        check_status(worker->workload, "an allocation", mtpool_last_status(),
                     settings->allowed_refusals);
    }
}

/* The checks take locks. If they came between the calls to the pool, threads would rarely be inside
 * the pool together, and races would be missed. So here and in worker_free_blocks(), a whole batch
 * of allocations or frees is made with no checks in between. */
void worker_allocate_blocks(struct worker *worker, struct block **blocks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        allocate(worker, blocks[i], pick_stream(worker));
    for (size_t i = 0; i < count; i++) {
        struct block *block = blocks[i];
        if (block->extent.base)
            start_tracking(worker, block);
        if (!block->extent.base)
            continue;
        check_idle(worker, block->extent.base, block->extent.size, block->first_user);
        if (block->first_user)
            launch(worker, block, block->first_user);
    }
}

/* ---- Freeing ---- */

/* The block may next be used on any stream, so no work at all may touch the bytes that it gains. */
static void resize(struct worker *worker, struct block *block)
{
    size_t old_size = block->extent.size;
    size_t size = 1 + worker_random_below(worker, 2 * old_size);
    stop_tracking(worker, block);
    bool is_resized =
        mtpool_resize(settings_of(worker)->pool, block->extent.base, size) == MTPOOL_OK;
    block->requested = is_resized ? size : old_size;
    start_tracking(worker, block);
    if (!is_resized && block->extent.size != old_size)
        workload_note_error(worker->workload, new_text("a resize failed, but changed block %p",
                                                       (void *)block->extent.base));
    if (block->extent.base && block->extent.size > old_size)
        check_idle(worker, block->extent.base + old_size, block->extent.size - old_size, NULL);
}

static mtpool_status free_some_way(struct worker *worker, struct block *block)
{
    const struct workload_settings *settings = settings_of(worker);
    struct stream *stream = pick_stream(worker);
    void *base = block->extent.base;
    uint64_t way = worker_random_below(worker, 8);
    if (way < 3 && stream && order_after_allocation(worker, block, stream)) {
        /* Skip the launch if the block has recorded uses. It would order this stream after them,
         * and so hide a pool that fails to wait for them itself. */
        if (!block->has_recorded_uses)
            launch(worker, block, stream);
        return mtpool_free_async(stream->attached, base);
    }
    if (way == 3 && stream && !settings->device->lacks_deferred_free) {
        launch(worker, block, stream);
        return mtpool_free_deferred(settings->pool, base);
    }
    if (way == 4 && !is_busy(worker, base, block->extent.size, NULL))
        return mtpool_free_idle(settings->pool, base);
    return mtpool_free(settings->pool, base);
}

size_t worker_free_blocks(struct worker *worker, struct block **blocks, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (blocks[i]->extent.base && worker_one_in(worker, settings_of(worker)->blocks_per_resize))
            resize(worker, blocks[i]);
        if (blocks[i]->extent.base)
            stop_tracking(worker, blocks[i]);
    }
    size_t freed = 0;
    for (size_t i = 0; i < count; i++) {
        if (!blocks[i]->extent.base)
            continue;
        check_free(worker, free_some_way(worker, blocks[i]));
        worker->last_freed = blocks[i]->extent.base;
        blocks[i]->extent.base = NULL;
        freed++;
    }
    return freed;
}

/* ---- Graphs. Freed or not, a graph's blocks count as live for as long as it may replay. ---- */

static void allocate_in_capture(struct worker *worker, void *capture, struct block *block)
{
    allocate(worker, block, worker->streams);
    if (!block->extent.base)
        return;
    check_idle(worker, block->extent.base, block->requested, NULL);
    settings_of(worker)->device->capture_launch(capture, worker->streams->native,
                                                block->extent.base, block->requested);
}

static void capture(struct worker *worker, struct stream *stream)
{
    const struct workload_settings *settings = settings_of(worker);
    void *capture = settings->device->begin_capture(stream->native);
    struct block temporary;
    allocate_in_capture(worker, capture, &temporary);
    check_free(worker, mtpool_free(settings->pool, temporary.extent.base));
    for (size_t i = 0; i < BLOCKS_PER_GRAPH; i++) {
        allocate_in_capture(worker, capture, &worker->graph_blocks[i]);
        if (worker->graph_blocks[i].extent.base)
            start_tracking(worker, &worker->graph_blocks[i]);
    }

    /* Some are freed in the capture, some after it, and the rest after the graph pool. */
    size_t freed = worker_random_below(worker, BLOCKS_PER_GRAPH + 1);
    for (size_t i = 0; i < freed; i++)
        check_free(worker,
                   mtpool_free_async(stream->attached, worker->graph_blocks[i].extent.base));
    worker->graph = settings->device->end_capture(capture, stream->native);
    check_status(worker->workload, "ending a capture", mtpool_capture_end(stream->attached), 0);
    for (; freed < BLOCKS_PER_GRAPH && worker_one_in(worker, 2); freed++)
        check_free(worker, mtpool_free(settings->pool, worker->graph_blocks[freed].extent.base));
    worker->freed_graph_blocks = freed;
}

void worker_capture_graph(struct worker *worker)
{
    struct stream *stream = worker->streams;
    worker_destroy_graph(worker);
    if (!lock_if_alive(stream))
        return;
    mtpool_graph_pool *graph_pool = mtpool_graph_pool_create(settings_of(worker)->pool);
    if (workload_check(worker->workload, "beginning a capture",
                       mtpool_capture_begin(stream->attached, graph_pool))) {
        worker->graph_pool = graph_pool;
        capture(worker, stream);
    } else {
        mtpool_graph_pool_destroy(graph_pool);
    }
    pthread_mutex_unlock(&stream->lock);
}

void worker_destroy_graph(struct worker *worker)
{
    const struct workload_settings *settings = settings_of(worker);
    if (!worker->graph_pool)
        return;
    for (size_t i = 0; i < BLOCKS_PER_GRAPH; i++)
        if (worker->graph_blocks[i].extent.base)
            stop_tracking(worker, &worker->graph_blocks[i]);
    settings->device->destroy_graph(worker->graph);
    check_status(worker->workload, "destroying a graph pool",
                 mtpool_graph_pool_destroy(worker->graph_pool), 0);
    worker->graph_pool = NULL;
    for (size_t i = worker->freed_graph_blocks; i < BLOCKS_PER_GRAPH; i++)
        check_free(worker, mtpool_free(settings->pool, worker->graph_blocks[i].extent.base));
}
