/* One operation lists a few extents, and another takes what is due of each. */
#include "heap/arenas.h"

enum {
    EXTENTS_PER_BATCH = 4 /* on the stack, which may be a fiber's */
};

struct search {
    struct mtp_heap *heap;
    struct mtp_arena *arena;
    enum mtp_unused_choice choice;
    struct mtp_owner *owner;
    struct mtp_unused *unused;
};

/* Where a listing has got to, by slot or else by size and address. */
struct cursor {
    size_t slot;
    size_t key;
    uintptr_t start;
};

/* ---- Listing; each gives the next extent, or NULL ---- */

typedef struct mtp_extent *lister(const struct search *search, struct mtp_space *space,
                                  struct cursor *cursor);

static struct mtp_extent *next_marked(struct mtp_space *space, struct cursor *cursor)
{
    while (cursor->slot < space->slots_used) {
        uint64_t marks = space->returnable[cursor->slot / 64] >> cursor->slot % 64;
        if (marks) {
            cursor->slot += lowest_bit(marks);
            return &space->slots[cursor->slot++];
        }
        cursor->slot = align_down(cursor->slot, 64) + 64;
    }
    return NULL;
}

static struct mtp_extent *next_empty_chunk(const struct search *search, struct mtp_space *space,
                                           struct cursor *cursor)
{
    if (!space->extents[MTP_DECOMMITTED_EXTENT] && !space->extents[MTP_FREED_DIRECT])
        return NULL;
    struct mtp_extent *extent;
    do
        extent = next_marked(space, cursor);
    while (mtp_extent_is(extent, MTP_HOLE) ||
           (mtp_extent_is(extent, MTP_FREED_DIRECT) && search->choice < MTP_UNUSED_DIRECT));
    return extent;
}

static struct mtp_extent *next_pending(const struct search *search, struct mtp_space *space,
                                       struct cursor *cursor)
{
    while (mtp_space_pending_list(space, search->owner)->list && cursor->slot < space->slots_used) {
        struct mtp_extent *extent = &space->slots[cursor->slot++];
        if (mtp_extent_data_is_pending(&extent->data) && extent->data.owner == search->owner)
            return extent;
    }
    return NULL;
}

/* Decay takes a plain chunk the second time that it finds it free. */
static struct mtp_extent *next_marked_hole(const struct search *search, struct mtp_space *space,
                                           struct cursor *cursor)
{
    for (struct mtp_extent *extent; (extent = next_marked(space, cursor));) {
        if (!mtp_extent_is(extent, MTP_HOLE))
            continue;
        if (space->settings.granule || search->choice == MTP_UNUSED_ANY ||
            extent->data.status.epoch)
            return extent;
        if (search->unused->marks)
            mtp_space_set_epoch(space, extent, 1);
    }
    return NULL;
}

static struct mtp_extent *next_large_hole(const struct search *search, struct mtp_space *space,
                                          struct cursor *cursor)
{
    size_t least = max_size(space->settings.large_hole_size, search->unused->shortest);
    struct mtp_extent *hole =
        mtp_index_from(&space->holes, max_size(cursor->key, least), cursor->start);
    if (hole)
        *cursor = (struct cursor){.key = hole->key, .start = mtp_extent_start(hole) + 1};
    return hole;
}

/* ---- Taking ---- */

static size_t bytes_still_wanted(const struct search *search)
{
    return subtract_or_zero(search->unused->wanted, search->unused->found);
}

static void add_to_result(const struct search *search, struct mtp_span *span,
                          struct mtp_link **list)
{
    mtp_list_push(list, &span->link);
    add_relaxed(&search->heap->bytes_in_flight, span->size);
    if (load_relaxed(&span->lacks_memory))
        add_relaxed(&search->heap->backed_bytes, span->size);
    else
        search->unused->found += span->size;
}

static void take_chunk(const struct search *search, const struct mtp_extent_data *data)
{
    struct mtp_heap *heap = search->heap;
    struct mtp_span *span =
        mtp_heap_take_seen(heap, search->arena, data, mtp_extent_data_range(data));
    if (!span)
        return;
    bool is_decommitted = data->status.kind == MTP_DECOMMITTED_EXTENT;
    /* Since it was seen, its descriptor may have come back for a larger chunk at this address. */
    bool is_whole = span->size == mtp_range_size(span->chunk->usable);
    if (is_whole && !(is_decommitted && atomic_load(&heap->range_readers)))
        add_to_result(search, span, &search->unused->chunks);
    else if (is_decommitted)
        mtp_heap_put_decommitted(heap, span);
    else
        mtp_heap_put(heap, span, span->owner);
}

