/* Addresses are cut into cells, which take turns among the shards. An extent is entered in the
 * shard of every cell that it touches, so two that overlap always meet in one. */
#include "tool/ledger.h"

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

struct ledger {
    size_t cell_size;
    struct shard shards[SHARDS];
};

struct ledger *ledger_create(size_t largest_size)
{
    struct ledger *ledger = new_array(1, sizeof *ledger);
    ledger->cell_size = SMALLEST_CELL + largest_size / CELLS_OF_THE_LARGEST;
    for (size_t i = 0; i < SHARDS; i++)
        pthread_mutex_init(&ledger->shards[i].lock, NULL);
    return ledger;
}

static void keep_extent(void *extent)
{
    (void)extent;
}

void ledger_destroy(struct ledger *ledger)
{
    for (size_t i = 0; i < SHARDS; i++)
        tdestroy(ledger->shards[i].tree, keep_extent);
    free(ledger);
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

static size_t shards_touched(const struct ledger *ledger, const struct extent *extent)
{
    size_t offset = (uintptr_t)extent->base % ledger->cell_size;
    size_t cells = (offset + extent->size - 1) / ledger->cell_size + 1;
    return cells < SHARDS ? cells : SHARDS;
}

static struct shard *lock_shard(struct ledger *ledger, const struct extent *extent, size_t nth)
{
    size_t cell = (uintptr_t)extent->base / ledger->cell_size + nth;
    struct shard *shard = &ledger->shards[cell % SHARDS];
    pthread_mutex_lock(&shard->lock);
    return shard;
}

static void remove_from_shards(struct ledger *ledger, const struct extent *extent, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct shard *shard = lock_shard(ledger, extent, i);
        tdelete(extent, &shard->tree, compare_extents);
        pthread_mutex_unlock(&shard->lock);
    }
}

bool ledger_enter(struct ledger *ledger, const struct extent *extent, struct extent *overlapped)
{
    for (size_t i = 0, count = shards_touched(ledger, extent); i < count; i++) {
        struct shard *shard = lock_shard(ledger, extent, i);
        const struct extent **found = tsearch(extent, &shard->tree, compare_extents);
        if (!found)
            give_up("no host memory for the ledger of blocks");
        bool entered = *found == extent;
        if (!entered)
            *overlapped = **found;
        pthread_mutex_unlock(&shard->lock);
        if (!entered) {
            remove_from_shards(ledger, extent, i);
            return false;
        }
    }
    return true;
}

void ledger_remove(struct ledger *ledger, const struct extent *extent)
{
    remove_from_shards(ledger, extent, shards_touched(ledger, extent));
}
