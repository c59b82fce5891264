/* Giving spans back, and passing on claims. */
#include "chunk/transit.h"
#include "heap/arenas.h"

/* ---- Facts ---- */

/* Makes free addresses a claim of the open epoch or, with NULL, free for anyone. */
MTP_ALWAYS_INLINE void set_owner(struct mtp_fact *fact, const struct mtp_arena *arena,
                                 struct mtp_claimant *claimant)
{
    bool is_direct = fact->status.chunk_use == MTP_CHUNK_DIRECT;
    uint8_t kind = is_direct ? MTP_SPENT : MTP_HOLE;
    uint32_t epoch = 0;
    if (claimant) {
        kind = claimant->reuses && !is_direct ? MTP_CLAIM : MTP_PARKED;
        epoch = mtp_claimant_join_open_epoch(claimant, arena->number_in_pool);
    }
    fact->claimant = claimant;
    fact->status = mtp_extent_status(kind, fact->status.chunk_use, fact->status.chunk_edges, epoch);
}

MTP_ALWAYS_INLINE struct mtp_fact fact_of(const struct mtp_span *span)
{
    struct mtp_chunk *chunk = span->chunk;
    MTP_ASSERT(!load_relaxed(&span->count));
    return (struct mtp_fact){
        .edge = {span->base, mtp_span_end(span)},
        .status = {.chunk_use = (uint8_t)chunk->use,
                   .chunk_edges =
                       (uint16_t)((span->base == chunk->usable.start) << MTP_LOW |
                                  (mtp_span_end(span) == chunk->usable.end) << MTP_HIGH)},
        .chunk = chunk,
    };
}

/* ---- Giving ---- */

struct gift {
    struct mtp_claimant *claimant;
    bool is_vacant;
    bool is_freed;    /* by the program */
    bool keeps_epoch; /* the span's, in place of the open one */
    enum mtp_insistence insistence;
};

