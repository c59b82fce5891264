/* Giving spans back, and passing on claims. */
#include "chunk/transit.h"
#include "heap/arenas.h"

/* ---- Facts ---- */

/* Makes free addresses a claim of the open epoch or, with NULL, free for anyone. */
MTP_ALWAYS_INLINE void set_owner(struct mtp_fact *fact, const struct mtp_arena *arena,
                                 struct mtp_claimant *claimant)
{
    bool is_direct = fact->status.chunk_use == MTP_CHUNK_DIRECT;
    fact->claimant = claimant;
    if (claimant) {
        fact->status.kind = claimant->reuses && !is_direct ? MTP_CLAIM : MTP_PARKED;
        fact->status.epoch = mtp_claimant_join_open_epoch(claimant, arena->number_in_pool);
    } else {
        fact->status.kind = is_direct ? MTP_SPENT : MTP_HOLE;
        fact->status.epoch = 0;
    }
}

MTP_ALWAYS_INLINE struct mtp_fact fact_of(const struct mtp_span *span)
{
    struct mtp_chunk *chunk = span->chunk;
    MTP_ASSERT(!load_relaxed(&span->count));
    return (struct mtp_fact){
        .edge = {span->base, mtp_span_end(span)},
        .status = {.chunk_use = (uint8_t)chunk->use,
                   .at_chunk_edge = {span->base == chunk->usable.start,
                                     mtp_span_end(span) == chunk->usable.end}},
        .chunk = chunk,
    };
}

/* ---- Giving ---- */

struct gift {
    struct mtp_claimant *claimant;
    bool is_vacant;
    bool is_freed; /* by the program */
};

/* False if the arena's holder has stalled, or it has no room. */
MTP_ALWAYS_INLINE bool give_to(struct mtp_heap *heap, struct mtp_arena *arena,
                               struct mtp_span *span, struct gift gift)
{
    struct mtp_fact fact = fact_of(span);
    struct mtp_hold hold;
    bool keeps_descriptor;
    do {
        hold = mtp_hold(arena, MTP_UNLESS_COSTLY);
        if (unlikely(!hold.space))
            return false;
        if (unlikely(!mtp_space_has_room(hold.space))) {
            mtp_commit(arena, hold);
            return false;
        }
        set_owner(&fact, arena, gift.claimant);
        if (gift.is_vacant) {
            fact.status.kind = MTP_VACANCY;
            fact.claimant = (struct mtp_claimant *)fact.chunk->grown_by;
        }
        mtp_space_add(hold.space, &fact);
        if (gift.is_freed)
            MTP_PUBLISH(hold.space->bytes_ever_freed, hold.space->bytes_ever_freed + span->size);
        keeps_descriptor = span->origin == arena->number && mtp_hold_push_spare(&hold, span);
        mtp_race_point();
        store_relaxed(&span->arena, 0); /* after the commit, it may be another thread's */
    } while (unlikely(!mtp_commit(arena, hold)));
    if (unlikely(!keeps_descriptor))
        mtp_span_destroy(&heap->descriptors, span);
    return true;
}

/* Without metadata for an extent, a span waits in a list by its own descriptor. */
static void leave_over(struct mtp_heap *heap, struct mtp_arena *arena, struct mtp_span *span,
                       struct gift gift)
{
    span->claimant = gift.claimant;
    if (gift.claimant)
        span->epoch = mtp_claimant_join_open_epoch(gift.claimant, arena->number_in_pool);
    store_relaxed(&span->lacks_memory, gift.is_vacant);
    store_relaxed(&span->arena, (uint8_t)(arena->number + 1));
    mtp_inbox_push(&heap->leftovers, &span->link);
}

