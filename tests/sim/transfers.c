/* Moves the data of a copy or a fill, at the moment when it finishes. */
#include "sim/queues.h"
#include "sim/regions.h"

#include <string.h>

static char buffer[256 << 10];

static bool is_skipped(struct model_span span)
{
    return span.width * span.rows > sim_machine()->copy_limit;
}

void transfers_stage(struct work *work)
{
    struct model_span from = work->read;
    work->read = (struct model_span){.user = MODEL_PAGEABLE};
    if (is_skipped(from))
        return;
    char *staged = work->staged = model_new(from.width * from.rows);
    for (size_t row = 0; row < from.rows; row++)
        memcpy(staged + row * from.width, (void *)(from.start + row * from.pitch), from.width);
    work->read =
        (struct model_span){(uintptr_t)staged, from.width, from.rows, from.width, MODEL_PAGEABLE};
}

/* NULL for the host's memory. Shortens `size` to what the region holds. */
static const struct region *device_region(uintptr_t address, size_t *size)
{
    const struct region *region = region_find(&model_memory, address, 1);
    if (!region || region->device == MODEL_PINNED)
        return NULL;
    REQUIRE(region->kind != REGION_OF_OTHER_PROCESS ||
                contents_label(region->contents).kind == LABEL_ALLOCATION,
            "%p is used after the process that shared it has freed it", (void *)address);
    size_t left = region->start + region->size - address;
    *size = *size < left ? *size : left;
    return region;
}

/* Returns how many bytes it has done. */
static size_t perform_piece(const struct work *work, uintptr_t to, uintptr_t from, size_t size)
{
    const struct region *target = device_region(to, &size);
    const struct region *source = work->kind == WORK_COPY ? device_region(from, &size) : NULL;
    const void *bytes = buffer;
    if (work->kind == WORK_FILL)
        memset(buffer, work->byte, size);
    else if (source)
        contents_read(source->contents, from - source->start, buffer, size);
    else
        bytes = (void *)from;
    if (target)
        contents_write(target->contents, to - target->start, bytes, size);
    else
        memmove((void *)to, bytes, size);
    return size;
}

void transfers_perform(const struct work *work)
{
    struct model_span to = work->written;
    struct model_span from = work->read;
    if (is_skipped(to))
        return;
    for (size_t row = 0; row < to.rows; row++)
        for (size_t done = 0; done < to.width;) {
            size_t left = to.width - done;
            done += perform_piece(work, to.start + row * to.pitch + done,
                                  from.start + row * from.pitch + done,
                                  left < sizeof buffer ? left : sizeof buffer);
        }
}