/* Best fit fills holes from below, so the top of a run is the least missed. */
static void take_top_of(const struct search *search, const struct mtp_extent_data *data,
                        struct mtp_range run)
{
    if (mtp_range_size(run) > bytes_still_wanted(search))
        run.start =
            align_down(run.end - bytes_still_wanted(search), search->heap->settings.granule);
    struct mtp_span *span =
        mtp_range_size(run) ? mtp_heap_take_seen(search->heap, search->arena, data, run) : NULL;
    if (span)
        add_to_result(search, span, &search->unused->spans);
}

/* A granule is warm if it has been handed out since decay last saw it free. That only steers decay,
 * so it does not matter that another thread may have the addresses by now. */
static void take_stale_pages(const struct search *search, const struct mtp_extent_data *data,
                             struct mtp_range rest)
{
    size_t granule = search->heap->settings.granule;
    while (mtp_range_size(rest) && bytes_still_wanted(search)) {
        struct mtp_range run;
        if (!mtp_chunk_find_run(data->chunk, MTP_COLD, rest, &run))
            run.start = rest.end;
        run = (struct mtp_range){align_down(run.start, granule), align_up(run.end, granule)};
        if (search->unused->marks)
            mtp_chunk_cool(data->chunk, (struct mtp_range){rest.start, run.start});
        take_top_of(search, data, run);
        rest.start = run.end;
    }
}

static void take_unused_part(const struct search *search, const struct mtp_extent_data *data)
{
    size_t granule = search->heap->settings.granule;
    if (data->status.kind == MTP_DECOMMITTED_EXTENT || data->status.kind == MTP_FREED_DIRECT) {
        take_chunk(search, data);
        return;
    }
    if (data->status.chunk_use != MTP_CHUNK_SHARED || !bytes_still_wanted(search))
        return;
    if (!granule) {
        if (mtp_extent_data_is_whole_chunk(data))
            take_chunk(search, data);
        return;
    }
    const struct mtp_range granules = {align_up(data->edge[MTP_LOW], granule),
                                       align_down(data->edge[MTP_HIGH], granule)};
    if (mtp_extent_data_size(data) < search->unused->shortest)
        return;
    if (search->choice == MTP_UNUSED_STALE)
        take_stale_pages(search, data, granules);
    else
        take_top_of(search, data, granules);
}

static void take_each(const struct search *search, lister *next)
{
    struct mtp_extent_data extents[EXTENTS_PER_BATCH];
    struct cursor cursor = {0};
    for (size_t count = EXTENTS_PER_BATCH;
         count == EXTENTS_PER_BATCH && (next == next_empty_chunk || bytes_still_wanted(search));) {
        const struct cursor from = cursor;
        struct mtp_hold hold;
        do {
            hold = mtp_hold(search->arena, MTP_ALWAYS_STEAL);
            cursor = from;
            count = 0;
            for (struct mtp_extent *extent;
                 count < EXTENTS_PER_BATCH && (extent = next(search, hold.space, &cursor));)
                extents[count++] = extent->data;
        } while (!mtp_end_hold(search->arena, hold));
        for (size_t i = 0; i < count; i++)
            take_unused_part(search, &extents[i]);
    }
}

static void search_arena(struct mtp_heap *heap, struct mtp_arena *arena,
                         enum mtp_unused_choice choice, struct mtp_owner *owner,
                         struct mtp_unused *unused)
{
    MTP_ASSERT(!owner || choice == MTP_UNUSED_ANY);
    const struct search search = {heap, arena, choice, owner, unused};
    take_each(&search, next_empty_chunk);
    if (choice < MTP_UNUSED_STALE)
        return;
    if (mtp_arena_may_have_pending(arena, owner))
        take_each(&search, next_pending);

    /* Decay reads the bitmaps of a hole's chunk without having any of its addresses. A range leaves
     * only once it is all decommitted, which for that chunk is after this. */
    bool reads_ranges = choice == MTP_UNUSED_STALE;
    atomic_fetch_add(&heap->range_readers, reads_ranges);
    take_each(&search, next_marked_hole);
    if (heap->settings.granule && heap->settings.large_hole_size != SIZE_MAX)
        take_each(&search, next_large_hole);
    atomic_fetch_sub(&heap->range_readers, reads_ranges);
}

/* ---- The whole heap ---- */

