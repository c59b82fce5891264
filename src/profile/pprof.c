/*   heap profile: BLOCKS: BYTES [BLOCKS: BYTES] @ heap_v2/INTERVAL
 *   BLOCKS: BYTES [BLOCKS: BYTES] @ ADDRESS ADDRESS ...
 *
 *   MAPPED_LIBRARIES:
 *   a copy of /proc/self/maps
 *
 * A reader divides each line by the chance that a block of its mean size is sampled. That is biased
 * if a line mixes sizes, so each sample has its own. The figures in brackets are meant for all that
 * was ever allocated; like tcmalloc, we repeat the live ones. */
#include "profile/pprof.h"

#include "base/files.h"
#include "profile/samples.h"
#include "record/destination.h"
#include "report/output.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

/* 1 - exp(-x), without loading libm into every program. Twice the size is missed only if both of
 * its halves are. */
double mtp_chance_of_sampling(size_t size, uint64_t interval)
{
    double x = (double)size / (double)interval;
    unsigned halvings = 0;
    for (; x > 1e-4; halvings++)
        x /= 2;
    double chance = x * (1 - x / 2);
    while (halvings--)
        chance *= 2 - chance;
    return chance;
}

/* A profile states one interval. A sample from before a change counts as the samples that the
 * stated one would have given, rounded at random. */
static size_t blocks_at(uint64_t interval, const struct mtp_sample *sample)
{
    if (interval == sample->interval)
        return 1;
    return (size_t)(mtp_chance_of_sampling(sample->size, interval) /
                        mtp_chance_of_sampling(sample->size, sample->interval) +
                    sample->luck / 0x1p32);
}

struct totals {
    size_t blocks;
    size_t bytes;
};

static void print_totals(struct mtp_output *out, struct totals totals)
{
    mtp_print(out, "%zu: %zu [%zu: %zu] @", totals.blocks, totals.bytes, totals.blocks,
              totals.bytes);
}

/* With no output it only adds up. */
static struct totals print_samples(struct mtp_output *out, struct mtp_selection pools,
                                   uint64_t interval)
{
    struct totals totals = {0};
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next_of(&cursor, pools));) {
        struct mtp_samples *samples = load_acquire(&pool->samples);
        struct mtp_link *place = NULL;
        struct mtp_sample sample;
        while (samples && mtp_catalog_next(&samples->catalog, &place, &sample, sizeof sample)) {
            size_t blocks = blocks_at(interval, &sample);
            totals.blocks += blocks;
            totals.bytes += blocks * sample.size;
            if (!out || !blocks)
                continue;
            print_totals(out, (struct totals){blocks, blocks * sample.size});
            for (size_t i = 0; i < sample.depth; i++)
                mtp_print(out, " 0x%" PRIxPTR, sample.frames[i]);
            mtp_print(out, "\n");
        }
    }
    return totals;
}

/* Through the thread, since the process's own file is empty once its first thread has ended. */
static void print_mappings(struct mtp_output *out)
{
    mtp_print(out, "\nMAPPED_LIBRARIES:\n");
    int opened = open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
    if (opened < 0)
        return;
    struct mtp_descriptor maps = mtp_descriptor_keep(opened);
    char text[MTP_OUTPUT_LONGEST_PRINT];
    for (ssize_t length;
         mtp_descriptor_is_ours(&maps) && (length = read(maps.number, text, sizeof text)) > 0;)
        mtp_print(out, "%.*s", (int)length, text);
    mtp_descriptor_close(&maps);
}

/* 0 if no pool has been sampling. */
static uint64_t shortest_interval(struct mtp_selection pools)
{
    uint64_t shortest = 0;
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next_of(&cursor, pools));)
        if (load_relaxed(&pool->samples) && (!shortest || mtp_option(pool, MTP_SAMPLE) < shortest))
            shortest = mtp_option(pool, MTP_SAMPLE);
    return shortest;
}

mtpool_status mtp_profile_print(struct mtp_selection pools, mtpool_write_fn *write, void *context)
{
    uint64_t interval = shortest_interval(pools);
    if (!interval)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "nothing has been sampled; set the option profile=on first");
    struct mtp_output out = {.write = write, .context = context};
    mtp_print(&out, "heap profile: ");
    print_totals(&out, print_samples(NULL, pools, interval));
    mtp_print(&out, " heap_v2/%" PRIu64 "\n", interval);
    print_samples(&out, pools, interval);
    print_mappings(&out);
    mtp_output_flush(&out);
    return MTPOOL_OK;
}

/* ---- Files ---- */

static bool names_file(const mtpool *pool, const void *file)
{
    return mtp_destinations_are_equal(load_acquire(&pool->profile_file), file);
}

static bool print_for_file(const void *file, mtpool_write_fn *write, void *context)
{
    return mtp_profile_print((struct mtp_selection){names_file, file}, write, context) == MTPOOL_OK;
}

void mtp_profile_save(mtpool *pool)
{
    const struct mtp_destination *file = load_acquire(&pool->profile_file);
    if (file && !pool->is_forked_away)
        mtp_destination_write(file, "", print_for_file, file);
}

void mtp_profile_save_shortage(mtpool *pool)
{
    const struct mtp_destination *file = load_acquire(&pool->profile_file);
    if (!file || atomic_exchange(&load_acquire(&pool->samples)->has_run_out, true))
        return;
    mtp_profile_save(pool);
    mtp_destination_write(file, ".oom", print_for_file, file);
}
