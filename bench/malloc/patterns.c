/* Patterns that each lean on one weak spot of thread-caching allocators. */
#include "servers.h"

#include "common/random.h"
#include "common/team.h"

/* Each is about 0.3 s of work for one core. */
enum {
    BURST_BLOCKS_IN_ALL = 24000000,
    SHIFT_REPLACEMENTS = 16000000,
    COUNTER_INCREMENTS = 1 << 28,
    SPREAD_REPLACEMENTS = 12000000,
    LIST_NODES = 1 << 22
};

enum {
    BURST_BLOCKS = 1600,
    SHIFTS = 20,
    SHIFT_RECORDS = 5000,
    INCREMENTS_PER_COUNTER = 1 << 16,
    SPREAD_SLOTS = 600,
    SPREAD_BATCH = 100,
    LIST_WALKS = 8
};

static unsigned char *new_marked(size_t size, unsigned mark)
{
    unsigned char *block = granted(malloc(size));
    *block = (unsigned char)mark;
    return block;
}

static unsigned delete_marked(unsigned char *block)
{
    unsigned mark = block ? *block : 0;
    free(block);
    return mark;
}

/* A query builds a result of equal rows, and drops it. Threads share nothing. */
uint64_t serve_bursts(struct share share)
{
    static const struct {
        size_t size;
        unsigned weight; /* of 8 */
    } rows[] = {{32, 4}, {64, 3}, {2000, 1}};
    unsigned char *held[BURST_BLOCKS];
    uint64_t sum = 0;
    for (size_t row = 0; row < COUNT_OF(rows); row++) {
        unsigned bursts = BURST_BLOCKS_IN_ALL / 8 * rows[row].weight / BURST_BLOCKS / share.threads;
        for (unsigned burst = 0; burst < bursts; burst++) {
            for (unsigned i = 0; i < BURST_BLOCKS; i++)
                held[i] = new_marked(rows[row].size, i);
            for (unsigned i = 0; i < BURST_BLOCKS; i++)
                sum += delete_marked(held[i]);
        }
    }
    return sum;
}

/* ---- Blocks that one thread makes for all, so that neighbours in memory go to different ones ----
 */

static unsigned char *dealt[MAX_THREADS][SHIFT_RECORDS];

static size_t record_size(uint64_t *random)
{
    return 8 + random_below(random, 993);
}

void deal_records(unsigned threads)
{
    uint64_t random = random_seed(threads);
    for (unsigned i = 0; i < SHIFT_RECORDS; i++)
        for (unsigned thread = 0; thread < threads; thread++)
            dealt[thread][i] = new_marked(record_size(&random), i);
}

struct shift {
    struct share share;
    uint64_t sum;
};

static void work_shift(void *context, unsigned thread)
{
    (void)thread;
    struct shift *shift = context;
    struct share share = shift->share;
    uint64_t sum = 0;
    for (unsigned i = 0; i < SHIFT_REPLACEMENTS / SHIFTS / share.threads; i++) {
        unsigned char **record = &dealt[share.thread][random_below(&share.random, SHIFT_RECORDS)];
        sum += *record != NULL;
        free(*record);
        *record = new_marked(record_size(&share.random), i);
    }
    *shift = (struct shift){share, shift->sum + sum};
}

/* Workers take turns at a table, and drop its records unread. */
uint64_t serve_shifts(struct share share)
{
    struct shift shift = {share, 0};
    for (unsigned turn = 0; turn < SHIFTS; turn++)
        run_team(1, work_shift, &shift);
    for (unsigned i = 0; i < SHIFT_RECORDS; i++)
        shift.sum += delete_marked(dealt[share.thread][i]);
    return shift.sum;
}

void deal_arguments(unsigned threads)
{
    for (unsigned thread = 0; thread < threads; thread++)
        dealt[thread][0] = new_marked(sizeof(uint64_t), thread);
}

/* A worker frees its argument and makes counters. If it gets that block back, all the workers write
 * to one cache line. */
uint64_t serve_neighbours(struct share share)
{
    uint64_t sum = delete_marked(dealt[share.thread][0]);
    for (unsigned i = 0; i < COUNTER_INCREMENTS / INCREMENTS_PER_COUNTER / share.threads; i++) {
        volatile unsigned char *digits = zeroed_array(1, sizeof(uint64_t));
        for (unsigned step = 0; step < INCREMENTS_PER_COUNTER; step++)
            digits[step % 8] = (unsigned char)(digits[(step + 1) % 8] + 1);
        sum += delete_marked((unsigned char *)digits);
    }
    return sum;
}

/* ---- For the memory that they hold, as much as for their time ---- */

/* A few MiB over every size up to 16 kB, replaced a batch at a time and written at both ends. */
uint64_t serve_spread(struct share share)
{
    unsigned char *held[SPREAD_SLOTS] = {0};
    uint64_t sum = 0;
    for (unsigned turn = 0; turn < SPREAD_REPLACEMENTS / SPREAD_BATCH / share.threads; turn++) {
        unsigned char **batch = held + random_below(&share.random, SPREAD_SLOTS - SPREAD_BATCH + 1);
        for (unsigned i = 0; i < SPREAD_BATCH; i++)
            sum += delete_marked(batch[i]);
        for (unsigned i = 0; i < SPREAD_BATCH; i++) {
            size_t size = 8 + random_below(&share.random, 1 + random_below(&share.random, 16000));
            batch[i] = new_marked(size, i);
            batch[i][size - 1] = 1;
        }
    }
    for (unsigned i = 0; i < SPREAD_SLOTS; i++)
        sum += delete_marked(held[i]);
    return sum;
}

/* A list whose nodes are one pointer each. */
uint64_t serve_list(struct share share)
{
    void **list = NULL;
    for (unsigned i = 0; i < LIST_NODES / share.threads; i++) {
        void **node = granted(malloc(sizeof *node));
        *node = list;
        list = node;
    }
    uint64_t sum = 0;
    for (unsigned walk = 0; walk < LIST_WALKS; walk++)
        for (void *volatile *node = list; node; node = *node)
            sum++;
    for (void **next; list; list = next) {
        next = *list;
        free(list);
    }
    return sum;
}
