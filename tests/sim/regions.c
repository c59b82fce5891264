/* Trees of address ranges that do not overlap. */
#include "sim/regions.h"

#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>

static int compare(const void *left, const void *right)
{
    const struct region *a = left;
    const struct region *b = right;
    return (a->start >= b->start + b->size) - (a->start + a->size <= b->start);
}

struct region *region_find(void *const *tree, uintptr_t start, size_t size)
{
    struct region **found = tfind(&(struct region){.start = start, .size = size}, tree, compare);
    return found ? *found : NULL;
}

void region_add(void **tree, struct region region)
{
    struct region *copy = model_new(sizeof *copy);
    *copy = region;
    REQUIRE(tsearch(copy, tree, compare), "the simulator is out of memory");
}

void region_drop(void **tree, struct region *region)
{
    tdelete(region, tree, compare);
    if (region->backing)
        munmap(region->backing, region->backing_size);
    free(region);
}

bool region_place(struct region *region, size_t alignment, int protection)
{
    region->backing_size = region->size + 2 * alignment;
    region->backing = mmap(NULL, region->backing_size, protection,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    region->start = (((uintptr_t)region->backing + alignment - 1) & ~(alignment - 1)) | alignment;
    return region->backing != MAP_FAILED;
}
