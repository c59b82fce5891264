/* Inspecting the heap: its statistics, visits to its extents and spans, and a span's neighbours. */
#include "heap/arenas.h"

enum {
    ENTRIES_PER_BATCH = 4, /* small, because a batch is on the stack, which may be a fiber's */
    SLOTS_PER_BATCH = 256  /* bounds the length of one operation */
};

/* ---- Statistics ---- */

size_t mtp_heap_free_bytes(struct mtp_heap *heap)
{
    size_t free = 0;
    MTP_FOR_EACH_ARENA (arena, heap)
        free += mtp_arena_free_bytes(arena);
    return free;
}

size_t mtp_heap_taken_bytes(struct mtp_heap *heap)
{
    size_t free = mtp_heap_free_bytes(heap);
    return subtract_or_zero(load_relaxed(&heap->backed_bytes), free);
}

size_t mtp_heap_bytes_ever_freed(struct mtp_heap *heap)
{
    size_t bytes = 0;
    MTP_FOR_EACH_ARENA (arena, heap)
        bytes += MTP_OBSERVE(mtp_arena_peek(arena)->bytes_ever_freed);
    return bytes;
}

static struct mtp_heap_stats stats_of(const struct mtp_space *space)
{
    const size_t *bytes = space->bytes;
    size_t holes = space->extents[MTP_HOLE];
    return (struct mtp_heap_stats){
        .pending = bytes[MTP_PENDING] + bytes[MTP_PENDING_FOR_ALL] + bytes[MTP_FREED_DIRECT],
        .free = bytes[MTP_HOLE],
        .holes = holes,
        .smallest_hole = holes ? mtp_index_smallest(&space->holes, 0)->key : 0,
        .largest_hole = holes ? mtp_index_largest(&space->holes)->key : 0,
    };
}

void mtp_heap_add_stats(struct mtp_heap *heap, struct mtp_heap_stats *stats)
{
    mtp_heap_settle(heap, MTP_ALWAYS_STEAL);
    size_t taken = load_relaxed(&heap->backed_bytes);
    size_t in_flight = load_relaxed(&heap->bytes_in_flight);
    MTP_FOR_EACH_ARENA (arena, heap) {
        struct mtp_heap_stats own;
        struct mtp_hold hold;
        do {
            hold = mtp_hold(arena, MTP_ALWAYS_STEAL);
            own = stats_of(hold.space);
        } while (!mtp_end_hold(arena, hold));
        if (own.holes)
            stats->smallest_hole = stats->holes ? min_size(stats->smallest_hole, own.smallest_hole)
                                                : own.smallest_hole;
        stats->largest_hole = max_size(stats->largest_hole, own.largest_hole);
        stats->pending += own.pending;
        stats->free += own.free;
        stats->holes += own.holes;
        taken = subtract_or_zero(taken, own.pending + own.free);
    }
    stats->taken += taken;
    stats->in_flight += max_size(in_flight, load_relaxed(&heap->bytes_in_flight));
}

/* ---- Visits ---- */

/* Copies a chunk's fields. The chunk may have been freed and its descriptor reused, so the caller
 * must validate the entry afterwards. */
static void note_chunk(struct mtp_heap_entry *entry, struct mtp_chunk *chunk)
{
    tsan_hide_begin();
    entry->chunk = chunk;
    entry->chunk_range.start = MTP_OBSERVE(chunk->base);
    entry->chunk_range.end = entry->chunk_range.start + MTP_OBSERVE(chunk->size);
    entry->chunk_use = MTP_OBSERVE(chunk->use);
    entry->chunk_birth = MTP_OBSERVE(chunk->birth);
    tsan_hide_end();
}

static struct mtp_heap_entry entry_for(const struct mtp_arena *arena,
                                       const struct mtp_extent_data *data)
{
    struct mtp_heap_entry entry = {.range = mtp_extent_data_range(data),
                                   .kind = data->status.kind,
                                   .owner = mtp_extent_data_is_pending(data) ? data->owner : NULL,
                                   .has_memory = data->status.kind != MTP_DECOMMITTED_EXTENT,
                                   .arena = arena->number,
                                   .data = *data};
    note_chunk(&entry, data->chunk);
    return entry;
}

