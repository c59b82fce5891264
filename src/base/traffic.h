/* What other threads do to a pool while somebody needs to know.
 *
 * A request may fail only if no memory moved while it looked, and a trim may skip its second
 * synchronize only if nothing was freed since the first. Counting all the time would have every
 * thread write one line, so slow paths count only while there is a watcher. Bins do not grow
 * meanwhile: once a watcher has emptied them, every call is a slow path. */
#ifndef MTP_BASE_TRAFFIC_H
#define MTP_BASE_TRAFFIC_H

#include "base/atomic.h"

struct mtp_traffic {
    _Atomic unsigned watchers;
    _Atomic uint64_t frees;
    _Atomic uint64_t moves; /* of free memory, in any other way */
};

/* A watcher's own moves are no news to it, so it may ask for them to be counted apart. */
struct mtp_own_traffic {
    const struct mtp_traffic *in;
    uint64_t moves;
};

extern MTP_THREAD_LOCAL struct mtp_own_traffic mtp_own_traffic;

static inline bool mtp_traffic_is_watched(struct mtp_traffic *traffic)
{
    /* Sequentially consistent, to pair with the update in mtp_traffic_watch(). */
    return unlikely(atomic_load(&traffic->watchers));
}

/* Before the block can reach anyone else. */
static inline void mtp_traffic_note_free(struct mtp_traffic *traffic)
{
    if (mtp_traffic_is_watched(traffic))
        atomic_fetch_add(&traffic->frees, 1);
}

/* Before the mover leaves its cache or its transit, which is what a watcher waits for. */
static inline void mtp_traffic_note_move(struct mtp_traffic *traffic)
{
    if (mtp_traffic_is_watched(traffic)) {
        atomic_fetch_add(&traffic->moves, 1);
        mtp_own_traffic.moves += mtp_own_traffic.in == traffic;
    }
}

static inline void mtp_traffic_watch(struct mtp_traffic *traffic)
{
    atomic_fetch_add(&traffic->watchers, 1);
}

static inline void mtp_traffic_unwatch(struct mtp_traffic *traffic)
{
    atomic_fetch_sub(&traffic->watchers, 1);
}

static inline uint64_t mtp_traffic_count(struct mtp_traffic *traffic)
{
    return atomic_load(&traffic->frees) + atomic_load(&traffic->moves);
}

#endif
