/* Giving spans back: at once or, past a stalled holder, by way of a list. */
#include "heap/arenas.h"

/* ---- Facts ---- */

/* Makes free addresses a pending extent of the open epoch or, with NULL, free for anyone. */
MTP_ALWAYS_INLINE void set_owner(struct mtp_extent_data *data, const struct mtp_arena *arena,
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

/* ---- Giving ---- */

struct give_options {
    struct mtp_owner *owner;
    bool is_decommitted;
    bool is_freed; /* by the program */
    enum mtp_steal_policy steal_policy;
};

/* False if the arena's holder has stalled, or it has no room. */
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
        set_owner(&data, arena, options.owner);
        if (options.is_decommitted) {
            data.status.kind = MTP_DECOMMITTED_EXTENT;
            data.owner = (struct mtp_owner *)data.chunk->grown_by;
        }
        mtp_space_add(hold.space, &data);
        if (options.is_freed)
            MTP_PUBLISH(hold.space->bytes_ever_freed, hold.space->bytes_ever_freed + span->size);
        keeps_descriptor = span->origin == arena->number && mtp_hold_push_spare(&hold, span);
        mtp_race_point();
        store_relaxed(&span->arena, 0); /* after the commit, it may be another thread's */
    } while (unlikely(!mtp_end_hold(arena, hold)));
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

/* Such a *delayed free* waits in a list by its own descriptor, which needs no metadata. */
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
    struct mtp_span *part = mtp_span_is_direct(span) ? NULL : mtp_heap_part_from(heap, span, tail);
    if (part)
        mtp_heap_put(heap, part, owner);
    return part != NULL;
}

void mtp_pass_extent_to(const struct mtp_arena *arena, struct mtp_space *space,
                        struct mtp_extent *extent, struct mtp_owner *owner)
{
    struct mtp_extent_data data = extent->data;
    set_owner(&data, arena, owner);
    mtp_space_remove(space, extent);
    mtp_space_add(space, &data);
}

/* ---- Filing delayed frees ---- */

/* A span whose epoch is not done yet joins the open one, so it only waits a little longer. */
void mtp_heap_finish_delayed_frees(struct mtp_heap *heap, struct mtp_arena *arena,
                                   enum mtp_steal_policy steal_policy)
{
    struct mtp_link *delayed_frees = mtp_mpsc_stack_take_all(&arena->delayed_frees);
    for (struct mtp_link *link; (link = mtp_list_pop(&delayed_frees));) {
        struct mtp_span *span = container_of(link, struct mtp_span, link);
        bool is_pending = span->owner && !mtp_epoch_is_done(span->owner, span->epoch);
        give(heap, span,
             (struct give_options){.owner = is_pending ? span->owner : NULL,
                                   .is_decommitted = load_relaxed(&span->lacks_memory),
                                   .steal_policy = steal_policy});
    }
}
