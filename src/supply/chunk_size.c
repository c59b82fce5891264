/* Holes cannot merge across plain chunks, so a program that frees blocks and then asks for other
 * sizes needs large chunks. A program that only fills memory does best with exact chunks, since the
 * space left at the end of each chunk is wasted. So `growth=auto` computes a size for each kind of
 * program from the recent history, and takes the larger. */
#include "supply/chunk_size.h"

#include "base/assert.h"
#include "base/tuning.h"
#include "chunk/charge.h"

size_t mtp_exact_chunk_size(const mtpool *pool, const struct mtp_shape *shape)
{
    const mtpool_backend *backend = &pool->store.backend;
    size_t alignment = shape->size > backend->alloc_granularity / 2
                           ? max_size(backend->alloc_granularity, backend->alignment)
                           : backend->alignment;
    return mtp_least_chunk_size(shape, min_size(alignment, shape->alignment));
}

size_t mtp_chunk_size_within(const mtpool *pool, const struct mtp_shape *shape, size_t most)
{
    MTP_ASSERT(shape->size > 0);
    size_t least = mtp_exact_chunk_size(pool, shape);
    size_t stride = align_up(shape->size, shape->alignment);
    return least + subtract_or_zero(most, least) / stride * stride;
}

static size_t share_of(size_t bytes, uint64_t millionths)
{
    double share = (double)bytes * (double)millionths / (double)MTP_MILLION;
    return share < (double)MTP_LARGEST_SIZE ? (size_t)share : MTP_LARGEST_SIZE;
}

/* Returns the chunk size for a program that reuses memory. It is bounded by a multiple of the bytes
 * freed lately, and older frees count for less with each new chunk. */
static size_t share_for_reuse(struct mtp_heap *heap, struct mtp_growth_history *history,
                              size_t held)
{
    size_t freed = mtp_heap_bytes_ever_freed(heap);
    size_t recent =
        min_size(min_size(freed - history->bytes_ever_freed, held) + history->freed_recently, held);
    history->bytes_ever_freed = freed;
    history->freed_recently = recent - recent / MTP_FORGETTING_DIVISOR;
    return min_size(recent * MTP_CHUNK_OVER_FREED, share_of(held, MTP_GROWTH_FOR_REUSE));
}

/* Returns the chunk size for a program that only fills memory. Taking a small share of the pool
 * reduces the calls to the back end, but is safe only if the chunk is likely to fill. So tiny
 * blocks, which waste the least in large chunks, get a share of all the bytes held. Other blocks
 * get a share of the growth since their size began to repeat. */
static size_t share_for_filling(struct mtp_growth_history *history, size_t size, size_t held,
                                size_t min_chunk)
{
    if (size != history->repeated_size) {
        history->repeated_size = size;
        history->held_before_repeats = held;
    }
    bool is_tiny = size < min_chunk || size <= held / MTP_FILLING_DIVISOR / MTP_FILLING_DIVISOR;
    return (is_tiny ? held : subtract_or_zero(held, history->held_before_repeats)) /
           MTP_FILLING_DIVISOR;
}

size_t mtp_growth_basis(mtpool *pool, struct mtp_heap *heap)
{
    return heap == mtp_pool_heap(pool) ? load_relaxed(&pool->store.reserved)
                                       : mtp_heap_taken_bytes(heap);
}

/* The back end rounds a chunk up to whole pages, and the rest of the last page is too short for
 * another block of this size. Returns a chunk size at which that waste is negligible. */
static size_t least_for_rounding(const struct mtp_store *store, size_t size)
{
    return mtp_store_rounded(store, size) == size
               ? 0
               : MTP_PAGES_TO_HIDE_ROUNDING * store->backend.alloc_granularity;
}

