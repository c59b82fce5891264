#include "supply/grow.h"

#include "base/assert.h"
#include "base/tuning.h"
#include "chunk/charge.h"
#include "chunk/in_flight.h"
#include "supply/alias.h"
#include "supply/state.h"

/* Whether a growth takes more than the request needs. */
enum amount {
    WITH_SPARE,
    MINIMAL
};

size_t mtp_bytes_ever_added(mtpool *pool)
{
    return load_relaxed(&mtp_supply_of(pool)->growth.bytes);
}

mtpool_status mtp_commit_pages(mtpool *pool, struct mtp_heap *heap, struct mtp_commit *commit,
                               struct mtp_range *fresh)
{
    MTP_ASSERT(mtp_is_in_flight(&pool->store));
    struct mtp_chunk *chunk = commit->span->chunk;
    mtpool_status status = mtp_store_commit(&pool->store, chunk, commit->range, fresh);
    if (status == MTPOOL_OK) {
        mtp_huge_pages_after_commit(pool, heap, commit, *fresh);
        add_relaxed(&mtp_supply_of(pool)->growth.bytes, mtp_range_size(*fresh));
    }
    mtp_heap_end_commit(heap, commit, status == MTPOOL_OK);
    return status;
}

/* ---- New chunks ---- */

/* Reserves a range of addresses, and tries smaller ranges if the back end refuses. */
static mtpool_status reserve_range(mtpool *pool, const struct mtp_shape *shape,
                                   struct mtp_chunk **chunk)
{
    size_t granularity = pool->store.backend.granularity;
    size_t least = align_up(mtp_least_chunk_size(shape, granularity), granularity);
    if (shape->size > mtp_store_room(&pool->store))
        return MTPOOL_LIMIT_EXCEEDED;
    for (size_t size = mtp_range_size_for(pool, least);;) {
        mtpool_status status = mtp_store_reserve(&pool->store, size, MTP_CHUNK_SHARED, chunk);
        if (status != MTPOOL_OUT_OF_MEMORY || size == least)
            return status;
        size = max_size(least, align_down(size / 4, granularity));
    }
}

/* The caller holds the growth lock. */
static size_t next_chunk_size(const struct mtp_request *request)
{
    mtpool *pool = request->pool;
    return mtp_chunk_size(pool, request->heap, &request->shape,
                          &mtp_supply_of(pool)->growth.histories[request->heap->number]);
}

size_t mtp_next_chunk_size(const struct mtp_request *request)
{
    struct mtp_lock *lock = &mtp_supply_of(request->pool)->growth.lock;
    if (!mtp_try_lock(lock))
        return mtp_exact_chunk_size(request->pool, &request->shape);
    size_t size = next_chunk_size(request);
    mtp_unlock(lock);
    return size;
}

/* After a refusal this tries a quarter of the size each time. Going straight to the exact size
 * would fill the last of a device's memory with tiny chunks, each costing a call and an alignment
 * gap. */
static mtpool_status alloc_plain_chunk(const struct mtp_request *request, enum amount amount,
                                       struct mtp_chunk **chunk)
{
    mtpool *pool = request->pool;
    const struct mtp_shape *shape = &request->shape;
    size_t least = mtp_exact_chunk_size(pool, shape);
    size_t size = amount == WITH_SPARE ? next_chunk_size(request) : least;
    for (;; size = mtp_chunk_size_within(pool, shape, size / 4)) {
        mtpool_status status = mtp_store_alloc(&pool->store, size, MTP_CHUNK_SHARED, chunk);
        if (!mtp_is_shortage(status) || size == least)
            return status;
    }
}

/* Gets a chunk that starts at an aligned address and is fully committed, for a direct block or for
 * the reserve. */
static mtpool_status take_whole_chunk(mtpool *pool, const struct mtp_shape *shape,
                                      enum mtp_chunk_use use, struct mtp_chunk **chunk)
{
    struct mtp_store *store = &pool->store;
    size_t granularity = store->backend.granularity;
    /* A virtual pool can give peer devices access only to memory that it has mapped itself. */
    bool mapped = pool->is_virtual && !pool->is_host_memory &&
                  (use == MTP_CHUNK_DIRECT || shape->size % granularity == 0);
    size_t plain_size = use == MTP_CHUNK_KEPT ? shape->size : mtp_exact_chunk_size(pool, shape);
    mtpool_status status =
        mapped ? mtp_store_reserve(store, mtp_least_chunk_size(shape, granularity), use, chunk)
               : mtp_store_alloc(store, plain_size, use, chunk);
    if (status != MTPOOL_OK)
        return status;
    mtp_store_align_start(store, *chunk, shape->alignment);
    struct mtp_range fresh;
    struct mtp_first_failure failure = {0};
    mtp_keep_first_failure(&failure, mtp_store_commit(store, *chunk, (*chunk)->usable, &fresh));
    if (failure.status != MTPOOL_OK)
        mtp_store_release(store, *chunk);
    return mtp_recall_failure(&failure);
}

