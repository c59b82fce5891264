/* A claimant is someone for whom freed spans are set aside, such as a stream whose work may still
 * touch them. A span is stamped with the claimant's open epoch when it is given back. Once that
 * epoch is done it is free for everyone. */
#ifndef MTP_HEAP_CLAIMANT_H
#define MTP_HEAP_CLAIMANT_H

#include "base/atomic.h"
#include "base/topology.h"

enum {
    MTP_MAX_ARENAS = MTP_GROUPS, /* of one heap */
    MTP_MOST_HEAPS = 2           /* of one pool */
};

struct mtp_claimant {
    _Atomic uint32_t open_epoch;
    _Atomic uint32_t first_undone_epoch;
    _Atomic bool unfenced; /* something was given to the open epoch */
    bool reuses;           /* it may take its own spans again before their epoch is done */

    /* What has been given since the last fence or synchronize, so that the pool knows when the next
     * is due. A claimant that fences and reuses its own has no need of it. */
    bool counts_backlog;
    _Atomic size_t backlog_blocks;
    _Atomic size_t backlog_bytes;
    /* By each arena's `number_in_pool`. */
    _Atomic bool has_used[MTP_MOST_HEAPS * MTP_MAX_ARENAS];
};

MTP_ALWAYS_INLINE void mtp_claimant_mark_unfenced(struct mtp_claimant *claimant)
{
    if (!atomic_load(&claimant->unfenced))
        atomic_store(&claimant->unfenced, true);
}

static inline void mtp_claimant_add_backlog(struct mtp_claimant *claimant, size_t blocks,
                                            size_t bytes)
{
    add_relaxed(&claimant->backlog_blocks, blocks);
    add_relaxed(&claimant->backlog_bytes, bytes);
}

static inline void mtp_claimant_clear_backlog(struct mtp_claimant *claimant)
{
    store_relaxed(&claimant->backlog_blocks, 0);
    store_relaxed(&claimant->backlog_bytes, 0);
}

/* Whatever gives memory to the open epoch calls this afterwards: spans, magazines and tickets. */
static inline void mtp_claimant_note_given(struct mtp_claimant *claimant, size_t blocks,
                                           size_t bytes)
{
    mtp_claimant_mark_unfenced(claimant);
    if (unlikely(claimant->counts_backlog))
        mtp_claimant_add_backlog(claimant, blocks, bytes);
}

/* For a holder of that arena, whose device work was queued before. If it reads an epoch that is
 * being closed, the closer has yet to record the fence, which therefore covers that work. If it
 * reads the next one, it also sees `unfenced` cleared, and sets it again. Whoever finishes that
 * epoch sees `has_used`, and holds the arena after this operation or in its place. */
MTP_ALWAYS_INLINE uint32_t mtp_claimant_join_open_epoch(struct mtp_claimant *claimant,
                                                        unsigned arena_in_pool)
{
    if (unlikely(!atomic_load(&claimant->has_used[arena_in_pool])))
        atomic_store(&claimant->has_used[arena_in_pool], true);
    uint32_t epoch = atomic_load(&claimant->open_epoch);
    mtp_claimant_mark_unfenced(claimant);
    return epoch;
}

/* Returns the epoch that it closed. */
static inline uint32_t mtp_claimant_close_epoch(struct mtp_claimant *claimant)
{
    return atomic_fetch_add(&claimant->open_epoch, 1);
}

MTP_ALWAYS_INLINE bool mtp_epoch_precedes(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b) < 0;
}

MTP_ALWAYS_INLINE bool mtp_epoch_is_done(struct mtp_claimant *claimant, uint32_t epoch)
{
    /* Pairs with the swap in mtp_heap_finish_epoch(). */
    return mtp_epoch_precedes(epoch, atomic_load(&claimant->first_undone_epoch));
}

#endif
