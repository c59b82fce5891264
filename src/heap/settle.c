/* Passing on the claims whose epochs are done, and catching up in arenas that were stalled. */
#include "chunk/transit.h"
#include "heap/arenas.h"

_Static_assert(3 * MTP_CLAIMS_AN_OPERATION <= MTP_MOST_REPEATED_CHANGES, "each takes three");

/* Frees some of a list's claims whose epochs are done, and counts them. With NULL for `only`, they
 * may be any claimant's. */
static size_t free_some(const struct mtp_arena *arena, struct mtp_space *space,
                        const struct mtp_claims *claims, struct mtp_claimant *only)
{
    struct mtp_extent *done[MTP_CLAIMS_AN_OPERATION];
    size_t count = 0;
    for (struct mtp_extent *claim = claims->list; claim && count < countof(done);
         claim = claim->next) {
        struct mtp_claimant *claimant = claim->fact.claimant;
        if ((!only || claimant == only) && mtp_epoch_is_done(claimant, claim->fact.status.epoch))
            done[count++] = claim;
    }
    for (size_t i = 0; i < count; i++)
        mtp_pass_extent_to(arena, space, done[i], NULL);
    return count;
}

/* False if it gave up. */
static bool collect(struct mtp_arena *arena, size_t hash, struct mtp_claimant *only,
                    enum mtp_insistence insistence)
{
    for (;;) {
        struct mtp_hold hold = mtp_hold(arena, insistence);
        if (!hold.space)
            return false;
        size_t freed = free_some(arena, hold.space, &hold.space->claims[hash], only);
        mtp_race_point();
        if (mtp_commit(arena, hold) && freed < MTP_CLAIMS_AN_OPERATION)
            return true;
    }
}

/* Others no longer know what the arena has waiting, so the caller is in transit meanwhile. */
static void settle(struct mtp_heap *heap, struct mtp_arena *arena, enum mtp_insistence insistence)
{
    struct mtp_transit transit;
    mtp_transit_begin(heap->store, &transit);
    atomic_fetch_and(&heap->overdue_arenas, ~(UINT64_C(1) << arena->number));
    mtp_race_point();
    mtp_heap_file_leftovers(heap, arena, insistence);
    for (size_t hash = 0; hash < 1 << MTP_CLAIMANT_HASH_BITS; hash++)
        if (!collect(arena, hash, NULL, insistence))
            mtp_heap_mark_overdue(heap, arena);
    mtp_traffic_note_move(&heap->store->traffic);
    mtp_transit_end(&transit);
}

void mtp_heap_settle_slowly(struct mtp_heap *heap, enum mtp_insistence insistence)
{
    MTP_FOR_EACH_ARENA (arena, heap)
        if (atomic_load(&heap->overdue_arenas) >> arena->number & 1 &&
            (insistence == MTP_INSIST || !mtp_arena_is_stalled(arena)))
            settle(heap, arena, insistence);
}

/* A free may be what finishes an epoch, so a stalled arena is left for whoever needs the memory. */
void mtp_heap_finish_epoch(struct mtp_heap *heap, struct mtp_claimant *claimant, uint32_t epoch)
{
    uint32_t undone = atomic_load(&claimant->first_undone_epoch);
    while (!mtp_epoch_precedes(epoch, undone) &&
           !compare_swap(&claimant->first_undone_epoch, &undone, epoch + 1))
        continue;
    MTP_FOR_EACH_ARENA (arena, heap)
        if (mtp_arena_may_have_claims(arena, claimant) &&
            !collect(arena, mtp_claimant_hash(claimant), claimant, MTP_UNLESS_COSTLY))
            mtp_heap_mark_overdue(heap, arena);
}

void mtp_heap_disown_leftovers(struct mtp_heap *heap)
{
    mtp_heap_settle(heap, MTP_INSIST);
    MTP_FOR_EACH_ARENA (arena, heap)
        mtp_inbox_take_all(&arena->leftovers);
}
