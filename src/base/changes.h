/* What other threads do to a pool while somebody needs to know.
 *
 * A request may fail only if no memory moved while it looked, and a trim may skip its second
 * synchronize only if nothing was freed since the first. Counting all the time would have every
 * thread write one line, so slow paths count only while there is a watcher. Bins do not grow
 * meanwhile: once a watcher has emptied them, every call is a slow path. */
#ifndef MTP_BASE_CHANGES_H
#define MTP_BASE_CHANGES_H

#include "base/atomic.h"

struct mtp_change_counter {
    _Atomic unsigned watchers;
    _Atomic uint64_t frees;
    _Atomic uint64_t moves; /* of free memory, in any other way */
};

/* A watcher's own moves are no news to it, so it may ask for them to be counted apart. */
struct mtp_own_changes {
    const struct mtp_change_counter *in;
    uint64_t moves;
};

extern MTP_THREAD_LOCAL struct mtp_own_changes mtp_own_changes;

static inline bool mtp_changes_is_watched(struct mtp_change_counter *changes)
{
    /* Sequentially consistent, to pair with the update in mtp_changes_watch(). */
    return unlikely(atomic_load(&changes->watchers));
}

/* Before the block can reach anyone else. */
static inline void mtp_changes_note_free(struct mtp_change_counter *changes)
{
    if (mtp_changes_is_watched(changes))
        atomic_fetch_add(&changes->frees, 1);
}

/* Before the mover leaves its cache or its transit, which is what a watcher waits for. */
static inline void mtp_changes_note_move(struct mtp_change_counter *changes)
{
    if (mtp_changes_is_watched(changes)) {
        atomic_fetch_add(&changes->moves, 1);
        mtp_own_changes.moves += mtp_own_changes.in == changes;
    }
}

static inline void mtp_changes_watch(struct mtp_change_counter *changes)
{
    atomic_fetch_add(&changes->watchers, 1);
}

static inline void mtp_changes_unwatch(struct mtp_change_counter *changes)
{
    atomic_fetch_sub(&changes->watchers, 1);
}

static inline uint64_t mtp_changes_count(struct mtp_change_counter *changes)
{
    return atomic_load(&changes->frees) + atomic_load(&changes->moves);
}

#endif