static mtpool_status status_of(enum mtp_commit_result result)
{
    return result == MTP_COMMIT_BEGUN ? MTPOOL_OK
           : result == MTP_NO_ROOM    ? MTPOOL_LIMIT_EXCEEDED
                                      : MTPOOL_OUT_OF_MEMORY;
}

/* Under RLIMIT_AS there may be no room for two copies of a very large block. If the block has a
 * mapping of its own, realloc() can grow it without a copy. */
static bool needs_own_mapping(const struct mtp_request *request)
{
    mtpool *pool = request->pool;
    size_t size = request->shape.size;
    return pool->serves_libc && pool->is_virtual && size >= MTP_SMALLEST_REMAP &&
           !load_relaxed(&pool->keeps_pages) &&
           size > mtp_os_address_space_limit() / MTP_ADDRESS_LIMIT_DIVISOR_TO_REMAP;
}

static mtpool_status begin_commit_in_new_chunk(struct mtp_request *request, enum amount amount,
                                               const struct mtp_commit_options *options,
                                               struct mtp_commit *commit)
{
    mtpool *pool = request->pool;
    const struct mtp_shape *shape = &request->shape;
    struct mtp_link *spares;
    if (!mtp_heap_prepare_for_chunk(request->heap, &spares))
        return MTPOOL_OUT_OF_MEMORY;
    struct mtp_chunk *chunk;
    enum mtp_chunk_use use = request->is_whole_chunk ? MTP_CHUNK_SHARED : MTP_CHUNK_DIRECT;
    mtpool_status status = request->is_direct || needs_own_mapping(request)
                               ? take_whole_chunk(pool, shape, use, &chunk)
                           : pool->is_virtual ? reserve_range(pool, shape, &chunk)
                                              : alloc_plain_chunk(request, amount, &chunk);
    if (status != MTPOOL_OK) {
        mtp_heap_drop_spares(request->heap, &spares);
        return status;
    }
    size_t added = mtp_chunk_is_virtual(chunk) ? 0 : chunk->size;
    status = status_of(mtp_heap_add(request->heap, spares, chunk, shape, options, commit));
    add_relaxed(&mtp_supply_of(pool)->growth.bytes, added);
    return status;
}

/* ---- Growing ---- */

/* Decides how many bytes beyond the block to commit, and which ranges may be used. */
static struct mtp_commit_options commit_options_for(const struct mtp_request *request,
                                                    enum amount amount)
{
    mtpool *pool = request->pool;
    struct mtp_commit_options options = {.room = mtp_store_room(&pool->store),
                                         .ahead_alignment = 1};
    if (amount == WITH_SPARE && pool->is_host_memory)
        options.ahead_alignment = mtp_huge_pages_commit_unit(pool, request->heap);
    else if (amount == WITH_SPARE)
        options.ahead = min_size(mtp_growth_basis(pool, request->heap) / MTP_AHEAD_DIVISOR,
                                 mtp_option(pool, MTP_MAX_OVERHEAD));
    /* Each graph or PyTorch MemPool starts with an empty private pool, which then tends to fill
     * with blocks of similar sizes. */
    if (amount == WITH_SPARE && pool->store.is_private)
        options.ahead = max_size(
            options.ahead, min_size(min_size(2 * request->shape.size, MTP_MOST_AHEAD_IN_PRIVATE),
                                    mtp_option(pool, MTP_MAX_OVERHEAD)));
    /* A stream that keeps its blocks grows in its own ranges, unless the pool has run out. */
    if (amount == WITH_SPARE && pool->is_virtual && request->heap == mtp_pool_heap(pool) &&
        mtp_queue_keeps_blocks(request->source))
        options.grower = request->shape.owner;
    return options;
}

