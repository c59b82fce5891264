/* Decay gives back memory that has been unused for the time in the option `decay`, which is one
 * "period". It runs on the background thread, or if there is none, in the slow paths of the
 * program's own calls. */
#ifndef MTP_SUPPLY_DECAY_H
#define MTP_SUPPLY_DECAY_H

#include "supply/reclaim.h"

struct mtp_decay {
    _Atomic uint64_t next_tick;         /* when the next tick is due */
    _Atomic uint64_t next_release;      /* when the current period ends */
    _Atomic unsigned periods;           /* how many periods have ended */
    _Atomic unsigned background_passes; /* odd while the background thread is working on the pool */
    /* These two tell whether several threads use the pool, for `background=auto`. */
    _Atomic(const void *) first_user;
    _Atomic bool has_second_user;
    _Atomic(enum mtp_reclaim_stage) unfinished; /* where a tick in a slow path stopped */
    _Atomic bool is_active; /* a slow path has run since the last background tick */

    /* When a tick last saw activity. Only the background thread uses this. */
    uint64_t quiet_since;
};

static inline bool mtp_decay_is_on(const mtpool *pool)
{
    return mtp_option(pool, MTP_DECAY) != MTP_NO_BOUND;
}

/* Called by slow paths while decay is on. Runs a tick if one is due, unless the background thread
 * serves the pool. It may start that thread, but never for the drop-in malloc's pool. */
void mtp_decay_run_if_due(mtpool *pool);
/* Tells the background thread that the pool may have unused memory. It is for calls that must not
 * run a tick, and it neither waits nor calls the back end. */
void mtp_decay_note_activity(mtpool *pool);

/* Whether the background thread is running and serves this pool. */
bool mtp_decay_is_in_background(mtpool *pool);

/* Like mtp_gather_stats(), but waits briefly for a moment when the background thread is not working
 * on the pool. A program can pause its own threads to get exact statistics, but not that one. */
mtpool_stats mtp_gather_stats_between_decays(mtpool *pool);

/* Makes a tick due now. Call it after creating a pool, and after changing its options. */
void mtp_decay_restart(mtpool *pool);
/* Starts or ends the background thread as needed, after a change to the set of pools, their options
 * or the program's threads. It must not be called from inside malloc() or free(). */
void mtp_decay_update_thread(void);

/* Resets the state of decay in the child of a fork. */
void mtp_decay_after_fork(void);
/* Called later in the child, at a point where starting a thread is safe. */
void mtp_decay_resume_after_fork(void);
/* Stops background decay when the process exits, since back ends may be unloaded from then on. */
void mtp_decay_stop(void);

#endif