/* The arenas with the highest numbers are the least likely to be anyone's home. */
static MTP_NOINLINE void give_elsewhere(struct mtp_heap *heap, struct mtp_arena *refuser,
                                        struct mtp_span *span, struct gift gift)
{
    mtp_group_set others = mtp_groups_within(&heap->settings, refuser->number, MTP_THOROUGH) &
                           ~(UINT64_C(1) << refuser->number);
    for (unsigned tries = 0; others && tries < MTP_OTHER_ARENAS_FOR_A_FREE; tries++) {
        unsigned number = highest_bit(others);
        others ^= UINT64_C(1) << number;
        if (!atomic_load(&heap->has_cuts))
            atomic_store(&heap->has_cuts, true);
        if (give_to(heap, mtp_arena_numbered(heap, number), span, gift))
            return;
    }
    leave_over(heap, refuser, span, gift);
}

MTP_ALWAYS_INLINE void give(struct mtp_heap *heap, struct mtp_span *span, struct gift gift)
{
    size_t size = span->size;
    struct mtp_arena *arena = mtp_arena_of(heap, span);
    if (unlikely(!give_to(heap, arena, span, gift)))
        give_elsewhere(heap, arena, span, gift);
    if (gift.claimant)
        mtp_claimant_note_given(gift.claimant, 1, size);
}

static MTP_NOINLINE void give_slowly(struct mtp_heap *heap, struct mtp_span *span, struct gift gift)
{
    give(heap, span, gift);
    if (gift.claimant == &heap->withheld && mtp_heap_window_has_closed(heap))
        mtp_heap_stop_withholding(heap);
}

void mtp_heap_give(struct mtp_heap *heap, struct mtp_span *span, struct mtp_claimant *claimant)
{
    if (unlikely(load_relaxed(&heap->window_size)) && !claimant &&
        mtp_heap_window_has_span(heap, span))
        give_slowly(heap, span, (struct gift){.claimant = &heap->withheld, .is_freed = true});
    else
        give(heap, span, (struct gift){.claimant = claimant, .is_freed = true});
}

void mtp_heap_put(struct mtp_heap *heap, struct mtp_span *span, struct mtp_claimant *claimant)
{
    give_slowly(heap, span, (struct gift){.claimant = claimant});
}

void mtp_heap_put_vacancy(struct mtp_heap *heap, struct mtp_span *span)
{
    give_slowly(heap, span, (struct gift){.is_vacant = true});
}

void mtp_heap_give_vacant(struct mtp_heap *heap, struct mtp_span *span)
{
    sub_relaxed(&heap->backed_bytes, span->size);
    mtp_heap_put_vacancy(heap, span);
}

bool mtp_heap_shorten(struct mtp_heap *heap, struct mtp_span *span, size_t size,
                      struct mtp_claimant *claimant)
{
    const struct mtp_range tail = {span->base + size, mtp_span_end(span)};
    struct mtp_span *part = mtp_span_is_direct(span) ? NULL : mtp_heap_part_from(heap, span, tail);
    if (part)
        mtp_heap_put(heap, part, claimant);
    return part != NULL;
}

/* ---- Passing on claims ---- */

void mtp_pass_extent_to(const struct mtp_arena *arena, struct mtp_space *space,
                        struct mtp_extent *extent, struct mtp_claimant *claimant)
{
    struct mtp_fact fact = extent->fact;
    set_owner(&fact, arena, claimant);
    mtp_space_remove(space, extent);
    mtp_space_add(space, &fact);
}

struct collection {
    struct mtp_claimant *heir;
    size_t claims;
    size_t bytes;
};

/* Passes on some of a list's claims whose epochs are done. With NULL for `only`, those of any
 * claimant that has no heir. */
