/* An owner is someone for whom freed spans are set aside, such as a stream whose work may still
 * touch them. A span is stamped with the owner's open epoch when it is given back. Once that
 * epoch is done it is free for everyone. */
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
    bool reuses;           /* it may take its own spans again before their epoch is done */

    /* What has been given since the last fence or synchronize, so that the pool knows when the next
     * is due. An owner that fences and reuses its own has no need of it. */
    bool counts_backlog;
    _Atomic size_t backlog_blocks;
    _Atomic size_t backlog_bytes;
    /* By each arena's `number_in_pool`. */
    _Atomic bool has_used[MTP_MOST_HEAPS * MTP_MAX_ARENAS];
};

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

/* Whatever gives memory to the open epoch calls this afterwards: spans, magazines and use lists. */
static inline void mtp_owner_note_given(struct mtp_owner *owner, size_t blocks, size_t bytes)
{
    mtp_owner_mark_unfenced(owner);
    if (unlikely(owner->counts_backlog))
        mtp_owner_add_backlog(owner, blocks, bytes);
}

/* For a holder of that arena, whose device work was queued before. If it reads an epoch that is
 * being closed, the closer has yet to record the fence, which therefore covers that work. If it
 * reads the next one, it also sees `unfenced` cleared, and sets it again. Whoever finishes that
 * epoch sees `has_used`, and holds the arena after this operation or in its place. */
MTP_ALWAYS_INLINE uint32_t mtp_owner_join_open_epoch(struct mtp_owner *owner,
                                                     unsigned arena_in_pool)
{
    if (unlikely(!atomic_load(&owner->has_used[arena_in_pool])))
        atomic_store(&owner->has_used[arena_in_pool], true);
    uint32_t epoch = atomic_load(&owner->open_epoch);
    mtp_owner_mark_unfenced(owner);
    return epoch;
}

/* Returns the epoch that it closed. */
static inline uint32_t mtp_owner_close_epoch(struct mtp_owner *owner)
{
    return atomic_fetch_add(&owner->open_epoch, 1);
}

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
