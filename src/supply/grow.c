/* Getting memory from the back end: how much, and in which order of calls. */
#include "base/os.h"
#include "supply/huge_pages.h"
#include "supply/request.h"

enum {
    GRANULES_A_RANGE = 32768,
    HOST_RANGE = 256 << 20,
    /* Pages are committed ahead by this part of what the pool holds, which makes the number of
     * calls logarithmic in its size. */
    AHEAD_DIVISOR = 384
};

static const struct mtp_lease_terms exactly = {.ahead_alignment = 1};

/* ---- Sizes ---- */

/* What a chunk needs to hold a shape wherever it starts, in units that the back end takes. */
static size_t least_chunk_size(const struct mtp_shape *shape, size_t unit)
{
    return align_up(shape->size + subtract_or_zero(shape->alignment, unit), unit);
}

static size_t room_under_limit(mtpool *pool)
{
    return subtract_or_zero(load_relaxed(&pool->store.limit), load_relaxed(&pool->store.charged));
}

static size_t size_by_policy(mtpool *pool, const struct mtp_shape *shape)
{
    double share = (double)load_relaxed(&pool->store.reserved) *
                   (double)mtp_option(pool, MTP_GROWTH) / (double)MTP_MILLION;
    size_t size = share < (double)MTP_LARGEST_SIZE ? (size_t)share : MTP_LARGEST_SIZE;
    /* Slivers at the ends of chunks would keep equal blocks from filling a limit. */
    if (mtp_option(pool, MTP_LIMIT) != MTP_NO_BOUND && shape->size <= size)
        size -= size % shape->size;
    return max_size(size, mtp_option(pool, MTP_MIN_CHUNK));
}

static size_t plain_chunk_size(mtpool *pool, const struct mtp_shape *shape, enum mtp_growth growth)
{
    size_t least =
        least_chunk_size(shape, min_size(pool->store.backend.alignment, shape->alignment));
    if (growth != MTP_BY_POLICY && growth != MTP_TO_THE_LIMIT)
        return least;
    size_t size = min_size(room_under_limit(pool), least + mtp_option(pool, MTP_MAX_OVERHEAD));
    if (growth == MTP_BY_POLICY)
        size = min_size(size, size_by_policy(pool, shape));
    return max_size(least, align_down(size, pool->alignment));
}

/* Address space is cheap, and a block can grow in place only within its range. */
static size_t range_size(mtpool *pool, size_t least)
{
    size_t granule = pool->store.backend.granularity;
    size_t size = pool->is_host_memory ? HOST_RANGE : GRANULES_A_RANGE * granule;
    size = max_size(size, max_size(4 * least, 2 * load_relaxed(&pool->store.reserved)));
    size = min_size(size, mtp_os_address_space_limit() / 16);
    return max_size(least, align_down(size, granule));
}

static struct mtp_lease_terms terms_for(const struct mtp_order *order, enum mtp_growth growth)
{
    mtpool *pool = order->pool;
    struct mtp_lease_terms terms = exactly;
    terms.anywhere = growth == MTP_EXACTLY_ANYWHERE;
    if (growth == MTP_BY_POLICY) {
        terms.ahead = min_size(load_relaxed(&pool->store.reserved) / AHEAD_DIVISOR,
                               mtp_option(pool, MTP_MAX_OVERHEAD));
        if (pool->is_host_memory)
            mtp_huge_pages_adjust_terms(pool, order->heap, &terms);
    }
    return terms;
}

/* ---- Calls ---- */

mtpool_status mtp_commit_lease(mtpool *pool, struct mtp_heap *heap, struct mtp_lease *lease,
                               struct mtp_range *fresh)
{
    struct mtp_chunk *chunk = mtp_span_chunk(lease->span);
    mtpool_status status = mtp_store_commit(&pool->store, chunk, lease->range, fresh);
    if (status == MTPOOL_OK)
        mtp_huge_pages_after_commit(pool, heap, chunk, lease->range.start);
    mtp_heap_end_lease(heap, lease, status == MTPOOL_OK);
    return status;
}

static mtpool_status reserve_range(mtpool *pool, size_t least, struct mtp_chunk **chunk)
{
    for (size_t size = range_size(pool, least);;) {
        mtpool_status status = mtp_store_reserve(&pool->store, size, MTP_CHUNK_SHARED, chunk);
        if (status != MTPOOL_OUT_OF_MEMORY || size == least)
            return status;
        size = max_size(least, align_down(size / 4, pool->store.backend.granularity));
    }
}

