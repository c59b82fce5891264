/* Taking blocks that still have to be committed, and adding chunks.
 *
 * Committing calls the back end, which must not happen while an arena is held. So it takes three
 * steps (struct mtp_commit in heap.h has a picture):
 *
 *  1. mtp_heap_begin_commit() takes one span out of an arena. The span covers the block and its
 *     *margins*: the rest of the decommitted granules that the block touches, and any granules to
 *     commit ahead of need. An end of the block that lies in committed memory has no margin.
 *  2. The caller commits the span's decommitted granules (supply/grow.c).
 *  3. mtp_heap_end_commit() gives the margins back. After a failure it gives the whole span back
 *     instead, as committed and decommitted extents.
 *
 * Step 3 must not fail, so step 1 allocates *spares*: the descriptors needed to split the span. */
#include "heap/arenas.h"
#include "heap/block.h"

void mtp_heap_drop_spares(struct mtp_heap *heap, struct mtp_link **spares)
{
    for (struct mtp_link *link; (link = mtp_list_pop(spares));)
        mtp_span_destroy(&heap->descriptors, container_of(link, struct mtp_span, link));
}

/* Adds `count` descriptors to a list. For lack of metadata it frees the whole list, and returns
 * false. */
static bool add_spares(struct mtp_heap *heap, struct mtp_link **spares, size_t count)
{
    for (struct mtp_span *spare; count; count--) {
        if (!(spare = mtp_heap_create_spare(heap))) {
            mtp_heap_drop_spares(heap, spares);
            return false;
        }
        mtp_list_push(spares, &spare->link);
    }
    return true;
}

static struct mtp_span *pop_spare(struct mtp_link **spares)
{
    MTP_ASSERT(*spares);
    return container_of(mtp_list_pop(spares), struct mtp_span, link);
}

/* Splits one end off the commit's span, or returns the span itself if `part` is all that is
 * left. */
static struct mtp_span *split_off(struct mtp_commit *commit, struct mtp_range part)
{
    return mtp_range_size(part) < commit->span->size
               ? mtp_span_split(commit->span, part, pop_spare(&commit->spares))
               : commit->span;
}

static void give_end(struct mtp_heap *heap, struct mtp_commit *commit, struct mtp_range part,
                     bool is_decommitted, struct mtp_owner *owner)
{
    if (is_decommitted)
        mtp_heap_give_decommitted(heap, split_off(commit, part));
    else
        mtp_heap_put(heap, split_off(commit, part), owner);
}

/* Gives back the whole range of a failed commit. Some granules may have been committed before the
 * failure, so the chunk's bitmap says which parts are still decommitted. */
static void undo_commit(struct mtp_heap *heap, struct mtp_commit *commit)
{
    struct mtp_chunk *chunk = commit->span->chunk;
    struct mtp_owner *owner = commit->span->owner;
    for (struct mtp_range rest = commit->range, part; mtp_range_size(rest); rest.start = part.end) {
        bool is_decommitted;
        part = mtp_chunk_first_run(chunk, rest, &is_decommitted);
        give_end(heap, commit, part, is_decommitted, owner);
    }
}

void mtp_heap_end_commit(struct mtp_heap *heap, struct mtp_commit *commit, bool committed)
{
    const struct mtp_range margins[] = {{commit->range.start, commit->block.start},
                                        {commit->block.end, commit->range.end}};
    if (committed) {
        mtp_chunk_warm(commit->span->chunk, commit->block);
        store_relaxed(&commit->span->lacks_memory, false);
        /* The margins have just been committed, so no queued work can be using them. */
        for (size_t side = 0; side < countof(margins); side++)
            if (mtp_range_size(margins[side]))
                give_end(heap, commit, margins[side], false, commit->grower);
    } else {
        undo_commit(heap, commit);
    }
    mtp_heap_drop_spares(heap, &commit->spares);
    sub_relaxed(&heap->bytes_in_flight, mtp_range_size(commit->range));
}

/* Returns how many bytes at the start of the decommitted range `beyond` to commit ahead of need.
 * The block itself needs `decommitted_bytes`, and the two together must fit in `options->room`. */
static size_t bytes_ahead(const struct mtp_commit_options *options, uintptr_t block_end,
                          struct mtp_range beyond, size_t decommitted_bytes, size_t granule)
{
    MTP_ASSERT(decommitted_bytes <= options->room);
    beyond.end =
        min_size(beyond.end, align_up(block_end + options->ahead, options->ahead_alignment));
    return align_down(min_size(mtp_range_size(beyond), options->room - decommitted_bytes), granule);
}

