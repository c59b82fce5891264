#include "base/meta.h"

#include "base/assert.h"
#include "base/os.h"

#include <string.h>

enum {
    SMALLEST_REGION = 128 << 10,
    LARGEST_REGION = 16 << 20,
    OWN_REGION_ABOVE = 32 << 10,
    /* Records use the steps of the size classes, multiplied so that the smallest is a cache
     * line. */
    SCALE = MTP_CACHE_LINE / MTP_QUANTUM
};

struct mtp_meta_region {
    struct mtp_link link;
    size_t size;
    _Atomic size_t used; /* may exceed `size`, after requests that did not fit */
} MTP_OWN_LINE;

struct mtp_meta mtp_process_meta;

static size_t step_of(size_t size)
{
    return mtp_step_of((size + SCALE - 1) / SCALE);
}

static struct mtp_meta_region *map_region(size_t room, size_t taken)
{
    struct mtp_meta_region *region = mtp_os_map(sizeof *region + room);
    if (region) {
        region->size = room;
        store_relaxed(&region->used, taken);
    }
    return region;
}

static void *take_own_region(struct mtp_meta *meta, size_t size)
{
    struct mtp_meta_region *region = map_region(size, size);
    if (!region)
        return NULL;
    mtp_mpsc_stack_push(&meta->regions, &region->link);
    return region + 1;
}

/* Cuts a record from the current region, or maps a new region. Regions grow with the total size, to
 * keep their number small. */
static void *take_fresh(struct mtp_meta *meta, size_t size)
{
    if (size > OWN_REGION_ABOVE)
        return take_own_region(meta, size);
    /* Pairs with the compare-and-swap below. */
    struct mtp_meta_region *region = load_acquire(&meta->current);
    for (;;) {
        if (region) {
            size_t offset = add_relaxed(&region->used, size);
            if (offset + size <= region->size)
                return (char *)(region + 1) + offset;
        }
        size_t room = align_up(load_relaxed(&meta->bytes) / 2 + 1, SMALLEST_REGION);
        struct mtp_meta_region *next =
            map_region(min_size(room, LARGEST_REGION) - sizeof *next, size);
        if (!next)
            return NULL;
        if (compare_swap(&meta->current, &region, next)) {
            mtp_mpsc_stack_push(&meta->regions, &next->link);
            return next + 1;
        }
        mtp_os_unmap(next, sizeof *next + next->size);
    }
}

void *mtp_meta_try_alloc(struct mtp_meta *meta, size_t size, bool zeroed)
{
    size_t step = step_of(size);
    if (step >= countof(meta->unused) || mtp_metadata_must_fail())
        return NULL;

    void *record = mtp_stack_pop(&meta->unused[step]);
    if (record)
        return zeroed ? memset(record, 0, size) : record;

    size_t rounded = mtp_step_size(step) * SCALE;
    record = take_fresh(meta, rounded);
    if (!record)
        return NULL;
    add_relaxed(&meta->bytes, rounded);
    return record;
}

void *mtp_meta_try_alloc_sparse(struct mtp_meta *meta, size_t size)
{
    return mtp_metadata_must_fail() ? NULL : take_own_region(meta, size);
}

void mtp_meta_free(struct mtp_meta *meta, void *record, size_t size)
{
    MTP_ASSERT(record && (uintptr_t)record % MTP_CACHE_LINE == 0);
    mtp_stack_push(&meta->unused[step_of(size)], record);
}

void mtp_meta_destroy(struct mtp_meta *meta)
{
    struct mtp_link *regions = mtp_mpsc_stack_take_all(&meta->regions);
    for (struct mtp_link *link; (link = mtp_list_pop(&regions));) {
        struct mtp_meta_region *region = container_of(link, struct mtp_meta_region, link);
        mtp_os_unmap(region, sizeof *region + region->size);
    }
}
