/* The options that let others see into a pool: profile, guard, report and control. Options apply
 * all or not at all, so whatever can fail is prepared first, and then adopted or dropped. */
#ifndef MTP_API_OBSERVERS_H
#define MTP_API_OBSERVERS_H

#include "pool/pool.h"

struct mtp_observers {
    const struct mtp_destination *profile_file;
    const struct mtp_destination *report_file;
    struct mtp_range guarded; /* the addresses of guarded blocks, if `guard` is on */
    unsigned services;        /* held */
};

/* A failure holds nothing, and notes its cause. Inside malloc nothing may be loaded or started; the
 * next change of options then does it. */
mtpool_status mtp_observers_prepare(mtpool *pool, const struct mtp_options *options,
                                    bool is_inside_malloc, struct mtp_observers *observers);
void mtp_observers_drop(const struct mtp_observers *observers);
/* After mtp_adopt_options(). */
void mtp_observers_adopt(mtpool *pool, const struct mtp_observers *observers);

/* Writes the pool's files for the last time, at its end or the process's. */
void mtp_observers_finish(mtpool *pool);

#endif