/* The arguments of plan_commit(), followed by its results. */
struct commit_search {
    struct mtp_heap *heap;
    const struct mtp_shape *shape;
    struct mtp_commit_options options;
    uintptr_t address; /* of the block; 0 for wherever fits best */
    uintptr_t next_block;

    struct mtp_range block;
    size_t decommitted_bytes;
    bool exceeds_room;
    struct mtp_link *spares;
    size_t spare_count;
};

/* Chooses a site, the free addresses to take, for the block. It widens the site to whole
 * granules wherever an end is decommitted, and adds the bytes to commit ahead. It runs inside a
 * hold, so it is repeated if the arena is stolen, and then reuses the spares that it has
 * allocated. */
static bool plan_commit(struct mtp_space *space, void *context, struct mtp_site *site)
{
    struct commit_search *search = context;
    search->exceeds_room = false;
    if (search->address
            ? !mtp_fit_at(space, search->shape, search->address, search->next_block, site)
            : !mtp_fit_decommitted(space, search->shape, search->options.grower, site))
        return false;
    const struct mtp_range block = search->block = site->range;
    size_t granule = space->settings.granule;
    size_t decommitted_bytes = 0;
    size_t decommitted_extents = 0;
    uintptr_t decommitted_until = 0;
    for (struct mtp_extent *extent = site->first; extent && mtp_extent_start(extent) < block.end;
         extent = extent->neighbour[MTP_HIGH]) {
        if (!mtp_extent_is(extent, MTP_DECOMMITTED_EXTENT))
            continue;
        uintptr_t start = max_size(mtp_extent_start(extent), align_down(block.start, granule));
        uintptr_t end = min_size(mtp_extent_end(extent), align_up(block.end, granule));
        site->range.start = min_size(site->range.start, start);
        site->range.end = max_size(site->range.end, end);
        decommitted_bytes += end - start;
        decommitted_extents++;
        decommitted_until = mtp_extent_end(extent);
    }
    if (decommitted_bytes > search->options.room) {
        search->exceeds_room = true;
        return false;
    }
    size_t ahead = bytes_ahead(&search->options, block.end,
                               (struct mtp_range){site->range.end, decommitted_until},
                               decommitted_bytes, granule);
    site->range.end += ahead;
    search->decommitted_bytes = decommitted_bytes + ahead;
    /* Two descriptors for each decommitted extent are enough to split the span again, whether the
     * commit succeeds or fails. */
    for (; search->spare_count < 2 * decommitted_extents; search->spare_count += 2) {
        if (!add_spares(search->heap, &search->spares, 2)) {
            search->spare_count = 0;
            return false;
        }
    }
    return true;
}

static bool begin_commit_from(struct mtp_arena *arena, struct commit_search *search,
                              struct mtp_commit *commit)
{
    struct mtp_span *span =
        mtp_heap_take_site(search->heap, arena, MTP_ALWAYS_STEAL, plan_commit, search);
    if (!span)
        return false;
    /* If the span includes pending memory, a failed commit must give it back to the same owner. */
    span->owner = span->owner ? search->shape->owner : NULL;
    *commit = (struct mtp_commit){span, mtp_span_range(span), search->block, search->spares,
                                  search->options.grower};
    add_relaxed(&search->heap->bytes_in_flight, span->size);
    add_relaxed(&search->heap->backed_bytes, search->decommitted_bytes);
    return true;
}

/* Searches the arena `only` or, if that is NULL, every arena. */
static enum mtp_commit_result begin_commit_in(struct mtp_arena *only, struct commit_search *search,
                                              struct mtp_commit *commit)
{
    mtp_heap_settle(search->heap, MTP_STEAL_IF_CHEAP);
    enum mtp_commit_result result = MTP_NO_SITE;
    MTP_FOR_EACH_ARENA (arena, search->heap) {
        if (only && arena != only)
            continue;
        if (begin_commit_from(arena, search, commit))
            return MTP_COMMIT_BEGUN;
        if (search->exceeds_room)
            result = MTP_NO_ROOM;
    }
    mtp_heap_drop_spares(search->heap, &search->spares);
    return result;
}

enum mtp_commit_result mtp_heap_begin_commit(struct mtp_heap *heap, const struct mtp_shape *shape,
                                             const struct mtp_commit_options *options,
                                             enum mtp_effort effort, struct mtp_commit *commit)
{
    struct commit_search search = {.heap = heap, .shape = shape, .options = *options};
    return begin_commit_in(effort == MTP_LOCAL ? mtp_arena_home(heap) : NULL, &search, commit);
}

