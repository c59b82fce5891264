/* Decay gives unused memory back as time passes: from the background thread, or where there is
 * none, from the slow paths of the program's own calls. */
#ifndef MTP_SUPPLY_DECAY_H
#define MTP_SUPPLY_DECAY_H

#include "supply/reclaim.h"

struct mtp_decay {
    _Atomic uint64_t next_tick;
    _Atomic uint64_t next_release;
    _Atomic unsigned periods;           /* that have ended */
    _Atomic unsigned background_passes; /* moves on at the start of each, and at its end */
    _Atomic(const void *) first_user;
    _Atomic bool has_second_user;
    _Atomic(enum mtp_reclaim_stage) unfinished; /* by a tick in a call of the program's */
    _Atomic bool is_active; /* by a slow path, since the background thread's last tick */

    /* The background thread's. */
    uint64_t quiet_since;
};

static inline bool mtp_decay_is_on(const mtpool *pool)
{
    return mtp_option(pool, MTP_DECAY) != MTP_NO_BOUND;
}

/* For slow paths while decay is on. It never starts a thread for the drop-in malloc's pool. */
void mtp_decay_run_if_due(mtpool *pool);
/* For any other call that may leave memory unused. It never waits, or calls the back end. */
void mtp_decay_note_activity(mtpool *pool);

/* Whether the background thread looks after the pool now. */
bool mtp_decay_is_in_background(mtpool *pool);

/* A program can stop its own threads to get exact statistics, but not ours. */
mtpool_stats mtp_gather_stats_between_decays(mtpool *pool);

/* After creation, and after a change of options. */
void mtp_decay_restart(mtpool *pool);
/* Starts or ends the background thread, after a change of the pools, their options or the program's
 * threads. It must not be called from inside malloc() or free(). */
void mtp_decay_update_thread(void);

void mtp_decay_after_fork(void);
/* Then, where a thread may be started. */
void mtp_decay_resume_after_fork(void);
/* The process is exiting, and back ends may be gone. */
void mtp_decay_stop(void);

#endif