/* A chunk with memory behind all of it from an aligned start: a direct one, or the reserve. */
static mtpool_status take_whole_chunk(mtpool *pool, const struct mtp_shape *shape,
                                      enum mtp_chunk_use use, struct mtp_chunk **chunk)
{
    struct mtp_store *store = &pool->store;
    /* Only memory that it has mapped itself is open to a device's peers. */
    bool mapped = pool->is_virtual && !pool->is_host_memory &&
                  (use == MTP_CHUNK_DIRECT || shape->size % store->backend.granularity == 0);
    mtpool_status status =
        mapped ? mtp_store_reserve(store, least_chunk_size(shape, store->backend.granularity), use,
                                   chunk)
               : mtp_store_alloc(store,
                                 use == MTP_CHUNK_KEPT ? shape->size
                                                       : plain_chunk_size(pool, shape, MTP_EXACTLY),
                                 use, chunk);
    if (status != MTPOOL_OK)
        return status;
    mtp_store_align_start(store, *chunk, shape->alignment);
    struct mtp_range fresh;
    status = mtp_store_commit(store, *chunk, (*chunk)->usable, &fresh);
    if (status != MTPOOL_OK)
        mtp_store_release(store, *chunk);
    return status;
}

static mtpool_status take_chunk(const struct mtp_order *order, enum mtp_growth growth,
                                struct mtp_chunk **chunk)
{
    mtpool *pool = order->pool;
    if (order->is_direct)
        return take_whole_chunk(pool, &order->shape, MTP_CHUNK_DIRECT, chunk);
    if (!pool->is_virtual)
        return mtp_store_alloc(&pool->store, plain_chunk_size(pool, &order->shape, growth),
                               MTP_CHUNK_SHARED, chunk);
    if (order->shape.size > room_under_limit(pool))
        return MTPOOL_LIMIT_EXCEEDED;
    return reserve_range(pool, least_chunk_size(&order->shape, pool->store.backend.granularity),
                         chunk);
}

static mtpool_status lease_from_new_chunk(struct mtp_order *order, enum mtp_growth growth,
                                          const struct mtp_lease_terms *terms,
                                          struct mtp_lease *lease)
{
    struct mtp_segment *segment = mtp_segment_create(order->heap);
    if (!segment)
        return MTPOOL_OUT_OF_MEMORY;
    struct mtp_chunk *chunk;
    mtpool_status status = take_chunk(order, growth, &chunk);
    if (status != MTPOOL_OK) {
        mtp_segment_destroy(order->heap, segment);
        return status;
    }
    if (!mtp_chunk_is_virtual(chunk))
        order->fresh = chunk->usable;
    if (order->is_direct)
        add_relaxed(&order->pool->direct_chunks, 1);
    return mtp_heap_add(order->heap, segment, chunk, &order->shape, terms, lease)
               ? MTPOOL_OK
               : MTPOOL_OUT_OF_MEMORY;
}

static mtpool_status grow_in_transit(struct mtp_order *order, enum mtp_growth growth)
{
    mtpool *pool = order->pool;
    struct mtp_lease_terms terms = terms_for(order, growth);
    struct mtp_lease lease;
    if (!pool->is_virtual || order->is_direct ||
        !mtp_heap_lease(order->heap, &order->shape, &terms, &lease)) {
        mtpool_status status = lease_from_new_chunk(order, growth, &terms, &lease);
        if (status != MTPOOL_OK)
            return status;
    }
    struct mtp_range committed;
    mtpool_status status = mtp_commit_lease(pool, order->heap, &lease, &committed);
    if (status != MTPOOL_OK)
        return status;
    if (mtp_range_size(committed))
        order->fresh = committed;
    order->span = lease.span;
    add_relaxed(&pool->growth_since_tidying, mtp_range_size(order->fresh));
    return MTPOOL_OK;
}

mtpool_status mtp_grow(struct mtp_order *order, enum mtp_growth growth)
{
    mtp_forget_cause();
    mtp_gate_enter(&order->pool->store.transit);
    mtpool_status status = grow_in_transit(order, growth);
    mtp_gate_leave(&order->pool->store.transit);
    if (status != MTPOOL_OK)
        order->fresh = (struct mtp_range){0, 0};
    return status;
}

mtpool_status mtp_take_reserve(mtpool *pool, size_t size)
{
    struct mtp_segment *segment = mtp_segment_create(&pool->heaps[0]);
    if (!segment)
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
    mtp_heap_add(&pool->heaps[0], segment, chunk, NULL, NULL, NULL);
    return MTPOOL_OK;
}
