#include "rig.h"

#include "live_set.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    WARMING_ROUNDS = 1000,
    MOST_BLOCKS = 1 << 18
};

static const struct {
    const char *name;
    struct fake_features features;
} variants[] = {
    {"plain", {0}},
    {"virtual", {.granularity = GRANULE}},
    {"gpu", {.synchronize = true, .fences = true}},
    {"virtual-gpu",
     {.granularity = GRANULE, .synchronize = true, .fences = true, .device_fence = true}},
    {"pinned", {.synchronize = true, .fences = true, .cpu_access = true}},
    {"fences-only", {.fences = true}},
    {"synchronize-only", {.synchronize = true}},
};

struct rig rig_open_bounded(size_t capacity, const char *options)
{
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        if (strcmp(variants[i].name, tap_variant()) != 0)
            continue;
        struct rig rig = {.features = variants[i].features};
        rig.features.capacity = capacity;
        rig.features.packed = capacity != 0;
        rig.device = fake_device_create(rig.features);
        rig.pool = fake_device_pool(rig.device, options);
        return rig;
    }
    tap_fail(__FILE__, __LINE__, "no device for the variant \"%s\"", tap_variant());
}

struct rig rig_open(const char *options)
{
    if (strcmp(tap_variant(), "host") != 0)
        return rig_open_bounded(0, options);
    /* As on the fake devices, no timer changes the figures unless the case asks for one. */
    struct rig rig = {.pool = MUST(mtpool_create("host", options))};
    if (!options || !strstr(options, "decay"))
        CHECK_OK(mtpool_configure(rig.pool, "decay=never"));
    return rig;
}

void rig_close(const struct rig *rig)
{
    mtpool_stats stats = STATS_AT_REST(rig->pool);
    if (rig->device)
        CHECK_EQ(stats.reserved, fake_device_bytes(rig->device));
    CHECK_OK(mtpool_destroy(rig->pool));
    if (rig->device)
        fake_device_destroy(rig->device);
}

static void write_to_file(void *file, const char *text, size_t length)
{
    CHECK_EQ(fwrite(text, 1, length, file), length);
}

uint64_t rig_step_runs(const struct rig *rig, const char *step)
{
    char *report;
    size_t length;
    char key[64];
    FILE *file = open_memstream(&report, &length);
    CHECK_OK(mtpool_report(rig->pool, MTPOOL_FORMAT_JSON, write_to_file, file));
    fclose(file);
    snprintf(key, sizeof key, "\"%s\":", step);
    CHECK_CONTAINS(report, key);
    uint64_t runs = strtoull(strstr(report, key) + strlen(key), NULL, 10);
    free(report);
    return runs;
}

/* Returns the block's usable size. */
static size_t check_ready(const struct rig *rig, const void *block, const struct fake_stream *user)
{
    size_t size = mtpool_usable_size(rig->pool, block);
    CHECK(size);
    if (rig->device &&
        fake_device_is_busy(rig->device, block, size, rig->features.cpu_access ? NULL : user))
        tap_fail(__FILE__, __LINE__, "%zu bytes at %p were handed out under unfinished work", size,
                 block);
    return size;
}

void *rig_alloc(const struct rig *rig, size_t size)
{
    void *block = MUST(mtpool_alloc(rig->pool, size));
    CHECK_GE(check_ready(rig, block, NULL), size);
    return block;
}

void rig_warm(const struct rig *rig, size_t size)
{
    for (int round = 0; round < WARMING_ROUNDS; round++)
        CHECK_OK(mtpool_free(rig->pool, rig_alloc(rig, size)));
}

struct queue queue_open(const struct rig *rig)
{
    struct fake_stream *native = fake_stream_create(rig->device);
    return (struct queue){rig, native, MUST(mtpool_stream_attach(rig->pool, native))};
}

void queue_close(const struct queue *queue)
{
    CHECK_OK(mtpool_stream_detach(queue->stream));
    fake_stream_destroy(queue->native);
}

void queue_use_new(const struct queue *queue, const void *block)
{
    fake_stream_launch(queue->native, block, check_ready(queue->rig, block, queue->native));
}

void *queue_alloc(const struct queue *queue, size_t size)
{
    void *block = MUST(mtpool_alloc_async(queue->stream, size));
    CHECK_GE(mtpool_usable_size(queue->rig->pool, block), size);
    queue_use_new(queue, block);
    return block;
}

size_t queue_exhaust(const struct queue *queue, size_t size, uint64_t flags)
{
    mtpool *pool = queue->rig->pool;
    struct live_set live = LIVE_SET_INIT;
    void **blocks = calloc(MOST_BLOCKS, sizeof *blocks);
    CHECK(blocks);
    size_t count = 0;
    bool all_idle = true;
    for (void *block; (block = mtpool_alloc_with(
                           pool, size, REQUEST(.flags = flags, .stream = queue->stream)));) {
        size_t usable = check_ready(queue->rig, block, queue->native);
        live_set_add(&live, block, usable);
        all_idle &= !queue->native || !fake_device_is_busy(queue->rig->device, block, usable, NULL);
        blocks[count++] = block;
        CHECK(count < MOST_BLOCKS);
    }
    for (size_t i = 0; i < count; i++) {
        live_set_remove(&live, blocks[i]);
        CHECK_OK(all_idle ? mtpool_free_idle(pool, blocks[i]) : mtpool_free(pool, blocks[i]));
    }
    free((void *)blocks);
    return count * size;
}

size_t rig_exhaust(const struct rig *rig, size_t size, uint64_t flags)
{
    return queue_exhaust(&(struct queue){.rig = rig}, size, flags);
}

void queue_check_all_available(const struct queue *queue, size_t size, uint64_t flags)
{
    mtpool *pool = queue->rig->pool;
    size_t slivers = size < LARGE ? 64 * KIB : 0;
    CHECK_GE(queue_exhaust(queue, size, flags) + slivers, stats_of(pool).limit);
    if (!queue->stream && !flags)
        CHECK_EQ(STATS_AT_REST(pool).pending, 0);
}

void rig_check_all_available(const struct rig *rig, size_t size, uint64_t flags)
{
    queue_check_all_available(&(struct queue){.rig = rig}, size, flags);
}
