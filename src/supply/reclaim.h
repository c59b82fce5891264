/* The one routine that gives memory back. It has three stages:
 *
 *   1. collect   caches, queues and depots give their blocks to the slabs and the heap
 *   2. release   free chunks and granules go to the back end
 *   3. purge     on the host, so do the free pages of slabs that are still in use
 *
 * Its callers only decide when, and how much: decay.c as time passes, demand.c as the program frees
 * and grows, and mtp_trim() on request, for a lower limit, and for a request that has run out. */
#ifndef MTP_SUPPLY_RECLAIM_H
#define MTP_SUPPLY_RECLAIM_H

#include "supply/collect.h"

enum mtp_reclaim_manner {
    /* Inside an allocation or a free. It waits for no thread, and does a bounded amount of work. */
    MTP_IN_PASSING,
    /* It waits for no thread, but does all that is due. */
    MTP_UNHURRIED,
    /* It empties every cache, and waits for what other threads have under way. */
    MTP_THOROUGHLY
};

enum mtp_reclaim_stage {
    MTP_NO_STAGE,
    MTP_RELEASING,
    MTP_PURGING
};

struct mtp_reclaim {
    enum mtp_reclaim_manner manner;
    enum mtp_victims caches; /* MTP_NO_CACHES skips the first stage; a thorough one takes all */
    struct mtp_watch *watch; /* if it is thorough */
    bool may_wait_for_device;
    enum mtp_reclaim_stage resumes; /* what an earlier one left unfinished */

    size_t wanted;         /* bytes to give back */
    size_t keep;           /* bytes to leave idle, even if that gives back less */
    bool only_stale;       /* just what has been unused since the last such call */
    struct mtp_heap *heap; /* NULL for all */
    bool purges;
    /* A purge looks at every slab, so it may wait for this many more idle bytes in them than the
     * last one left. */
    size_t idle_worth_a_purge;
    bool ignores_old_refusals; /* see struct mtp_release */
};

struct mtp_reclaimed {
    mtpool_status status; /* the first failure, with its cause noted */
    size_t bytes;
    bool more_may_come; /* from caches or queues, with no further call by the program */
    enum mtp_reclaim_stage unfinished; /* because of the bound on its work */
};

/* Threads that race only repeat or skip a little. */
struct mtp_purging {
    _Atomic size_t cursors[MTP_MOST_HEAPS]; /* where one that was cut short goes on */
    _Atomic size_t least_idle;              /* in slabs, since the last whole one */
};

struct mtp_reclaimed mtp_reclaim(mtpool *pool, struct mtp_reclaim reclaim);

/* As mtpool_trim(). It waits for other threads only until the deadline. */
mtpool_status mtp_trim(mtpool *pool, size_t keep, bool may_wait_for_device, mtp_deadline deadline);

/* Two measures of the moment that wait for nobody. The live bytes include those that streams have
 * yet to finish with in slabs, and the idle ones are the rest of those reserved. */
size_t mtp_live_bytes(mtpool *pool);
size_t mtp_idle_bytes(mtpool *pool, size_t live_bytes);

/* In the free blocks of slabs, as far as their pages are held. */
size_t mtp_idle_bytes_in_slabs(mtpool *pool);

#endif