enum mtp_commit_result mtp_heap_begin_commit_at(struct mtp_heap *heap,
                                                const struct mtp_shape *shape, uintptr_t address,
                                                struct mtp_span *neighbour, size_t room,
                                                struct mtp_commit *commit)
{
    struct commit_search search = {.heap = heap,
                                   .shape = shape,
                                   .options = {.room = room, .ahead_alignment = 1},
                                   .address = address,
                                   .next_block = address};
    /* Chunks may be adjacent, but a block must not cross from one to the next: it would lose data
     * when either chunk moved. */
    if (neighbour)
        return address < neighbour->chunk->usable.end
                   ? begin_commit_in(mtp_arena_of(heap, neighbour), &search, commit)
                   : MTP_NO_SITE;
    struct mtp_span *next =
        mtp_span_next_in_map(&heap->store->map, address, MTP_REACH_FOR_THE_NEXT_BLOCK);
    search.next_block = next ? load_relaxed(&next->address) : 0;
    return begin_commit_in(NULL, &search, commit);
}

/* ---- Chunks ---- */

bool mtp_heap_prepare_for_chunk(struct mtp_heap *heap, struct mtp_link **spares)
{
    /* One for the chunk's span, two for the margins, and two for the remainders of the chunk. */
    *spares = NULL;
    return add_spares(heap, spares, 5);
}

/* The chunk starts as one taken span, and only the remainders around the block are given to an
 * arena. So no other thread can take the block that the chunk was added for. */
enum mtp_commit_result mtp_heap_add(struct mtp_heap *heap, struct mtp_link *spares,
                                    struct mtp_chunk *chunk, const struct mtp_shape *shape,
                                    const struct mtp_commit_options *options,
                                    struct mtp_commit *commit)
{
    static const struct mtp_commit_options no_options = {.ahead_alignment = 1};
    options = options ? options : &no_options;
    chunk->heap = heap;
    chunk->added_for = options->grower;
    chunk->birth = load_relaxed(&heap->window_number);
    struct mtp_range all = chunk->usable;
    bool is_decommitted = mtp_chunk_is_virtual(chunk) && chunk->use == MTP_CHUNK_SHARED;
    struct mtp_span *span = pop_spare(&spares);
    mtp_span_begin(span, mtp_arena_home(heap), &(struct mtp_cut){all, chunk, NULL, is_decommitted});
    *commit = (struct mtp_commit){span, all, all, spares, options->grower};

    enum mtp_commit_result result = shape ? MTP_COMMIT_BEGUN : MTP_NO_SITE;
    if (shape && chunk->use != MTP_CHUNK_DIRECT) {
        uintptr_t start = align_up(all.start, shape->alignment);
        size_t unit = is_decommitted ? heap->settings.granule : 1;
        commit->block = (struct mtp_range){start, start + shape->size};
        commit->range =
            (struct mtp_range){align_down(start, unit), align_up(commit->block.end, unit)};
        if (commit->range.end > all.end)
            result = MTP_NO_SITE;
        else if (is_decommitted && mtp_range_size(commit->range) > options->room)
            result = MTP_NO_ROOM;
        else if (is_decommitted)
            commit->range.end += bytes_ahead(options, commit->block.end,
                                             (struct mtp_range){commit->range.end, all.end},
                                             mtp_range_size(commit->range), unit);
    }
    if (result != MTP_COMMIT_BEGUN)
        commit->range = (struct mtp_range){all.end, all.end};

    size_t backed = mtp_range_size(is_decommitted ? commit->range : all);
    add_relaxed(&heap->bytes_in_flight, backed);
    add_relaxed(&heap->backed_bytes, backed);
    /* If no commit has begun, the range is empty, and the second remainder is the whole chunk. */
    const struct mtp_range remainders[] = {{commit->range.end, all.end},
                                           {all.start, commit->range.start}};
    for (size_t side = 0; side < countof(remainders); side++)
        if (mtp_range_size(remainders[side]) && is_decommitted)
            mtp_heap_put_decommitted(heap, split_off(commit, remainders[side]));
        else if (mtp_range_size(remainders[side]))
            mtp_heap_put(heap, split_off(commit, remainders[side]), NULL);
    sub_relaxed(&heap->bytes_in_flight, backed - mtp_range_size(commit->range));
    if (result != MTP_COMMIT_BEGUN)
        mtp_heap_drop_spares(heap, &commit->spares);
    return result;
}