static struct collection pass_on_some(const struct mtp_arena *arena, struct mtp_space *space,
                                      const struct mtp_claims *claims, struct mtp_claimant *only)
{
    struct mtp_extent *done[MTP_CLAIMS_AN_OPERATION];
    struct collection passed = {0};
    for (struct mtp_extent *claim = claims->list; claim && passed.claims < countof(done);
         claim = claim->next) {
        struct mtp_claimant *claimant = claim->fact.claimant;
        if ((!only || claimant == only) && mtp_epoch_is_done(claimant, claim->fact.status.epoch) &&
            (only || !atomic_load(&claimant->heir)))
            done[passed.claims++] = claim;
    }
    /* An heir is named before the epoch is finished, so it is read after. */
    passed.heir = only ? atomic_load(&only->heir) : NULL;
    MTP_ASSERT(!only || passed.heir != only); /* so no merge takes another of those slots */
    for (size_t i = 0; i < passed.claims; i++) {
        passed.bytes += mtp_fact_size(&done[i]->fact);
        mtp_pass_extent_to(arena, space, done[i], passed.heir);
    }
    return passed;
}

/* False if it gave up. */
static bool collect(struct mtp_arena *arena, size_t hash, struct mtp_claimant *only,
                    enum mtp_insistence insistence)
{
    for (;;) {
        struct mtp_hold hold = mtp_hold(arena, insistence);
        if (!hold.space)
            return false;
        struct collection passed = pass_on_some(arena, hold.space, &hold.space->claims[hash], only);
        mtp_race_point();
        if (!mtp_commit(arena, hold))
            continue;
        if (passed.claims && passed.heir)
            mtp_claimant_note_given(passed.heir, passed.claims, passed.bytes);
        if (passed.claims < MTP_CLAIMS_AN_OPERATION)
            return true;
    }
}

static void file_leftovers(struct mtp_heap *heap)
{
    struct mtp_transit transit;
    mtp_transit_begin(heap->store, &transit);
    struct mtp_link *leftovers = mtp_inbox_take_all(&heap->leftovers);
    for (struct mtp_link *link; (link = mtp_list_pop(&leftovers));) {
        struct mtp_span *span = container_of(link, struct mtp_span, link);
        struct gift gift = {span->claimant, load_relaxed(&span->lacks_memory), false};
        if (gift.claimant && mtp_epoch_is_done(gift.claimant, span->epoch))
            gift.claimant = atomic_load(&gift.claimant->heir);
        give(heap, span, gift);
    }
    mtp_transit_end(&transit);
}

/* A free may be what finishes an epoch, so a stalled arena is left for whoever needs the memory. An
 * heir cannot wait for that, since the claimant may have another by then. */
void mtp_heap_finish_epoch(struct mtp_heap *heap, struct mtp_claimant *claimant, uint32_t epoch)
{
    uint32_t undone = atomic_load(&claimant->first_undone_epoch);
    while (!mtp_epoch_precedes(epoch, undone) &&
           !compare_swap(&claimant->first_undone_epoch, &undone, epoch + 1))
        continue;
    if (unlikely(!mtp_inbox_is_empty(&heap->leftovers)))
        file_leftovers(heap);
    enum mtp_insistence insistence = atomic_load(&claimant->heir) ? MTP_INSIST : MTP_UNLESS_COSTLY;
    MTP_FOR_EACH_ARENA (arena, heap)
        if (mtp_arena_may_have_claims(arena, claimant) &&
            !collect(arena, mtp_claimant_hash(claimant), claimant, insistence))
            atomic_fetch_or(&heap->overdue_arenas, UINT64_C(1) << arena->number);
}

/* The caller that clears an arena's bit is in transit, since others no longer know of its claims.
 */
void mtp_heap_settle_slowly(struct mtp_heap *heap)
{
    struct mtp_transit transit;
    mtp_transit_begin(heap->store, &transit);
    file_leftovers(heap);
    for (uint64_t overdue = atomic_exchange(&heap->overdue_arenas, 0); overdue;
         overdue &= overdue - 1) {
        for (size_t hash = 0; hash < 1 << MTP_CLAIMANT_HASH_BITS; hash++)
            collect(mtp_arena_at(heap, lowest_bit(overdue)), hash, NULL, MTP_INSIST);
        mtp_traffic_note_move(&heap->store->traffic);
    }
    mtp_transit_end(&transit);
}
