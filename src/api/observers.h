/* The options that observe a pool: profile, guard, report and control. A change of options must
 * apply completely or not at all. So everything that can fail is prepared first, and the result is
 * then either adopted or dropped. */
#ifndef MTP_API_OBSERVERS_H
#define MTP_API_OBSERVERS_H

#include "control/commands.h"
#include "pool/pool.h"

struct mtp_observers {
    const struct mtp_destination *profile_file;
    const struct mtp_destination *report_file;
    struct mtp_range guarded; /* the addresses of guarded blocks, if `guard` is on */
    unsigned services;        /* the set of services that this struct holds */
};

/* Acquires what the options need, without changing the pool's behaviour. A failure holds nothing
 * and notes its cause. Inside malloc it is not safe to load a library or start a thread, so with
 * `is_inside_malloc` those steps are left to the next change of options.
 * `calls` is for the commands of the control socket. */
mtpool_status mtp_observers_prepare(mtpool *pool, const struct mtp_options *options,
                                    const struct mtp_pool_calls *calls, bool is_inside_malloc,
                                    struct mtp_observers *observers);
/* Releases what was prepared, when the change of options has failed. */
void mtp_observers_drop(const struct mtp_observers *observers);
/* Puts what was prepared into effect. Call this after mtp_adopt_options(). */
void mtp_observers_adopt(mtpool *pool, const struct mtp_observers *observers);

/* Writes the pool's profile and report for the last time, when the pool or the process ends. */
void mtp_observers_finish(mtpool *pool);

#endif
