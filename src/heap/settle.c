/* Freeing the pending extents whose epochs are done, and catching up in arenas that were stalled.
 */
#include "chunk/in_flight.h"
#include "heap/arenas.h"

_Static_assert(3 * MTP_EXTENTS_PER_OPERATION <= MTP_MOST_REPEATED_CHANGES, "each takes three");

/* Frees some of a list's pending extents whose epochs are done, and counts them. With NULL for
 * `only`, they may be any owner's. */
static size_t free_some(const struct mtp_arena *arena, struct mtp_space *space,
                        const struct mtp_pending_list *pending_extents, struct mtp_owner *only)
{
    struct mtp_extent *done[MTP_EXTENTS_PER_OPERATION];
    size_t count = 0;
    for (struct mtp_extent *pending = pending_extents->list; pending && count < countof(done);
         pending = pending->next) {
        struct mtp_owner *owner = pending->data.owner;
        if ((!only || owner == only) && mtp_epoch_is_done(owner, pending->data.status.epoch))
            done[count++] = pending;
    }
    for (size_t i = 0; i < count; i++)
        mtp_pass_extent_to(arena, space, done[i], NULL);
    return count;
}

/* False if it gave up. */
static bool collect(struct mtp_arena *arena, size_t hash, struct mtp_owner *only,
                    enum mtp_steal_policy steal_policy)
{
    for (;;) {
        struct mtp_hold hold = mtp_hold(arena, steal_policy);
        if (!hold.space)
            return false;
        size_t freed = free_some(arena, hold.space, &hold.space->pending_lists[hash], only);
        mtp_race_point();
        if (mtp_end_hold(arena, hold) && freed < MTP_EXTENTS_PER_OPERATION)
            return true;
    }
}

/* Others no longer know what the arena has waiting, so the caller is in flight meanwhile. */
static void settle(struct mtp_heap *heap, struct mtp_arena *arena,
                   enum mtp_steal_policy steal_policy)
{
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(heap->store, &in_flight);
    atomic_fetch_and(&heap->overdue_arenas, ~(UINT64_C(1) << arena->number));
    mtp_race_point();
    mtp_heap_finish_delayed_frees(heap, arena, steal_policy);
    for (size_t hash = 0; hash < 1 << MTP_OWNER_HASH_BITS; hash++)
        if (!collect(arena, hash, NULL, steal_policy))
            mtp_heap_mark_overdue(heap, arena);
    mtp_changes_note_move(&heap->store->changes);
    mtp_in_flight_end(&in_flight);
}

void mtp_heap_settle_slowly(struct mtp_heap *heap, enum mtp_steal_policy steal_policy)
{
    MTP_FOR_EACH_ARENA (arena, heap)
        if (atomic_load(&heap->overdue_arenas) >> arena->number & 1 &&
            (steal_policy == MTP_ALWAYS_STEAL || !mtp_arena_is_stalled(arena)))
            settle(heap, arena, steal_policy);
}

/* A free may be what finishes an epoch, so a stalled arena is left for whoever needs the memory. */
void mtp_heap_finish_epoch(struct mtp_heap *heap, struct mtp_owner *owner, uint32_t epoch)
{
    uint32_t undone = atomic_load(&owner->first_undone_epoch);
    while (!mtp_epoch_precedes(epoch, undone) &&
           !compare_swap(&owner->first_undone_epoch, &undone, epoch + 1))
        continue;
    MTP_FOR_EACH_ARENA (arena, heap)
        if (mtp_arena_may_have_pending(arena, owner) &&
            !collect(arena, mtp_owner_hash(owner), owner, MTP_STEAL_IF_CHEAP))
            mtp_heap_mark_overdue(heap, arena);
}

void mtp_heap_forget_delayed_frees(struct mtp_heap *heap)
{
    mtp_heap_settle(heap, MTP_ALWAYS_STEAL);
    MTP_FOR_EACH_ARENA (arena, heap)
        mtp_mpsc_stack_take_all(&arena->delayed_frees);
}
