#include "servers.h"

#include "common/random.h"
#include "common/ring.h"
#include "common/team.h"

#include <string.h>

/* Each is about 0.3 s of work for one core. */
enum {
    LIFO_REQUESTS = 700000,
    STORE_UPDATES = 1000000,
    HANDOFF_BATCHES = 128000,
    RELAY_THREADS = 1600,
    BUFFERS_FILLED = 800
};

enum {
    LIFO_DEEPEST = 64,
    STORE_ENTRIES = 1 << 18,
    RELAY_OBJECTS = 2000,
    RELAY_REPLACEMENTS = 4000,
    BUFFERS_LIVE = 16
};

/* Objects begin with their size. A small one only has that header set, as a constructor would. */
static size_t *new_object(size_t size)
{
    size_t *object = granted(malloc(size));
    *object = size;
    return object;
}

static size_t *new_filled_object(size_t size)
{
    size_t *object = new_object(size);
    memset(object + 1, (int)(size & 0x7f), size - sizeof *object);
    return object;
}

static size_t delete_object(size_t *object)
{
    size_t size = *object;
    free(object);
    return size;
}

static uint64_t delete_table(size_t **table, uint32_t count)
{
    uint64_t sum = 0;
    for (uint32_t i = 0; i < count; i++)
        sum += delete_object(table[i]);
    free(table);
    return sum;
}

/* A request builds up small temporaries, and unwinds. */
uint64_t serve_lifo(struct share share)
{
    struct size_mix sizes;
    size_mix_init(&sizes, 16, 512);
    uint64_t sum = 0;
    for (unsigned request = 0; request < LIFO_REQUESTS / share.threads; request++) {
        size_t *stack[LIFO_DEEPEST];
        uint32_t depth = 1 + random_below(&share.random, LIFO_DEEPEST);
        for (uint32_t i = 0; i < depth; i++)
            stack[i] = new_object(random_size(&share.random, &sizes));
        while (depth > 0)
            sum += delete_object(stack[--depth]);
    }
    return sum;
}

/* Overwrites random entries of a table, and reads others. */
static uint64_t update_table(struct share share, const struct size_mix *sizes, uint32_t entries,
                             unsigned updates)
{
    size_t **table = zeroed_array(entries, sizeof *table);
    for (uint32_t i = 0; i < entries; i++)
        table[i] = new_filled_object(random_size(&share.random, sizes));
    uint64_t sum = 0;
    for (unsigned update = 0; update < updates; update++) {
        size_t **entry = &table[random_below(&share.random, entries)];
        sum += delete_object(*entry);
        *entry = new_filled_object(random_size(&share.random, sizes));

        const size_t *value = table[random_below(&share.random, entries)];
        sum += ((const unsigned char *)value)[*value - 1];
    }
    return sum + delete_table(table, entries);
}

/* A key-value store, sharded by thread, far larger than the processor's caches. */
uint64_t serve_store(struct share share)
{
    struct size_mix sizes;
    size_mix_init(&sizes, 16, KIB);
    return update_table(share, &sizes, STORE_ENTRIES / share.threads,
                        STORE_UPDATES / share.threads);
}

/* Bodies of requests and responses, each written from end to end. */
uint64_t serve_buffers(struct share share)
{
    struct size_mix sizes;
    size_mix_init(&sizes, 64 * KIB, 16 * MIB);
    uint32_t live = (BUFFERS_LIVE + share.threads - 1) / share.threads;
    return update_table(share, &sizes, live, BUFFERS_FILLED / share.threads);
}

/* Even threads receive messages and their odd neighbours handle them; one left over does both. */
uint64_t serve_handoff(struct share share)
{
    static struct ring rings[MAX_THREADS / 2];
    struct ring *ring = &rings[share.thread / 2];
    bool produces = share.thread % 2 == 0;
    bool consumes = !produces || share.thread + 1 == share.threads;
    struct size_mix sizes;
    size_mix_init(&sizes, 32, KIB);
    uint64_t sum = 0;
    for (unsigned turn = 0; turn < HANDOFF_BATCHES / ((share.threads + 1) / 2); turn++) {
        if (produces) {
            void **batch = ring_batch_to_fill(ring);
            for (size_t i = 0; i < RING_BATCH; i++)
                batch[i] = new_object(random_size(&share.random, &sizes));
            ring_advance(&ring->filled);
        }
        if (consumes) {
            void **batch = ring_batch_to_empty(ring);
            for (size_t i = 0; i < RING_BATCH; i++)
                sum += delete_object(batch[i]);
            ring_advance(&ring->emptied);
        }
    }
    return sum;
}

struct baton {
    struct size_mix sizes;
    size_t **objects;
    uint64_t random, sum;
};

static void run_leg(void *context, unsigned thread)
{
    (void)thread;
    struct baton *baton = context;
    for (unsigned i = 0; i < RELAY_REPLACEMENTS; i++) {
        size_t **object = &baton->objects[random_below(&baton->random, RELAY_OBJECTS)];
        baton->sum += delete_object(*object);
        *object = new_object(random_size(&baton->random, &baton->sizes));
    }
}

/* A thread for each connection, which inherits a session's objects from the one before. */
uint64_t serve_relay(struct share share)
{
    struct baton baton = {.random = share.random};
    size_mix_init(&baton.sizes, 16, KIB);
    baton.objects = zeroed_array(RELAY_OBJECTS, sizeof *baton.objects);
    for (size_t i = 0; i < RELAY_OBJECTS; i++)
        baton.objects[i] = new_object(random_size(&baton.random, &baton.sizes));
    for (unsigned leg = 0; leg < RELAY_THREADS / share.threads; leg++)
        run_team(1, run_leg, &baton);
    return baton.sum + delete_table(baton.objects, RELAY_OBJECTS);
}
