/* Freeing pending extents when their epochs are done. */
#include "heap/pending.h"

#include "heap/arenas.h"

_Static_assert(3 * MTP_EXTENTS_PER_OPERATION <= MTP_MOST_REPEATED_CHANGES,
               "freeing a pending extent adds up to three records to the undo log");

void mtp_extent_change_owner(const struct mtp_arena *arena, struct mtp_space *space,
                             struct mtp_extent *extent, struct mtp_owner *owner)
{
    struct mtp_extent_data data = extent->data;
    mtp_extent_data_set_owner(&data, arena, owner);
    mtp_space_remove(space, extent);
    mtp_space_add(space, &data);
}

/* Frees as many done extents as one operation may, and returns their number. They are collected
 * first, because freeing one changes the list. A freed extent never merges with a pending one, so
 * the collected pointers stay valid. */
static size_t free_batch(const struct mtp_arena *arena, struct mtp_space *space,
                         const struct mtp_pending_list *list, struct mtp_owner *only)
{
    struct mtp_extent *done[MTP_EXTENTS_PER_OPERATION];
    size_t count = 0;
    for (struct mtp_extent *pending = list->list; pending && count < countof(done);
         pending = pending->next) {
        struct mtp_owner *owner = pending->data.owner;
        if ((!only || owner == only) && mtp_epoch_is_done(owner, pending->data.status.epoch))
            done[count++] = pending;
    }
    for (size_t i = 0; i < count; i++)
        mtp_extent_change_owner(arena, space, done[i], NULL);
    return count;
}

bool mtp_arena_free_done_extents(struct mtp_arena *arena, size_t hash, struct mtp_owner *only,
                                 enum mtp_steal_policy steal_policy)
{
    for (;;) {
        struct mtp_hold hold = mtp_hold(arena, steal_policy);
        if (!hold.space)
            return false;
        size_t freed = free_batch(arena, hold.space, &hold.space->pending_lists[hash], only);
        mtp_race_point();
        if (mtp_end_hold(arena, hold) && freed < MTP_EXTENTS_PER_OPERATION)
            return true;
    }
}

void mtp_heap_mark_overdue(struct mtp_heap *heap, const struct mtp_arena *arena)
{
    uint64_t bit = UINT64_C(1) << arena->number;
    if (!(atomic_load(&heap->overdue_arenas) & bit))
        atomic_fetch_or(&heap->overdue_arenas, bit);
}

/* A free may call this, and must not wait. So a stalled arena is only marked as overdue. */
void mtp_heap_finish_epoch(struct mtp_heap *heap, struct mtp_owner *owner, uint32_t epoch)
{
    /* Several threads may finish epochs at once, and `first_undone_epoch` must never go back. */
    uint32_t undone = atomic_load(&owner->first_undone_epoch);
    while (!mtp_epoch_precedes(epoch, undone) &&
           !compare_swap(&owner->first_undone_epoch, &undone, epoch + 1))
        continue;
    MTP_FOR_EACH_ARENA (arena, heap)
        if (mtp_arena_may_have_pending(arena, owner) &&
            !mtp_arena_free_done_extents(arena, mtp_owner_hash(owner), owner, MTP_STEAL_IF_CHEAP))
            mtp_heap_mark_overdue(heap, arena);
}
