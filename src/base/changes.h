/* A counter that tells a thread whether others have changed a pool while it was working.
 *
 * A request may fail only if no memory moved while it searched, and a trim may skip its second
 * synchronize only if nothing was freed since the first. Counting all the time would make every
 * thread write to the same cache line, so slow paths count only while some thread is watching. Fast
 * paths never count. Instead, bins do not grow while there is a watcher, so once the watcher has
 * emptied them every call takes a slow path. */
#ifndef MTP_BASE_CHANGES_H
#define MTP_BASE_CHANGES_H

#include "base/atomic.h"

struct mtp_change_counter {
    _Atomic unsigned watchers;
    _Atomic uint64_t frees;
    _Atomic uint64_t moves; /* all other movements of free memory */
};

/* The moves that the calling thread has itself made in one counter. A watcher sets `in` to that
 * counter, and can then tell its own moves from those of other threads. */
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

/* Counts a free. Call it before any other thread can obtain the block. */
static inline void mtp_changes_note_free(struct mtp_change_counter *changes)
{
    if (mtp_changes_is_watched(changes))
        atomic_fetch_add(&changes->frees, 1);
}

/* Counts a move. Call it before leaving the thread's cache or its in-flight section, because a
 * watcher waits for those and then reads the counter. */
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

/* Returns the frees and moves so far. Only the difference between two readings, made while
 * watching, has a meaning. */
static inline uint64_t mtp_changes_count(struct mtp_change_counter *changes)
{
    return atomic_load(&changes->frees) + atomic_load(&changes->moves);
}

#endif