size_t mtp_chunk_size(mtpool *pool, struct mtp_heap *heap, const struct mtp_shape *shape,
                      struct mtp_growth_history *history)
{
    struct mtp_store *store = &pool->store;
    size_t held = mtp_growth_basis(pool, heap);
    size_t least = mtp_exact_chunk_size(pool, shape);
    size_t min_chunk = mtp_option(pool, MTP_MIN_CHUNK);
    size_t most = least + mtp_option(pool, MTP_MAX_OVERHEAD);
    uint64_t growth = mtp_option(pool, MTP_GROWTH);
    size_t size;
    /* Where it can, a chunk holds a whole number of such requests, so equal buffers waste nothing.
     */
    if (growth == MTP_NO_BOUND) {
        size = max_size(share_for_reuse(heap, history, held) + shape->size / 2,
                        share_for_filling(history, shape->size, held, min_chunk));
        size = max_size(size, min_chunk + shape->size - 1);
        size = max_size(size, least_for_rounding(store, shape->size));
        /* Pinned buffers are allocated and freed with each transfer, and have no virtual memory in
         * which holes could merge. So each of their chunks has room for several requests. */
        if (store->backend.flags & MTPOOL_BACKEND_CPU_ACCESS && store->backend.alloc_granularity &&
            heap == mtp_pool_heap(pool) && mtp_heap_taken_bytes(heap))
            size = max_size(size, MTP_REQUESTS_PER_PINNED_CHUNK * shape->size);
        size = mtp_chunk_size_within(pool, shape, min_size(size, most));
    } else {
        size = min_size(share_of(held, growth), most);
        if (mtp_option(pool, MTP_LIMIT) != MTP_NO_BOUND || load_relaxed(&store->capacity))
            size = mtp_chunk_size_within(pool, shape, size);
        size = min_size(max_size(size, min_chunk), most);
    }
    size_t unit = store->is_private ? MTP_PRIVATE_PAGE /* or the store would round it up */
                                    : min_size(pool->alignment, store->backend.alignment);
    size = align_down(min_size(size, mtp_store_room(store)), unit);
    /* The back end would round the chunk up to whole pages. Round it down instead if the extra
     * bytes would exceed the limit, or in the heap of small blocks. */
    size_t rounded = mtp_store_rounded(store, size);
    if (rounded > mtp_store_room(store) || (rounded != size && heap != mtp_pool_heap(pool)))
        size = align_down(size, max_size(store->backend.alloc_granularity, 1));
    return max_size(least, size);
}

/* Holes cannot merge across ranges, so a range has room for several requests. It must not be too
 * large either: under vm.overcommit_memory=2 the whole range is charged to the machine, and after
 * mlockall() the kernel makes all of it resident. */
static size_t host_range_size(mtpool *pool, size_t least, size_t held)
{
    if (mtp_os_mappings_come_locked())
        return max_size(held / MTP_HOST_RANGE_DIVISOR, mtp_option(pool, MTP_MIN_CHUNK));
    size_t for_growth =
        max_size(min_size(2 * held, MTP_AMPLE_HOST_RANGE), held / MTP_HOST_RANGE_DIVISOR);
    size_t for_request = least + min_size(3 * least, (size_t)4 * MTP_AMPLE_HOST_RANGE);
    return max_size(max_size(for_growth, for_request), MTP_FIRST_HOST_RANGE);
}

/* A device has plenty of addresses, so its ranges are large. But a program may have thousands of
 * private pools or streams with a range each, so ranges shrink as their number grows. */
static size_t device_range_size(mtpool *pool, size_t least, size_t held)
{
    size_t ranges = load_relaxed(&pool->store.chunks) +
                    (pool->lender ? load_relaxed(&pool->lender->store.borrowers) : 0);
    size_t granules = MTP_GRANULES_PER_RANGE / (1 + ranges / MTP_FULL_RANGES);
    return max_size(max_size(granules * pool->store.backend.granularity, 4 * least),
                    ranges < MTP_FULL_RANGES ? 2 * held : 0);
}

size_t mtp_range_size_for(mtpool *pool, size_t least)
{
    MTP_ASSERT(least > 0);
    size_t held = load_relaxed(&pool->store.reserved);
    size_t size = (pool->is_host_memory ? host_range_size : device_range_size)(pool, least, held);
    size_t most =
        mtp_os_address_space_limit() /
        (pool->is_host_memory ? MTP_LIMITED_RANGE_DIVISOR : MTP_LIMITED_DEVICE_RANGE_DIVISOR);
    size = min_size(size, most);
    /* The unused end of a range counts against RLIMIT_AS, so round down to whole requests. */
    return max_size(least, size - size % least);
}
