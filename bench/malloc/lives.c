/* Patterns in which the lives of blocks, pages or threads decide, rather than a cache hit. */
#include "servers.h"

#include "common/random.h"
#include "common/team.h"

#include <stdatomic.h>
#include <string.h>

/* Each is about 0.3 s of work for one core. */
enum {
    PHASES = 24,
    BYTES_PER_PHASE = 48 << 20,
    NODES_IN_ALL = 3000000,
    READS = 2000000,
    ZEROED_REPLACEMENTS = 1200000,
    BRIEF_THREADS = 6400,
    COLUMN_PASSES = 64
};

enum {
    NODES_PER_LIST = 30000,
    WALKS_PER_LIST = 4,
    READS_IN_FLIGHT = 16,
    ZEROED_SLOTS = 1600,
    COLUMNS = 192,
    ROWS = 16384
};

static void work_through_a_phase(void *context, unsigned thread)
{
    const struct share *share = context;
    uint64_t random = share->random + thread;
    void **newest = NULL;
    for (size_t bytes = 0, size; bytes < BYTES_PER_PHASE / 2 / share->threads; bytes += size) {
        size = random_below(&random, 500) ? 16 + random_below(&random, 256)
                                          : 8192 + random_below(&random, 256 << 10);
        void **block = memset(granted(malloc(size)), 1, size);
        *block = newest;
        newest = block;
    }
    for (void **older; newest; newest = older) {
        older = *newest;
        free(newest);
    }
}

/* A job runs in phases, each on a new pair of threads that builds up its data and drops it. */
uint64_t serve_phases(struct share share)
{
    for (unsigned phase = 0; phase < PHASES; phase++)
        run_team(2, work_through_a_phase, &share);
    return PHASES;
}

struct node {
    struct node *next;
    uint64_t value;
};

/* A list is built, walked and then freed in no order, as by a collector. The time is mostly the
 * program's, and depends on whether blocks that are allocated together lie together. */
uint64_t serve_rebuild(struct share share)
{
    struct node **nodes = zeroed_array(NODES_PER_LIST, sizeof(struct node *));
    uint64_t sum = 0;
    for (unsigned round = 0; round < NODES_IN_ALL / NODES_PER_LIST / share.threads; round++) {
        struct node *head = NULL;
        for (uint32_t i = 0; i < NODES_PER_LIST; i++) {
            struct node *node = granted(malloc(32 + 16 * (size_t)random_below(&share.random, 6)));
            *node = (struct node){head, i};
            uint32_t place = random_below(&share.random, i + 1);
            nodes[i] = nodes[place];
            nodes[place] = head = node;
        }
        for (unsigned walk = 0; walk < WALKS_PER_LIST; walk++)
            for (const struct node *node = head; node; node = node->next)
                sum += node->value;
        for (uint32_t i = 0; i < NODES_PER_LIST; i++)
            free(nodes[i]);
    }
    free((void *)nodes);
    return sum;
}

/* Large buffers for reads that return little. Every other one is aligned for direct I/O. */
uint64_t serve_reads(struct share share)
{
    unsigned char *ring[READS_IN_FLIGHT] = {0};
    uint64_t sum = 0;
    for (unsigned i = 0; i < READS / share.threads; i++) {
        unsigned char **slot = &ring[i % READS_IN_FLIGHT];
        sum += *slot ? **slot : 0;
        free(*slot);
        *slot = granted(i % 2 ? aligned_alloc(4096, 64 << 10)
                              : malloc(400000 + random_below(&share.random, 50000)));
        **slot = (unsigned char)i;
    }
    for (unsigned i = 0; i < READS_IN_FLIGHT; i++)
        free(ring[i]);
    return sum;
}

/* Blocks of up to 16 kB come from calloc, and get a write in each page. */
uint64_t serve_zeroed(struct share share)
{
    uint32_t slots = ZEROED_SLOTS / share.threads + 1;
    unsigned char **table = zeroed_array(slots, sizeof *table);
    uint64_t sum = 0;
    for (unsigned i = 0; i < ZEROED_REPLACEMENTS / share.threads; i++) {
        unsigned char **slot = &table[random_below(&share.random, slots)];
        size_t size = 16 + random_below(&share.random, 16000);
        free(*slot);
        *slot = granted(calloc(1, size));
        for (size_t at = 0; at < size; at += 4096)
            sum += ++(*slot)[at];
    }
    for (uint32_t i = 0; i < slots; i++)
        free(table[i]);
    free((void *)table);
    return sum;
}

static void allocate_a_little(void *sum, unsigned thread)
{
    for (size_t size = 32; size < 600; size += 48) {
        unsigned char *volatile block = memset(granted(malloc(size)), (int)thread, size);
        *(_Atomic uint64_t *)sum += *block;
        free(block);
    }
}

/* Each request gets a thread, which allocates a dozen blocks. */
uint64_t serve_brief(struct share share)
{
    _Atomic uint64_t sum = 0;
    for (unsigned i = 0; i < BRIEF_THREADS / share.threads; i += 4)
        run_team(4, allocate_a_little, (void *)&sum);
    return sum;
}

/* Equal columns of a table, with a power of two of rows, are walked row by row. */
uint64_t serve_columns(struct share share)
{
    uint32_t *columns[COLUMNS];
    uint64_t sum = 0;
    for (size_t i = 0; i < COLUMNS; i++)
        columns[i] = granted(calloc(ROWS, sizeof **columns));
    for (unsigned pass = 0; pass < COLUMN_PASSES / share.threads; pass++)
        for (size_t row = 0; row < ROWS; row++)
            for (size_t i = 0; i < COLUMNS; i++)
                sum += ++columns[i][row];
    for (size_t i = 0; i < COLUMNS; i++)
        free(columns[i]);
    return sum;
}
