/* Giving spans back: at once or, past a stalled holder, by way of a list. */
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

struct give_options {
    struct mtp_claimant *claimant;
    bool is_vacant;
    bool is_freed; /* by the program */
    enum mtp_insistence insistence;
};

/* False if the arena's holder has stalled, or it has no room. */
MTP_ALWAYS_INLINE bool give_to(struct mtp_heap *heap, struct mtp_arena *arena,
                               struct mtp_span *span, struct give_options options)
{
    struct mtp_fact fact = fact_of(span);
    struct mtp_hold hold;
    bool keeps_descriptor;
    do {
        hold = mtp_hold(arena, options.insistence);
        if (unlikely(!hold.space))
            return false;
        if (unlikely(!mtp_space_has_room(hold.space))) {
            mtp_commit(arena, hold);
            return false;
        }
        set_owner(&fact, arena, options.claimant);
        if (options.is_vacant) {
            fact.status.kind = MTP_VACANCY;
            fact.claimant = (struct mtp_claimant *)fact.chunk->grown_by;
        }
        mtp_space_add(hold.space, &fact);
        if (options.is_freed)
            MTP_PUBLISH(hold.space->bytes_ever_freed, hold.space->bytes_ever_freed + span->size);
        keeps_descriptor = span->origin == arena->number && mtp_hold_push_spare(&hold, span);
        mtp_race_point();
        store_relaxed(&span->arena, 0); /* after the commit, it may be another thread's */
    } while (unlikely(!mtp_commit(arena, hold)));
    if (unlikely(!keeps_descriptor))
        mtp_span_destroy(&heap->descriptors, span);
    return true;
}

void mtp_heap_mark_overdue(struct mtp_heap *heap, const struct mtp_arena *arena)
{
    uint64_t bit = UINT64_C(1) << arena->number;
    if (!(atomic_load(&heap->overdue_arenas) & bit))
        atomic_fetch_or(&heap->overdue_arenas, bit);
}

/* Such a *leftover* waits in a list by its own descriptor, which needs no metadata. */
static MTP_NOINLINE void leave_over(struct mtp_heap *heap, struct mtp_arena *arena,
                                    struct mtp_span *span, struct give_options options)
{
    span->claimant = options.claimant;
    if (options.claimant)
        span->epoch = mtp_claimant_join_open_epoch(options.claimant, arena->number_in_pool);
    store_relaxed(&span->lacks_memory, options.is_vacant);
    store_relaxed(&span->arena, (uint8_t)(arena->number + 1));
    mtp_inbox_push(&arena->leftovers, &span->link);
    mtp_heap_mark_overdue(heap, arena);
}

MTP_ALWAYS_INLINE void give(struct mtp_heap *heap, struct mtp_span *span,
                            struct give_options options)
{
    size_t size = span->size;
    struct mtp_arena *arena = mtp_arena_of(heap, span);
    if (unlikely(!give_to(heap, arena, span, options)))
        leave_over(heap, arena, span, options);
    if (options.claimant)
        mtp_claimant_note_given(options.claimant, 1, size);
}

static MTP_NOINLINE void give_slowly(struct mtp_heap *heap, struct mtp_span *span,
                                     struct give_options options)
{
    give(heap, span, options);
    if (options.claimant == &heap->withheld && mtp_heap_window_has_closed(heap))
        mtp_heap_stop_withholding(heap);
}

void mtp_heap_give(struct mtp_heap *heap, struct mtp_span *span, struct mtp_claimant *claimant)
{
    if (unlikely(load_relaxed(&heap->window_size)) && !claimant &&
        mtp_heap_window_has_span(heap, span))
        give_slowly(heap, span,
                    (struct give_options){.claimant = &heap->withheld, .is_freed = true});
    else
        give(heap, span, (struct give_options){.claimant = claimant, .is_freed = true});
}

void mtp_heap_put(struct mtp_heap *heap, struct mtp_span *span, struct mtp_claimant *claimant)
{
    give_slowly(heap, span, (struct give_options){.claimant = claimant});
}

void mtp_heap_put_vacancy(struct mtp_heap *heap, struct mtp_span *span)
{
    give_slowly(heap, span, (struct give_options){.is_vacant = true});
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

void mtp_pass_extent_to(const struct mtp_arena *arena, struct mtp_space *space,
                        struct mtp_extent *extent, struct mtp_claimant *claimant)
{
    struct mtp_fact fact = extent->fact;
    set_owner(&fact, arena, claimant);
    mtp_space_remove(space, extent);
    mtp_space_add(space, &fact);
}

/* ---- Filing leftovers ---- */

/* A span whose epoch is not done yet joins the open one, so it only waits a little longer. */
void mtp_heap_file_leftovers(struct mtp_heap *heap, struct mtp_arena *arena,
                             enum mtp_insistence insistence)
{
    struct mtp_link *leftovers = mtp_inbox_take_all(&arena->leftovers);
    for (struct mtp_link *link; (link = mtp_list_pop(&leftovers));) {
        struct mtp_span *span = container_of(link, struct mtp_span, link);
        bool is_claimed = span->claimant && !mtp_epoch_is_done(span->claimant, span->epoch);
        give(heap, span,
             (struct give_options){.claimant = is_claimed ? span->claimant : NULL,
                                   .is_vacant = load_relaxed(&span->lacks_memory),
                                   .insistence = insistence});
    }
}
