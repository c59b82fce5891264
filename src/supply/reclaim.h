/* The one routine that gives memory back. It has three stages:
 *
 *   1. collect   caches, queues and depots return their blocks to the slabs and the heap
 *   2. release   free chunks and granules go to the back end
 *   3. purge     on the host, the free pages of slabs that are still in use go to the kernel
 *
 * Its callers decide only when it runs, and how much it gives back: see request.h. */
#ifndef MTP_SUPPLY_RECLAIM_H
#define MTP_SUPPLY_RECLAIM_H

#include "supply/collect.h"

enum mtp_reclaim_mode {
    /* Waits for no other thread, and does a bounded amount of work. It is for decay inside an
     * allocation or a free. */
    MTP_RECLAIM_BOUNDED,
    /* Waits for no other thread, but does all the work that is due. */
    MTP_RECLAIM_UNBOUNDED,
    /* Empties every cache, and waits for the work that other threads have under way. */
    MTP_RECLAIM_THOROUGH
};

/* The stage at which a bounded reclaim stopped. */
enum mtp_reclaim_stage {
    MTP_NO_STAGE,
    MTP_RELEASING,
    MTP_PURGING
};

/* The arguments of mtp_reclaim(). */
struct mtp_reclaim {
    enum mtp_reclaim_mode mode;
    /* Which caches to collect from. MTP_NO_CACHES skips the first stage. With any other value, a
     * thorough reclaim empties them all. */
    enum mtp_victims caches;
    struct mtp_watch *watch; /* required for a thorough reclaim */
    bool may_wait_for_device;
    enum mtp_reclaim_stage resumes; /* where an earlier bounded reclaim stopped */

    size_t wanted;         /* bytes to give back; 0 only collects */
    size_t keep;           /* idle bytes to leave, even if less than `wanted` goes back */
    bool only_stale;       /* take only what has stayed unused since the last such reclaim */
    struct mtp_heap *heap; /* the heap to release from, or NULL for all */
    bool purges;           /* whether to run the third stage */
    /* A purge visits every slab, so it is skipped until the slabs have this many more idle bytes
     * than the last purge left. */
    size_t purge_threshold;
    bool ignores_old_refusals; /* see struct mtp_release */
};

struct mtp_reclaimed {
    mtpool_status status; /* the first failure, with its cause noted */
    size_t bytes;         /* released or purged */
    bool more_may_come;   /* caches or queues may yield more without a call by the program */
    enum mtp_reclaim_stage unfinished; /* where a bounded reclaim stopped */
};

/* What a pool remembers between purges. A race only makes a thread repeat or skip a little work. */
struct mtp_purging {
    _Atomic size_t cursors[MTP_MOST_HEAPS]; /* the descriptor at which a bounded purge continues */
    _Atomic size_t least_idle; /* the fewest idle bytes in slabs since the last complete purge */
};

struct mtp_reclaimed mtp_reclaim(mtpool *pool, struct mtp_reclaim reclaim);

/* Implements mtpool_trim(), as a thorough reclaim that leaves `keep` idle bytes. It waits for other
 * threads only until the deadline. */
mtpool_status mtp_trim(mtpool *pool, size_t keep, bool may_wait_for_device, mtp_deadline deadline);

/* Estimates the bytes in live blocks, without waiting. The estimate includes freed small blocks
 * that still wait in a stream's queue. */
size_t mtp_live_bytes(mtpool *pool);
/* Returns the reserved bytes that are not live. */
size_t mtp_idle_bytes(mtpool *pool, size_t live_bytes);

/* Returns the bytes in the free blocks of slabs, less the pages that have been purged. */
size_t mtp_idle_bytes_in_slabs(mtpool *pool);

#endif