/* False if the arena's holder has stalled, or it has no room. */
MTP_ALWAYS_INLINE bool give_to(struct mtp_heap *heap, struct mtp_arena *arena,
                               struct mtp_span *span, struct gift gift)
{
    struct mtp_fact fact = fact_of(span);
    struct mtp_hold hold;
    bool keeps_descriptor;
    do {
        hold = mtp_hold(arena, gift.insistence);
        if (unlikely(!hold.space))
            return false;
        if (unlikely(!mtp_space_has_room(hold.space))) {
            mtp_commit(arena, hold);
            return false;
        }
        set_owner(&fact, arena, gift.claimant);
        if (gift.keeps_epoch) {
            fact.status.kind = MTP_PARKED; /* which merges with no other epoch */
            fact.status.epoch = span->epoch;
        } else if (gift.is_vacant) {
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

static void mark_overdue(struct mtp_heap *heap, const struct mtp_arena *arena)
{
    uint64_t bit = UINT64_C(1) << arena->number;
    if (!(atomic_load(&heap->overdue_arenas) & bit))
        atomic_fetch_or(&heap->overdue_arenas, bit);
}

/* Such a *leftover* waits in a list by its own descriptor, which needs no metadata. */
static MTP_NOINLINE void leave_over(struct mtp_heap *heap, struct mtp_arena *arena,
                                    struct mtp_span *span, struct gift gift)
{
    span->claimant = gift.claimant;
    if (gift.claimant && !gift.keeps_epoch)
        span->epoch = mtp_claimant_join_open_epoch(gift.claimant, arena->number_in_pool);
    store_relaxed(&span->lacks_memory, gift.is_vacant);
    store_relaxed(&span->arena, (uint8_t)(arena->number + 1));
    mtp_inbox_push(&arena->leftovers, &span->link);
    mark_overdue(heap, arena);
}

MTP_ALWAYS_INLINE void give(struct mtp_heap *heap, struct mtp_span *span, struct gift gift)
{
    size_t size = span->size;
    struct mtp_arena *arena = mtp_arena_of(heap, span);
    if (unlikely(!give_to(heap, arena, span, gift)))
        leave_over(heap, arena, span, gift);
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

_Static_assert(3 * MTP_CLAIMS_AN_OPERATION <= MTP_MOST_REPEATED_CHANGES, "each takes three");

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

/* A claimant that may have an heir may also have ended by the time that the span is filed. */
static void file_leftover(struct mtp_heap *heap, struct mtp_span *span,
                          enum mtp_insistence insistence)
{
    struct mtp_arena *arena = mtp_arena_of(heap, span);
    struct gift gift = {span->claimant, load_relaxed(&span->lacks_memory),
                        .insistence = insistence};
    uint32_t epoch = span->epoch;
    if (gift.claimant && mtp_epoch_is_done(gift.claimant, epoch))
        gift.claimant = atomic_load(&gift.claimant->heir);
    else
        gift.keeps_epoch = gift.claimant && !gift.claimant->never_has_heir;
    give(heap, span, gift);
    if (gift.keeps_epoch && mtp_epoch_is_done(gift.claimant, epoch))
        mark_overdue(heap, arena);
}

/* The caller is in transit. */
static void file_leftovers(struct mtp_heap *heap, struct mtp_arena *arena,
                           enum mtp_insistence insistence)
{
    atomic_fetch_add(&heap->filers, 1);
    struct mtp_link *leftovers = mtp_inbox_take_all(&arena->leftovers);
    for (struct mtp_link *link; (link = mtp_list_pop(&leftovers));)
        file_leftover(heap, container_of(link, struct mtp_span, link), insistence);
    atomic_fetch_sub(&heap->filers, 1);
}

/* Others no longer know what the arena has waiting, so the caller is in transit meanwhile. */
static void settle(struct mtp_heap *heap, struct mtp_arena *arena, enum mtp_insistence insistence)
{
    struct mtp_transit transit;
    mtp_transit_begin(heap->store, &transit);
    atomic_fetch_and(&heap->overdue_arenas, ~(UINT64_C(1) << arena->number));
    file_leftovers(heap, arena, insistence);
    for (size_t hash = 0; hash < 1 << MTP_CLAIMANT_HASH_BITS; hash++)
        if (!collect(arena, hash, NULL, insistence))
            mark_overdue(heap, arena);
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

static void await_filers(struct mtp_heap *heap)
{
    for (unsigned round = 0; atomic_load(&heap->filers);)
        mtp_os_back_off(&round);
}

/* Another thread may have leftovers of the finished epochs in hand. It may also put them back, but
 * whoever takes them after that sees that they are done. */
static void file_leftovers_for_heir(struct mtp_heap *heap)
{
    await_filers(heap);
    MTP_FOR_EACH_ARENA (arena, heap)
        if (!mtp_inbox_is_empty(&arena->leftovers))
            settle(heap, arena, MTP_INSIST);
    await_filers(heap);
}

/* A free may be what finishes an epoch, so a stalled arena is left for whoever needs the memory. An
 * heir cannot wait for that, since the claimant may have another by then. */
void mtp_heap_finish_epoch(struct mtp_heap *heap, struct mtp_claimant *claimant, uint32_t epoch)
{
    uint32_t undone = atomic_load(&claimant->first_undone_epoch);
    while (!mtp_epoch_precedes(epoch, undone) &&
           !compare_swap(&claimant->first_undone_epoch, &undone, epoch + 1))
        continue;
    bool has_heir = atomic_load(&claimant->heir);
    enum mtp_insistence insistence = has_heir ? MTP_INSIST : MTP_UNLESS_COSTLY;
    if (has_heir)
        file_leftovers_for_heir(heap);
    MTP_FOR_EACH_ARENA (arena, heap)
        if (mtp_arena_may_have_claims(arena, claimant) &&
            !collect(arena, mtp_claimant_hash(claimant), claimant, insistence))
            mark_overdue(heap, arena);
}