void mtp_arena_visit(struct mtp_arena *arena, mtp_visitor *visit, void *context)
{
    struct mtp_heap_entry entries[ENTRIES_PER_BATCH];
    add_relaxed(&arena->visitors, 1);
    for (size_t from = 0, slot, used = 1; from < used; from = slot) {
        size_t count;
        struct mtp_hold hold;
        do {
            hold = mtp_hold(arena, MTP_ALWAYS_STEAL);
            used = hold.space->slots_used;
            count = 0;
            for (slot = from;
                 slot < min_size(used, from + SLOTS_PER_BATCH) && count < ENTRIES_PER_BATCH; slot++)
                if (!mtp_extent_is(&hold.space->slots[slot], MTP_NO_EXTENT))
                    entries[count++] = entry_for(arena, &hold.space->slots[slot].data);
        } while (!mtp_end_hold(arena, hold));
        for (size_t i = 0; i < count; i++)
            visit(context, &entries[i]);
    }
    sub_relaxed(&arena->visitors, 1);
}

void mtp_heap_visit_extents(struct mtp_heap *heap, mtp_visitor *visit, void *context)
{
    mtp_heap_settle(heap, MTP_ALWAYS_STEAL);
    MTP_FOR_EACH_ARENA (arena, heap)
        mtp_arena_visit(arena, visit, context);
}

struct visit {
    mtp_visitor *visit;
    void *context;
};

/* Reports a span, unless its descriptor visibly changed while it was being read. */
static void visit_span(void *context, struct mtp_span *span)
{
    const struct visit *visit = context;
    uintptr_t base = MTP_OBSERVE(span->base);
    struct mtp_heap_entry entry = {.range = {base, base + MTP_OBSERVE(span->size)},
                                   .span = span,
                                   .has_memory = !load_relaxed(&span->lacks_memory)};
    struct mtp_chunk *chunk = MTP_OBSERVE(span->chunk);
    if (!chunk) /* the descriptor's page has just been discarded */
        return;
    note_chunk(&entry, chunk);
    if (load_acquire(&span->arena) && MTP_OBSERVE(span->base) == base &&
        base >= entry.chunk_range.start && entry.range.end <= entry.chunk_range.end)
        visit->visit(visit->context, &entry);
}

void mtp_heap_visit_spans(struct mtp_heap *heap, mtp_visitor *visit, void *context)
{
    mtp_descriptors_visit(&heap->descriptors, MTP_ALL_DESCRIPTORS, visit_span,
                          &(struct visit){visit, context});
}

void mtp_heap_visit(struct mtp_heap *heap, mtp_visitor *visit, void *context)
{
    mtp_heap_visit_extents(heap, visit, context);
    mtp_heap_visit_spans(heap, visit, context);
}

/* ---- Neighbours ---- */

/* Returns the size of the run of usable extents that touches a span on one side. */
static size_t free_beside(const struct mtp_space *space, const struct mtp_span *span,
                          enum mtp_side side, const struct mtp_shape *shape)
{
    uintptr_t edge = side == MTP_LOW ? span->base : mtp_span_end(span);
    struct mtp_extent *neighbour = mtp_space_find(space, !side, edge);
    if (!mtp_extent_is_usable_for(neighbour, shape) || neighbour->data.chunk != span->chunk)
        return 0;
    uintptr_t far = mtp_end_of_run(neighbour, side, shape)->data.edge[side];
    return side == MTP_LOW ? edge - far : far - edge;
}

void mtp_heap_adjacent_free(struct mtp_heap *heap, struct mtp_span *span, struct mtp_owner *owner,
                            size_t *before, size_t *after)
{
    const struct mtp_shape shape = {.owner = owner};
    struct mtp_arena *arena = mtp_arena_of(heap, span);
    struct mtp_hold hold;
    do {
        hold = mtp_hold(arena, MTP_ALWAYS_STEAL);
        *before = free_beside(hold.space, span, MTP_LOW, &shape);
        *after = free_beside(hold.space, span, MTP_HIGH, &shape);
    } while (!mtp_end_hold(arena, hold));
}