/* Commits addresses that the heap already has, or adds a chunk if none are suitable. */
static mtpool_status grow(struct mtp_request *request, enum amount amount, enum mtp_effort effort)
{
    mtpool *pool = request->pool;
    MTP_ASSERT(mtp_is_in_flight(&pool->store));
    mtp_forget_cause();
    struct mtp_commit_options options = commit_options_for(request, amount);
    struct mtp_commit commit;
    enum mtp_commit_result result =
        pool->is_virtual && !request->is_direct
            ? mtp_heap_begin_commit(request->heap, &request->shape, &options, effort, &commit)
            : MTP_NO_SITE;
    mtpool_status status = result == MTP_NO_SITE
                               ? begin_commit_in_new_chunk(request, amount, &options, &commit)
                               : status_of(result);
    if (status != MTPOOL_OK)
        return status;
    mtp_move_idle_pieces(request, &commit);
    struct mtp_range committed;
    if ((status = mtp_commit_pages(pool, request->heap, &commit, &committed)) != MTPOOL_OK)
        return status;
    struct mtp_chunk *chunk = commit.span->chunk;
    request->fresh = mtp_chunk_is_virtual(chunk) ? committed : chunk->usable;
    request->span = commit.span;
    return MTPOOL_OK;
}

/* Threads tend to miss at the same time, and the spare room that the first one adds would serve
 * them all. So only the holder of the growth lock takes more than it needs. The others wait briefly
 * for the lock and search again. If the holder is stalled, they take only what they need.
 *
 * Virtual host memory grows ahead only to fill a huge page, which is not worth a wait. */
static mtpool_status grow_with_spare(struct mtp_request *request)
{
    mtpool *pool = request->pool;
    struct mtp_lock *lock = &mtp_supply_of(pool)->growth.lock;
    bool is_paged = pool->is_host_memory && pool->is_virtual;
    if (request->is_direct ||
        (is_paged && mtp_huge_pages_commit_unit(pool, request->heap) < MTP_HUGE_PAGE))
        return grow(request, WITH_SPARE, MTP_LOCAL);
    bool has_lock = mtp_try_lock(lock) ||
                    (!is_paged && mtp_lock_until(lock, mtp_deadline_in(MTP_LONGEST_PREEMPTION)));
    mtpool_status status = MTPOOL_OK;
    if (request->bytes_added_before != mtp_bytes_ever_added(pool))
        request->span = mtp_heap_take(request->heap, &request->shape, MTP_THOROUGH);
    if (!request->span)
        status = grow(request, has_lock ? WITH_SPARE : MINIMAL, MTP_LOCAL);
    if (has_lock)
        mtp_unlock(lock);
    return status;
}

mtpool_status mtp_grow(struct mtp_request *request)
{
    mtpool_status status = grow_with_spare(request);
    /* The back end may have refused only because of the extra pages. */
    return mtp_is_shortage(status) && request->pool->is_virtual && !request->is_direct
               ? grow(request, MINIMAL, MTP_LOCAL)
               : status;
}

mtpool_status mtp_grow_sparingly(struct mtp_request *request)
{
    return grow(request, MINIMAL, MTP_THOROUGH);
}

mtpool_status mtp_grow_by(struct mtp_request *request, size_t size)
{
    MTP_ASSERT(size >= request->shape.size);
    struct mtp_store *store = &request->pool->store;
    struct mtp_link *spares;
    if (!mtp_heap_prepare_for_chunk(request->heap, &spares))
        return MTPOOL_OUT_OF_MEMORY;
    struct mtp_in_flight in_flight;
    mtp_in_flight_begin(store, &in_flight);
    struct mtp_chunk *chunk;
    mtpool_status status = mtp_store_alloc(
        store, size, request->is_direct ? MTP_CHUNK_DIRECT : MTP_CHUNK_SHARED, &chunk);
    if (status == MTPOOL_OK) {
        const struct mtp_commit_options options = commit_options_for(request, MINIMAL);
        struct mtp_commit commit;
        status = status_of(
            mtp_heap_add(request->heap, spares, chunk, &request->shape, &options, &commit));
        if (status == MTPOOL_OK) {
            mtp_heap_end_commit(request->heap, &commit, true);
            request->span = commit.span;
        }
    } else {
        mtp_heap_drop_spares(request->heap, &spares);
    }
    mtp_in_flight_end(&in_flight);
    return status;
}

mtpool_status mtp_take_reserve(mtpool *pool, size_t size)
{
    struct mtp_link *spares;
    if (!mtp_heap_prepare_for_chunk(mtp_pool_heap(pool), &spares))
        return MTPOOL_OUT_OF_MEMORY;
    const struct mtp_shape shape = {.size = size, .alignment = pool->alignment};
    struct mtp_chunk *chunk;
    mtpool_status status = take_whole_chunk(pool, &shape, MTP_CHUNK_KEPT, &chunk);
    if (status != MTPOOL_OK)
        return status;
    if (!mtp_range_size(chunk->usable))
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "a reserve of %zu bytes holds no block aligned to %zu", size,
                              pool->alignment);
    mtp_heap_add(mtp_pool_heap(pool), spares, chunk, NULL, NULL, &(struct mtp_commit){0});
    return MTPOOL_OK;
}
