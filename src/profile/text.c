/* The two text formats. The gperftools format is read by google-pprof, jeprof and Go's pprof:
 *
 *   heap profile: BLOCKS: BYTES [BLOCKS: BYTES] @ heap_v2/INTERVAL
 *   BLOCKS: BYTES [BLOCKS: BYTES] @ ADDRESS ADDRESS ...
 *
 * The jemalloc format is for services that parse their own dumps:
 *
 *   heap_v2/INTERVAL
 *     t*: BLOCKS: BYTES [0: 0]
 *   @ ADDRESS ADDRESS ...
 *     t*: BLOCKS: BYTES [0: 0]
 *
 * Both end with an empty line, "MAPPED_LIBRARIES:" and a copy of /proc/self/maps.
 *
 * A reader divides each entry by the probability that a block of the entry's mean size is sampled.
 * That estimate is biased if an entry mixes sizes, so each sample gets its own entry. The numbers
 * in brackets are meant to cover everything that was ever allocated. tcmalloc repeats the live
 * numbers there, and jemalloc writes zeroes, and each format here does the same. */
#include "profile/formats.h"
#include "profile/modules.h"
#include "report/output.h"

#include <inttypes.h>

struct totals {
    size_t blocks;
    size_t bytes;
};

/* A profile can state only one interval. A sample that was taken at another interval counts as the
 * number of samples that the stated interval would have produced, rounded randomly. */
static struct totals weigh(const struct mtp_sample *sample, uint64_t interval)
{
    size_t blocks = 1;
    if (interval != sample->interval)
        blocks = (size_t)(mtp_chance_of_sampling(sample->size, interval) /
                              mtp_chance_of_sampling(sample->size, sample->interval) +
                          sample->dither / 0x1p32);
    return (struct totals){blocks, blocks * sample->size};
}

static struct totals add_up(const struct mtp_profile *profile)
{
    struct totals sum = {0};
    struct mtp_sample_walk walk = profile->walk;
    for (struct mtp_sample sample; mtp_samples_next(&walk, &sample);) {
        struct totals totals = weigh(&sample, profile->interval);
        sum.blocks += totals.blocks;
        sum.bytes += totals.bytes;
    }
    return sum;
}

static void print_stack(struct mtp_output *out, const struct mtp_sample *sample)
{
    mtp_print(out, "@");
    for (size_t i = 0; i < sample->depth; i++)
        mtp_print(out, " 0x%" PRIxPTR, sample->frames[i]);
    mtp_print(out, "\n");
}

typedef void entry_printer(struct mtp_output *out, const struct mtp_sample *sample,
                           struct totals totals);

static void print_body(struct mtp_output *out, const struct mtp_profile *profile,
                       entry_printer *print_entry)
{
    struct mtp_sample_walk walk = profile->walk;
    for (struct mtp_sample sample; mtp_samples_next(&walk, &sample);) {
        struct totals totals = weigh(&sample, profile->interval);
        if (totals.blocks)
            print_entry(out, &sample, totals);
    }
    mtp_print(out, "\nMAPPED_LIBRARIES:\n");
    mtp_output_flush(out);
    mtp_copy_maps(out->write, out->context);
}

/* ---- gperftools ---- */

static void print_totals(struct mtp_output *out, struct totals totals)
{
    mtp_print(out, "%zu: %zu [%zu: %zu] ", totals.blocks, totals.bytes, totals.blocks,
              totals.bytes);
}

static void print_text_entry(struct mtp_output *out, const struct mtp_sample *sample,
                             struct totals totals)
{
    print_totals(out, totals);
    print_stack(out, sample);
}

void mtp_profile_print_text(const struct mtp_profile *profile)
{
    struct mtp_output out = {.write = profile->write, .context = profile->context};
    mtp_print(&out, "heap profile: ");
    print_totals(&out, add_up(profile));
    mtp_print(&out, "@ heap_v2/%" PRIu64 "\n", profile->interval);
    print_body(&out, profile, print_text_entry);
}

/* ---- jemalloc ---- */

static void print_totals_of_all_threads(struct mtp_output *out, struct totals totals)
{
    mtp_print(out, "  t*: %zu: %zu [0: 0]\n", totals.blocks, totals.bytes);
}

static void print_jemalloc_entry(struct mtp_output *out, const struct mtp_sample *sample,
                                 struct totals totals)
{
    print_stack(out, sample);
    print_totals_of_all_threads(out, totals);
}

void mtp_profile_print_jemalloc(const struct mtp_profile *profile)
{
    struct mtp_output out = {.write = profile->write, .context = profile->context};
    mtp_print(&out, "heap_v2/%" PRIu64 "\n", profile->interval);
    print_totals_of_all_threads(&out, add_up(profile));
    print_body(&out, profile, print_jemalloc_entry);
}
