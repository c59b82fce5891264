#include "api/observers.h"

#include "control/report_file.h"
#include "control/service.h"
#include "pool/sampling.h"
#include "profile/guard.h"
#include "profile/pprof.h"
#include "profile/samples.h"
#include "record/destination.h"

#include <sys/auxv.h>

/* Sets `*file` to the destination for `path`, or to NULL if the path is empty. */
static mtpool_status change_file(mtpool *pool, const char *option, const char *path,
                                 const struct mtp_destination **file)
{
    *file = NULL;
    return *path ? mtp_destination_create(&pool->meta, option, path, file) : MTPOOL_OK;
}

static unsigned services_for(const struct mtp_options *options,
                             const struct mtp_observers *observers)
{
    /* The user who started a set-user-ID program must not be able to control it. */
    if (options->values[MTP_CONTROL] && !getauxval(AT_SECURE))
        return MTP_SERVICE_THREAD | MTP_SERVICE_SOCKET;
    bool rewrites_profile =
        observers->profile_file && options->values[MTP_PROFILE_INTERVAL] != MTP_NO_BOUND;
    return options->values[MTP_REPORT] || rewrites_profile ? MTP_SERVICE_THREAD : 0;
}

mtpool_status mtp_observers_prepare(mtpool *pool, const struct mtp_options *options,
                                    const struct mtp_pool_calls *calls, bool is_inside_malloc,
                                    struct mtp_observers *observers)
{
    *observers = (struct mtp_observers){.profile_file = load_relaxed(&pool->profile_file),
                                        .report_file = load_relaxed(&pool->report_file)};
    mtpool_status status = MTPOOL_OK;
    if (*options->profile || options->values[MTP_PROFILE] == MTP_OFF)
        status = change_file(pool, "profile", options->profile, &observers->profile_file);
    if (status == MTPOOL_OK)
        status = mtp_options_check_profile_interval(options, observers->profile_file != NULL);
    if (status == MTPOOL_OK && options->given & mtp_option_bit(MTP_REPORT))
        status = change_file(pool, "report", options->report, &observers->report_file);
    if (status == MTPOOL_OK && options->values[MTP_PROFILE] && !mtp_samples_prepare(pool))
        status = MTPOOL_OUT_OF_MEMORY;
    if (status == MTPOOL_OK && options->values[MTP_GUARD] && !pool->serves_libc)
        status = mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "option guard is for the drop-in malloc");
    if (status != MTPOOL_OK || is_inside_malloc)
        return status;
    if (options->values[MTP_GUARD] &&
        !(observers->guarded = mtp_guard_prepare(options->values[MTP_GUARD])).end)
        return MTPOOL_OUT_OF_MEMORY;
    if (options->values[MTP_PROFILE] || options->values[MTP_GUARD])
        mtp_unwinder_load();
    unsigned services = services_for(options, observers);
    if (services & MTP_SERVICE_SOCKET)
        mtp_commands_set_calls(calls);
    status = mtp_services_hold(services);
    observers->services = status == MTPOOL_OK ? services : 0;
    return status;
}

void mtp_observers_drop(const struct mtp_observers *observers)
{
    mtp_services_release(observers->services);
}

/* The range is kept when the option is turned off, because guarded blocks may still be live. */
static void adopt_guard(mtpool *pool, struct mtp_range guarded)
{
    if (guarded.end) {
        store_relaxed(&pool->guarded_start, guarded.start);
        /* Pairs with the loads in preload/guard.h and preload/guard.c. */
        store_release(&pool->guarded_size, mtp_range_size(guarded));
    }
    store_relaxed(&pool->counts_allocations, guarded.end || load_relaxed(&pool->sampling_rate));
    store_relaxed(&pool->uncounted_below, guarded.end ? 0 : MTP_MAX_SMALL + 1);
}

void mtp_observers_adopt(mtpool *pool, const struct mtp_observers *observers)
{
    mtp_services_release(pool->services);
    pool->services = observers->services;
    /* These pair with the loads in profile/pprof.c and control/report_file.c. */
    store_release(&pool->profile_file, observers->profile_file);
    store_release(&pool->report_file, observers->report_file);
    /* Set is_observed first, so that any thread that frees a sampled block sees it. The store of
     * the rate pairs with the loads in alloc_observed() and note_new_size(), which makes the table
     * of samples visible to them. */
    store_relaxed(&pool->is_observed, pool->trace || load_relaxed(&pool->samples) ||
                                          mtp_option(pool, MTP_SOFT_LIMIT) != MTP_NO_BOUND);
    store_release(&pool->sampling_rate, mtp_option(pool, MTP_PROFILE) == MTP_ON
                                            ? mtp_sampling_rate(mtp_option(pool, MTP_SAMPLE))
                                            : 0);
    adopt_guard(pool, observers->guarded);
}

void mtp_observers_finish(mtpool *pool)
{
    mtp_profile_save(pool);
    mtp_report_file_save(pool);
}
