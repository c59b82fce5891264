/* An owner is something for which freed spans are set aside, usually a stream whose queued work may
 * still use them. Its time is divided into numbered epochs:
 *
 *   ... done | first_undone_epoch ... closed | open_epoch
 *
 * A span that is given back for an owner becomes a pending extent in the open epoch. The owner
 * closes the epoch and then records a fence. Once the fence has passed, the epoch is done, and its
 * extents are free for everyone.
 *
 * The arguments below rely on sequential consistency, so those accesses must not be relaxed. */
#ifndef MTP_HEAP_OWNER_H
#define MTP_HEAP_OWNER_H

#include "base/atomic.h"
#include "base/topology.h"

enum {
    MTP_MAX_ARENAS = MTP_GROUPS, /* of one heap */
    MTP_MOST_HEAPS = 2           /* of one pool */
};

struct mtp_owner {
    _Atomic uint32_t open_epoch;
    _Atomic uint32_t first_undone_epoch;
    _Atomic bool unfenced; /* something was given to the open epoch */
    bool reuses;           /* it may take its own pending extents */

    /* The backlog is what has been given since the last fence or synchronize, and tells the pool
     * when the next is due. It is not counted for an owner that both fences and reuses its
     * spans. */
    bool counts_backlog;
    _Atomic size_t backlog_blocks;
    _Atomic size_t backlog_bytes;
    /* Whether the owner has ever had a pending extent in each arena, by `number_in_pool`. */
    _Atomic bool has_used[MTP_MOST_HEAPS * MTP_MAX_ARENAS];
};

/* Loads first, so that repeated frees do not keep writing a shared cache line. */
MTP_ALWAYS_INLINE void mtp_owner_mark_unfenced(struct mtp_owner *owner)
{
    if (!atomic_load(&owner->unfenced))
        atomic_store(&owner->unfenced, true);
}

static inline void mtp_owner_add_backlog(struct mtp_owner *owner, size_t blocks, size_t bytes)
{
    add_relaxed(&owner->backlog_blocks, blocks);
    add_relaxed(&owner->backlog_bytes, bytes);
}

static inline void mtp_owner_clear_backlog(struct mtp_owner *owner)
{
    store_relaxed(&owner->backlog_blocks, 0);
    store_relaxed(&owner->backlog_bytes, 0);
}

/* Call this after adding a span, a magazine or a use list to the open epoch. */
static inline void mtp_owner_note_given(struct mtp_owner *owner, size_t blocks, size_t bytes)
{
    mtp_owner_mark_unfenced(owner);
    if (unlikely(owner->counts_backlog))
        mtp_owner_add_backlog(owner, blocks, bytes);
}

/* Returns the epoch for a new pending extent. The caller holds the arena or is delaying a free, and
 * the device work that uses the memory has already been queued. Another thread may be closing the
 * epoch meanwhile, and both outcomes are safe:
 *
 *  - If this reads the old epoch, its fence has yet to be recorded, and so covers that work.
 *  - If this reads the new epoch, it also sees `unfenced` cleared, and sets it again.
 *
 * The thread that finishes the epoch sees `has_used`, and so holds the arena. It either comes after
 * this operation and finds the extent, or steals the arena and makes the caller retry. */
MTP_ALWAYS_INLINE uint32_t mtp_owner_join_open_epoch(struct mtp_owner *owner,
                                                     unsigned arena_in_pool)
{
    if (unlikely(!atomic_load(&owner->has_used[arena_in_pool])))
        atomic_store(&owner->has_used[arena_in_pool], true);
    uint32_t epoch = atomic_load(&owner->open_epoch);
    mtp_owner_mark_unfenced(owner);
    return epoch;
}

/* Opens a new epoch, and returns the one that was open. */
static inline uint32_t mtp_owner_close_epoch(struct mtp_owner *owner)
{
    return atomic_fetch_add(&owner->open_epoch, 1);
}

/* Epoch numbers wrap around, so they are compared by their difference. */
MTP_ALWAYS_INLINE bool mtp_epoch_precedes(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

MTP_ALWAYS_INLINE bool mtp_epoch_is_done(struct mtp_owner *owner, uint32_t epoch)
{
    /* Pairs with the swap in mtp_heap_finish_epoch(). */
    return mtp_epoch_precedes(epoch, atomic_load(&owner->first_undone_epoch));
}

#endif
