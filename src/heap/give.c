/* Giving spans back to their arenas.
 *
 * A free must neither wait nor fail. If the arena is stalled or has no free slot, the span is
 * pushed onto the arena's stack of *delayed frees*, and a later search finishes the job. */
#include "chunk/in_flight.h"
#include "heap/arenas.h"
#include "heap/pending.h"

/* Describes an unpublished span as an extent. The caller sets the kind and the owner. */
MTP_ALWAYS_INLINE struct mtp_extent_data extent_data_of(const struct mtp_span *span)
{
    struct mtp_chunk *chunk = span->chunk;
    MTP_ASSERT(!load_relaxed(&span->count));
    return (struct mtp_extent_data){
        .edge = {span->base, mtp_span_end(span)},
        .status = {.chunk_use = (uint8_t)chunk->use,
                   .chunk_edges =
                       (uint16_t)((span->base == chunk->usable.start) << MTP_LOW |
                                  (mtp_span_end(span) == chunk->usable.end) << MTP_HIGH)},
        .chunk = chunk,
    };
}

struct give_options {
    struct mtp_owner *owner;
    bool is_decommitted;
    bool is_freed; /* the program freed it, so it counts in `bytes_ever_freed` */
    enum mtp_steal_policy steal_policy;
};

/* Adds a span's addresses to an arena, and recycles its descriptor. Returns false if the holder has
 * stalled or the space is full. */
MTP_ALWAYS_INLINE bool give_to(struct mtp_heap *heap, struct mtp_arena *arena,
                               struct mtp_span *span, struct give_options options)
{
    struct mtp_extent_data data = extent_data_of(span);
    struct mtp_hold hold;
    bool keeps_descriptor;
    do {
        hold = mtp_hold(arena, options.steal_policy);
        if (unlikely(!hold.space))
            return false;
        if (unlikely(!mtp_space_has_room(hold.space))) {
            mtp_end_hold(arena, hold);
            return false;
        }
        mtp_extent_data_set_owner(&data, arena, options.owner);
        if (options.is_decommitted) {
            data.status.kind = MTP_DECOMMITTED_EXTENT;
            data.owner = (struct mtp_owner *)data.chunk->added_for;
        }
        mtp_space_add(hold.space, &data);
        if (options.is_freed)
            MTP_PUBLISH(hold.space->bytes_ever_freed, hold.space->bytes_ever_freed + span->size);
        keeps_descriptor = span->origin == arena->number && mtp_hold_push_spare(&hold, span);
        mtp_race_point();
        /* Mark the descriptor as spare now: once the hold ends, another thread may pop it. */
        store_relaxed(&span->arena, 0);
    } while (unlikely(!mtp_end_hold(arena, hold)));
    if (unlikely(!keeps_descriptor))
        mtp_span_destroy(&heap->descriptors, span);
    return true;
}

/* The span's own descriptor records the delayed free, so this needs no metadata. */
static MTP_NOINLINE void delay_free(struct mtp_heap *heap, struct mtp_arena *arena,
                                    struct mtp_span *span, struct give_options options)
{
    span->owner = options.owner;
    if (options.owner)
        span->epoch = mtp_owner_join_open_epoch(options.owner, arena->number_in_pool);
    store_relaxed(&span->lacks_memory, options.is_decommitted);
    store_relaxed(&span->arena, (uint8_t)(arena->number + 1));
    mtp_mpsc_stack_push(&arena->delayed_frees, &span->link);
    mtp_heap_mark_overdue(heap, arena);
}

MTP_ALWAYS_INLINE void give(struct mtp_heap *heap, struct mtp_span *span,
                            struct give_options options)
{
    size_t size = span->size;
    struct mtp_arena *arena = mtp_arena_of(heap, span);
    if (unlikely(!give_to(heap, arena, span, options)))
        delay_free(heap, arena, span, options);
    if (options.owner)
        mtp_owner_note_given(options.owner, 1, size);
}

/* The out-of-line form of give(). It also handles a drain that ended while the span was being
 * quarantined. */
static MTP_NOINLINE void give_slowly(struct mtp_heap *heap, struct mtp_span *span,
                                     struct give_options options)
{
    give(heap, span, options);
    if (options.owner == &heap->quarantined && mtp_heap_window_has_closed(heap))
        mtp_heap_end_quarantine(heap);
}

