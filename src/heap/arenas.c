#include "heap/arenas.h"

#include "heap/descriptor.h"

struct mtp_arena *mtp_arena_open(struct mtp_heap *heap, size_t number)
{
    struct mtp_arena *arena = mtp_meta_alloc(heap->meta, sizeof *arena);
    if (!arena)
        return mtp_arena_at(heap, 0);
    arena->siblings = heap->arenas;
    arena->settings = heap->settings;
    arena->number = (uint8_t)number;
    arena->number_in_pool = (uint8_t)(number * MTP_MOST_HEAPS + heap->number);
    arena->own_log.end = arena->own_log.entries;
    struct mtp_arena *earlier = NULL;
    atomic_fetch_or(&heap->open_arenas, UINT64_C(1) << number); /* before anyone can use it */
    mtp_race_point();
    if (!compare_swap(&heap->arenas[number], &earlier, arena))
        mtp_meta_free(heap->meta, arena, sizeof *arena);
    return earlier ? earlier : arena;
}

bool mtp_heap_init(struct mtp_heap *heap, struct mtp_meta *meta, struct mtp_map *map,
                   struct mtp_heap_settings settings)
{
    heap->meta = heap->descriptors.meta = meta;
    heap->map = map;
    heap->number = settings.number;
    heap->settings.alignment = settings.alignment;
    heap->settings.is_on_nodes = settings.is_on_nodes;
    /* Pages are committed in units that keep every span aligned. */
    heap->settings.granule =
        settings.granularity ? max_size(settings.granularity, settings.alignment) : 0;
    /* A reserve has large holes with nothing to give back. */
    heap->settings.listed_below =
        settings.granularity && !settings.has_reserve ? 2 * heap->settings.granule : SIZE_MAX;
    return mtp_arena_open(heap, 0) != NULL;
}

static void shed_spares(struct mtp_heap *heap, struct mtp_arena *arena)
{
    struct mtp_spares spares;
    mtp_hold_and_run(arena, mtp_arena_shed, &spares);
    for (size_t i = 0; i < spares.count; i++)
        mtp_span_destroy(&heap->descriptors, spares.spans[i]);
}

bool mtp_arena_restock(struct mtp_heap *heap, struct mtp_arena *arena)
{
    if (MTP_PEEK(arena->strays))
        shed_spares(heap, arena);
    struct mtp_spares spares = {0};
    while (spares.count < MTP_SPARES_A_BATCH / 2 &&
           (spares.spans[spares.count] = mtp_span_create(&heap->descriptors, arena->number)))
        spares.count++;
    mtp_hold_and_run(arena, mtp_arena_stock, &spares);
    return spares.count > 0;
}

void mtp_arena_tend(struct mtp_heap *heap, struct mtp_arena *arena)
{
    if (MTP_PEEK(arena->spare_count) > MTP_MOST_SPARE_SPANS)
        shed_spares(heap, arena);
    struct mtp_subdivision *parts =
        MTP_PEEK(arena->crowded_index) ? mtp_meta_alloc(heap->meta, sizeof *parts) : NULL;
    if (parts && mtp_hold_and_run(arena, mtp_arena_subdivide, parts) != MTP_DONE)
        mtp_meta_free(heap->meta, parts, sizeof *parts);
}

bool mtp_claims_open_index(struct mtp_heap *heap, struct mtp_claims *claims)
{
    struct mtp_index *index = mtp_meta_alloc(heap->meta, sizeof *index);
    struct mtp_index *earlier = NULL;
    if (index && !compare_swap(&claims->index, &earlier, index))
        mtp_meta_free(heap->meta, index, sizeof *index);
    return index != NULL;
}

size_t mtp_heap_taken_bytes(struct mtp_heap *heap)
{
    size_t bytes = 0;
    MTP_FOR_EACH_ARENA (arena, heap)
        bytes += MTP_PEEK(arena->taken_bytes);
    return bytes;
}

size_t mtp_heap_bytes_ever_freed(struct mtp_heap *heap)
{
    size_t bytes = 0;
    MTP_FOR_EACH_ARENA (arena, heap)
        bytes += MTP_PEEK(arena->bytes_ever_freed);
    return bytes;
}

/* An arena's log may have stores to another, so all are undone before any is used. */
void mtp_heap_after_fork(struct mtp_heap *heap)
{
    MTP_FOR_EACH_ARENA (arena, heap) {
        mtp_hold_forget(arena);
        mtp_hold_irrevocably(arena);
        mtp_end_irrevocable_hold(arena);
    }
    store_relaxed(&heap->window_size, 0);
    heap->descriptors.sweeping = (struct mtp_lock){0};
}