static bool give_back_part(struct mtp_heap *heap, struct mtp_span *span, struct mtp_range part,
                           struct mtp_unused *unused)
{
    size_t size = mtp_range_size(part);
    if (!size)
        return true;
    struct mtp_owner *owner = span->owner ? unused->owner : NULL;
    if (!(span = mtp_heap_split_off(heap, span, part)))
        return false;
    mtp_heap_put(heap, span, owner);
    sub_relaxed(&heap->bytes_in_flight, size);
    unused->found -= size;
    return true;
}

/* Gives back the ends whose pieces reach outside the span. False if that leaves nothing. */
static bool keep_whole_pieces(struct mtp_heap *heap, struct mtp_span *span,
                              struct mtp_unused *unused)
{
    struct mtp_range all = mtp_span_range(span);
    struct mtp_range first = mtp_chunk_piece_at(span->chunk, all.start);
    struct mtp_range last = mtp_chunk_piece_at(span->chunk, all.end - 1);
    struct mtp_range whole = {first.start < all.start ? first.end : all.start,
                              last.end > all.end ? last.start : all.end};
    if (mtp_range_size(whole) &&
        give_back_part(heap, span, (struct mtp_range){whole.end, all.end}, unused) &&
        give_back_part(heap, span, (struct mtp_range){all.start, whole.start}, unused))
        return true;
    give_back_part(heap, span, mtp_span_range(span), unused);
    return false;
}

void mtp_heap_take_unused(struct mtp_heap *heap, enum mtp_unused_choice choice,
                          struct mtp_unused *unused)
{
    struct mtp_owner *owner =
        unused->owner || choice != MTP_UNUSED_ANY ? unused->owner : &heap->quarantined;
    mtp_heap_settle(heap, MTP_ALWAYS_STEAL);
    if (choice >= MTP_UNUSED_STALE)
        mtp_descriptors_sweep(&heap->descriptors);
    MTP_FOR_EACH_ARENA (arena, heap) {
        search_arena(heap, arena, choice, owner, unused);
        /* Another thread's search may have lost its place, and must know to start again. */
        if (choice >= MTP_UNUSED_STALE && mtp_arena_shrink(arena))
            mtp_changes_note_move(&heap->store->changes);
    }

    /* Only now, or the search would find those ends again. */
    struct mtp_link *spans = unused->spans;
    unused->spans = NULL;
    for (struct mtp_link *link; (link = mtp_list_pop(&spans));)
        if (keep_whole_pieces(heap, container_of(link, struct mtp_span, link), unused))
            mtp_list_push(&unused->spans, link);
}

struct mtp_chunk *mtp_unused_pop_chunk(struct mtp_heap *heap, struct mtp_unused *unused)
{
    struct mtp_link *link = mtp_list_pop(&unused->chunks);
    if (!link)
        return NULL;
    struct mtp_span *span = container_of(link, struct mtp_span, link);
    struct mtp_chunk *chunk = span->chunk;
    mtp_heap_remove(heap, span);
    sub_relaxed(&heap->bytes_in_flight, mtp_range_size(chunk->usable));
    return chunk;
}

void mtp_heap_restore_idle(struct mtp_span *span)
{
    struct mtp_heap *heap = mtp_heap_of(span);
    size_t size = span->size;
    mtp_heap_restore(heap, span);
    sub_relaxed(&heap->bytes_in_flight, size);
}

static void restore(struct mtp_link **spans)
{
    for (struct mtp_link *link; (link = mtp_list_pop(spans));)
        mtp_heap_restore_idle(container_of(link, struct mtp_span, link));
}

void mtp_heap_restore_unused(struct mtp_unused *unused)
{
    restore(&unused->spans);
    restore(&unused->chunks);
}

struct mtp_link *mtp_heap_take_idle(struct mtp_heap *heap, struct mtp_owner *owner, size_t shortest)
{
    /* Without an owner this takes what a drain quarantines too, which helps the drain. */
    struct mtp_unused unused = {.owner = owner, .shortest = shortest, .wanted = SIZE_MAX};
    mtp_heap_take_unused(heap, MTP_UNUSED_ANY, &unused);
    restore(&unused.chunks);
    for (struct mtp_link *link = unused.spans; link && !owner; link = link->next)
        container_of(link, struct mtp_span, link)->owner = NULL;
    return unused.spans;
}

void mtp_heap_return_idle(struct mtp_span *span, struct mtp_range part)
{
    give_back_part(mtp_heap_of(span), span, part, &(struct mtp_unused){.owner = span->owner});
}
