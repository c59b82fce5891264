/* The chunks are in a search tree, and each has a tree of its allocations. */
#include "interposer/allocations.h"

#include "base/assert.h"
#include "base/compiler.h"
#include "interposer/contexts.h"
#include "interposer/lock.h"

#include <search.h>
#include <stdlib.h>

enum {
    MOST_IDLE_CHUNKS_SEEN = 64
};

struct mtp_chunk_record {
    struct mtp_bounds bounds;
    struct mtp_holdings *holdings;
    void *allocations;
    LIST_ENTRY(mtp_chunk_record) idle_link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *chunks;

/* The nodes of both trees begin with their bounds. Those that overlap compare as equal. */
static int compare(const void *left, const void *right)
{
    const struct mtp_bounds *a = left;
    const struct mtp_bounds *b = right;
    return (a->start > b->start + (b->size - 1)) - (a->start + (a->size - 1) < b->start);
}

static void *find_overlap(void *const *tree, struct mtp_bounds bounds)
{
    void **node = tfind(&bounds, tree, compare);
    return node ? *node : NULL;
}

static void *find(void *const *tree, uintptr_t address)
{
    return find_overlap(tree, (struct mtp_bounds){address, 1});
}

/* When a context ends, the driver may hand its addresses to another thread before we have removed
 * its chunks. So a chunk is believed only while nobody may be ending its context. */
static void await_stale_chunks(struct mtp_bounds bounds)
{
    const struct mtp_chunk_record *chunk;
    do
        chunk = find_overlap(&chunks, bounds);
    while (chunk && mtp_await_writer(chunk->holdings->context_lock, &lock));
}

static bool insert(void **tree, void *item)
{
    void **node = tsearch(item, tree, compare);
    MTP_ASSERT(!node || *node == item);
    return node != NULL;
}

static void begin_idling(struct mtp_chunk_record *chunk)
{
    chunk->holdings->idle += chunk->bounds.size;
    LIST_INSERT_HEAD(&chunk->holdings->idle_chunks, chunk, idle_link);
}

static void end_idling(struct mtp_chunk_record *chunk)
{
    chunk->holdings->idle -= chunk->bounds.size;
    LIST_REMOVE(chunk, idle_link);
}

bool mtp_chunks_add(struct mtp_bounds bounds, struct mtp_holdings *holdings)
{
    struct mtp_chunk_record *chunk = malloc(sizeof *chunk);
    if (!chunk)
        return false;
    *chunk = (struct mtp_chunk_record){.bounds = bounds, .holdings = holdings};
    MTP_HOLD(&lock);
    await_stale_chunks(bounds);
    if (!insert(&chunks, chunk)) {
        free(chunk);
        return false;
    }
    holdings->held += bounds.size;
    begin_idling(chunk);
    return true;
}

void mtp_chunks_remove(uintptr_t start)
{
    MTP_HOLD(&lock);
    struct mtp_chunk_record *chunk = find(&chunks, start);
    if (!chunk)
        return;
    tdelete(chunk, &chunks, compare);
    if (!chunk->allocations)
        end_idling(chunk);
    chunk->holdings->held -= chunk->bounds.size;
    tdestroy(chunk->allocations, free);
    free(chunk);
}

struct mtp_nearest_sizes mtp_chunks_nearest_idle(const struct mtp_holdings *holdings, size_t size)
{
    MTP_HOLD(&lock);
    struct mtp_nearest_sizes nearest = {0};
    const struct mtp_chunk_record *chunk = LIST_FIRST(&holdings->idle_chunks);
    for (size_t seen = 0; chunk && seen < MOST_IDLE_CHUNKS_SEEN; seen++) {
        if (chunk->bounds.size < size)
            nearest.smaller = max_size(nearest.smaller, chunk->bounds.size);
        else if (!nearest.sufficient || chunk->bounds.size < nearest.sufficient)
            nearest.sufficient = chunk->bounds.size;
        chunk = LIST_NEXT(chunk, idle_link);
    }
    return nearest;
}

/* The driver counts its own from 1. */
uint64_t mtp_new_buffer_id(void)
{
    static _Atomic uint64_t latest = (uint64_t)1 << 62;
    return ++latest;
}

bool mtp_allocations_add(struct mtp_allocation *allocation)
{
    MTP_HOLD(&lock);
    struct mtp_chunk_record *chunk = find(&chunks, allocation->bounds.start);
    MTP_ASSERT(chunk);
    bool was_idle = !chunk->allocations;
    allocation->chunk_start = chunk->bounds.start;
    if (!insert(&chunk->allocations, allocation))
        return false;
    if (was_idle)
        end_idling(chunk);
    return true;
}

struct mtp_allocation *mtp_allocations_take(uintptr_t start)
{
    MTP_HOLD(&lock);
    struct mtp_chunk_record *chunk = find(&chunks, start);
    struct mtp_allocation *allocation = chunk ? find(&chunk->allocations, start) : NULL;
    if (!allocation || allocation->bounds.start != start)
        return NULL;
    tdelete(allocation, &chunk->allocations, compare);
    if (!chunk->allocations)
        begin_idling(chunk);
    return allocation;
}

enum mtp_ownership mtp_allocations_find(uintptr_t address, struct mtp_allocation *copy)
{
    if (mtp_is_forked_child())
        return MTP_NOT_OURS;
    MTP_HOLD(&lock);
    await_stale_chunks((struct mtp_bounds){address, 1});
    const struct mtp_chunk_record *chunk = find(&chunks, address);
    const struct mtp_allocation *allocation = chunk ? find(&chunk->allocations, address) : NULL;
    if (!allocation)
        return chunk ? MTP_UNALLOCATED : MTP_NOT_OURS;
    *copy = *allocation;
    return MTP_ALLOCATED;
}

void mtp_allocations_set_synchronous(uintptr_t address, bool is_synchronous)
{
    MTP_HOLD(&lock);
    const struct mtp_chunk_record *chunk = find(&chunks, address);
    struct mtp_allocation *allocation = chunk ? find(&chunk->allocations, address) : NULL;
    if (allocation)
        allocation->synchronizes_memory_operations = is_synchronous;
}
