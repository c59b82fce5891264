/* Making extents pending for an owner, and freeing them when their epochs are done. */
#ifndef MTP_HEAP_PENDING_H
#define MTP_HEAP_PENDING_H

#include "heap/heap.h"

/* Sets the kind, owner and epoch of free addresses that are about to be added to a held arena. They
 * become pending in the open epoch of `owner` or, if that is NULL, free for everyone. */
MTP_ALWAYS_INLINE void mtp_extent_data_set_owner(struct mtp_extent_data *data,
                                                 const struct mtp_arena *arena,
                                                 struct mtp_owner *owner)
{
    bool is_direct = data->status.chunk_use == MTP_CHUNK_DIRECT;
    uint8_t kind = is_direct ? MTP_FREED_DIRECT : MTP_HOLE;
    uint32_t epoch = 0;
    if (owner) {
        kind = owner->reuses && !is_direct ? MTP_PENDING : MTP_PENDING_FOR_ALL;
        epoch = mtp_owner_join_open_epoch(owner, arena->number_in_pool);
    }
    data->owner = owner;
    data->status = mtp_extent_status(kind, data->status.chunk_use, data->status.chunk_edges, epoch);
}

/* Does the same to an extent that is already in the held space, and merges it with its neighbours.
 * `extent` is invalid afterwards. */
void mtp_extent_change_owner(const struct mtp_arena *arena, struct mtp_space *space,
                             struct mtp_extent *extent, struct mtp_owner *owner);

/* Frees the extents whose epochs are done in the arena's pending list number `hash`. If `only` is
 * not NULL, it frees only that owner's. Returns false if it gave up on a stalled holder. */
bool mtp_arena_free_done_extents(struct mtp_arena *arena, size_t hash, struct mtp_owner *only,
                                 enum mtp_steal_policy steal_policy);

/* Records that the arena has delayed frees, or pending extents whose epochs are done: see
 * mtp_heap_settle(). */
void mtp_heap_mark_overdue(struct mtp_heap *heap, const struct mtp_arena *arena);

#endif