void mtp_heap_give(struct mtp_heap *heap, struct mtp_span *span, struct mtp_owner *owner)
{
    if (unlikely(load_relaxed(&heap->window_size)) && !owner &&
        mtp_heap_window_has_span(heap, span))
        give_slowly(heap, span,
                    (struct give_options){.owner = &heap->quarantined, .is_freed = true});
    else
        give(heap, span, (struct give_options){.owner = owner, .is_freed = true});
}

void mtp_heap_put(struct mtp_heap *heap, struct mtp_span *span, struct mtp_owner *owner)
{
    give_slowly(heap, span, (struct give_options){.owner = owner});
}

void mtp_heap_put_decommitted(struct mtp_heap *heap, struct mtp_span *span)
{
    give_slowly(heap, span, (struct give_options){.is_decommitted = true});
}

void mtp_heap_give_decommitted(struct mtp_heap *heap, struct mtp_span *span)
{
    sub_relaxed(&heap->backed_bytes, span->size);
    mtp_heap_put_decommitted(heap, span);
}

bool mtp_heap_shorten(struct mtp_heap *heap, struct mtp_span *span, size_t size,
                      struct mtp_owner *owner)
{
    const struct mtp_range tail = {span->base + size, mtp_span_end(span)};
    struct mtp_span *part = mtp_span_is_direct(span) ? NULL : mtp_heap_split_off(heap, span, tail);
    if (part)
        mtp_heap_put(heap, part, owner);
    return part != NULL;
}

/* If there is no descriptor to split a run off, the whole remainder is recorded as decommitted.
 * That costs only some accuracy in the statistics. */
void mtp_heap_restore(struct mtp_heap *heap, struct mtp_span *span)
{
    for (struct mtp_span *run = NULL; run != span;) {
        bool is_decommitted;
        run = mtp_heap_split_off(
            heap, span, mtp_chunk_first_run(span->chunk, mtp_span_range(span), &is_decommitted));
        if (is_decommitted || !run)
            mtp_heap_give_decommitted(heap, run = run ? run : span);
        else
            mtp_heap_put(heap, run, NULL);
    }
}

/* ---- Catching up after a stall ---- */

/* Gives each delayed span back again. If its epoch is not done yet, the span joins the open epoch,
 * which is safe because it only waits longer. The caller must be in flight. */
static void finish_delayed_frees(struct mtp_heap *heap, struct mtp_arena *arena,
                                 enum mtp_steal_policy steal_policy)
{
    struct mtp_link *delayed_frees = mtp_mpsc_stack_take_all(&arena->delayed_frees);
    for (struct mtp_link *link; (link = mtp_list_pop(&delayed_frees));) {
        struct mtp_span *span = container_of(link, struct mtp_span, link);
        bool is_pending = span->owner && !mtp_epoch_is_done(span->owner, span->epoch);
        give_slowly(heap, span,
                    (struct give_options){.owner = is_pending ? span->owner : NULL,
                                          .is_decommitted = load_relaxed(&span->lacks_memory),
                                          .steal_policy = steal_policy});
    }
}

/* Finishes an overdue arena's work. The mark is cleared first, so that work which arrives meanwhile
 * sets it again. Other threads then cannot tell that this memory is about to become free, so the
 * caller is in flight until it has finished. */
static void settle(struct mtp_heap *heap, struct mtp_arena *arena,
                   enum mtp_steal_policy steal_policy)
{
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(heap->store, &in_flight);
    atomic_fetch_and(&heap->overdue_arenas, ~(UINT64_C(1) << arena->number));
    mtp_race_point();
    finish_delayed_frees(heap, arena, steal_policy);
    for (size_t hash = 0; hash < 1 << MTP_OWNER_HASH_BITS; hash++)
        if (!mtp_arena_free_done_extents(arena, hash, NULL, steal_policy))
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

void mtp_heap_forget_delayed_frees(struct mtp_heap *heap)
{
    mtp_heap_settle(heap, MTP_ALWAYS_STEAL);
    MTP_FOR_EACH_ARENA (arena, heap)
        mtp_mpsc_stack_take_all(&arena->delayed_frees);
}
