/* The set is sharded, so that threads seldom wait for each other. Addresses are cut into equal
 * cells, which are dealt out to the shards in turn. An extent is entered in the shard of every cell
 * that it touches, so two extents that overlap always have a shard in common. */
#include "tool/live_blocks.h"

#include "tool/command.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

enum {
    SHARDS = 251,
    SMALLEST_CELL = 64 * 1024,
    CELLS_OF_THE_LARGEST = 8
};

struct shard {
    pthread_mutex_t lock;
    void *tree;
};

struct live_blocks {
    size_t cell_size;
    struct shard shards[SHARDS];
};

struct live_blocks *live_blocks_create(size_t largest_size)
{
    struct live_blocks *set = new_array(1, sizeof *set);
    set->cell_size = SMALLEST_CELL + largest_size / CELLS_OF_THE_LARGEST;
    for (size_t i = 0; i < SHARDS; i++)
        pthread_mutex_init(&set->shards[i].lock, NULL);
    return set;
}

static void keep_extent(void *extent)
{
    (void)extent;
}

void live_blocks_destroy(struct live_blocks *set)
{
    for (size_t i = 0; i < SHARDS; i++)
        tdestroy(set->shards[i].tree, keep_extent);
    free(set);
}

/* Extents that overlap are equal. */
static int compare_extents(const void *first, const void *second)
{
    const struct extent *left = first;
    const struct extent *right = second;
    if ((uintptr_t)left->base + left->size <= (uintptr_t)right->base)
        return -1;
    return (uintptr_t)right->base + right->size <= (uintptr_t)left->base;
}

static size_t shards_touched(const struct live_blocks *set, const struct extent *extent)
{
    size_t offset = (uintptr_t)extent->base % set->cell_size;
    size_t cells = (offset + extent->size - 1) / set->cell_size + 1;
    return cells < SHARDS ? cells : SHARDS;
}

static struct shard *lock_shard(struct live_blocks *set, const struct extent *extent, size_t nth)
{
    size_t cell = (uintptr_t)extent->base / set->cell_size + nth;
    struct shard *shard = &set->shards[cell % SHARDS];
    pthread_mutex_lock(&shard->lock);
    return shard;
}

static void remove_from_shards(struct live_blocks *set, const struct extent *extent, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct shard *shard = lock_shard(set, extent, i);
        tdelete(extent, &shard->tree, compare_extents);
        pthread_mutex_unlock(&shard->lock);
    }
}

bool live_blocks_add(struct live_blocks *set, const struct extent *extent,
                     struct extent *overlapped)
{
    for (size_t i = 0, count = shards_touched(set, extent); i < count; i++) {
        struct shard *shard = lock_shard(set, extent, i);
        const struct extent **found = tsearch(extent, &shard->tree, compare_extents);
        if (!found)
            give_up("no host memory for the set of live blocks");
        bool entered = *found == extent;
        if (!entered)
            *overlapped = **found;
        pthread_mutex_unlock(&shard->lock);
        if (!entered) {
            remove_from_shards(set, extent, i);
            return false;
        }
    }
    return true;
}

void live_blocks_remove(struct live_blocks *set, const struct extent *extent)
{
    remove_from_shards(set, extent, shards_touched(set, extent));
}
