#include "profile/pprof.h"

#include "profile/formats.h"
#include "record/destination.h"

/* Returns the shortest sampling interval of the pools, or 0 if none of them has ever sampled. */
static uint64_t shortest_interval(struct mtp_selection pools)
{
    uint64_t shortest = 0;
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next_of(&cursor, pools));)
        if (load_relaxed(&pool->samples) && (!shortest || mtp_option(pool, MTP_SAMPLE) < shortest))
            shortest = mtp_option(pool, MTP_SAMPLE);
    return shortest;
}

mtpool_status mtp_profile_print(struct mtp_selection pools, uint64_t flags, mtpool_write_fn *write,
                                void *context)
{
    const struct mtp_profile profile = {
        .walk = {.pools = pools, .is_of_peak = flags & MTPOOL_PROFILE_PEAK},
        .interval = shortest_interval(pools),
        .write = write,
        .context = context,
    };
    if (!profile.interval)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "nothing has been sampled; set the option profile=on first");
    if (flags & MTPOOL_PROFILE_PROTOBUF)
        return mtp_profile_print_protobuf(&profile)
                   ? MTPOOL_OK
                   : mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "no host memory for the profile");
    if (flags & MTPOOL_PROFILE_JEMALLOC)
        mtp_profile_print_jemalloc(&profile);
    else
        mtp_profile_print_text(&profile);
    return MTPOOL_OK;
}

/* ---- Files ---- */

static bool names_file(const mtpool *pool, const void *file)
{
    return mtp_destinations_are_equal(load_acquire(&pool->profile_file), file);
}

struct contents {
    const struct mtp_destination *file;
    uint64_t flags;
};

static bool print_contents(const void *subject, mtpool_write_fn *write, void *context)
{
    const struct contents *contents = subject;
    return mtp_profile_print((struct mtp_selection){names_file, contents->file}, contents->flags,
                             write, context) == MTPOOL_OK;
}

static void save(mtpool *pool, const char *suffix)
{
    const struct contents contents = {load_acquire(&pool->profile_file),
                                      mtp_option(pool, MTP_PROFILE_FORMAT)};
    if (contents.file && !pool->is_lost_to_fork)
        mtp_destination_write(contents.file, suffix, print_contents, &contents);
}

void mtp_profile_save(mtpool *pool)
{
    save(pool, "");
}

void mtp_profile_save_shortage(mtpool *pool)
{
    if (!load_acquire(&pool->profile_file) ||
        atomic_exchange(&load_acquire(&pool->samples)->has_run_out, true))
        return;
    save(pool, "");
    save(pool, ".oom");
}
