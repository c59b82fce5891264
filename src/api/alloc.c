/* The calls that allocate: a hit, or else a large block from the thread's arena, or else an order.
 */
#include "api/private.h"
#include "pool/hit.h"
#include "supply/decay.h"
#include "supply/release.h"
#include "supply/request.h"

/* A block too large for any cache, with nothing special about it, needs no order unless its arena
 * is out of room. */
MTP_ALWAYS_INLINE void *alloc_simple_large(mtpool *pool, mtpool_stream *lane, size_t size)
{
    if (size <= MTP_MAX_CACHED || size > load_relaxed(&pool->largest_simple))
        return NULL;
    struct mtp_heap *heap = &pool->heaps[0];
    struct mtp_span *span = mtp_heap_take_simple(heap, align_up(size, pool->alignment),
                                                 lane == &pool->lanes.plain ? NULL : &lane->claims);
    if (unlikely(!span))
        return NULL;
    mtp_block_publish_long(&pool->store.map, span, MTP_NO_CLASS);
    store_relaxed(&span->own_state, load_relaxed(&lane->tag));
    void *block = (void *)span->base;
    mtp_end_lull(pool);
    if (mtp_decay_is_on(pool))
        mtp_decay_after_alloc(pool);
    return block;
}

void *mtpool_private_alloc(mtpool *pool, size_t size, size_t alignment, struct mtp_range *fresh)
{
    /* Even a thread that asks only for large blocks must stop writing to mtp_no_cache. */
    mtp_pool_switch_cache(pool, &pool->lanes.plain);
    void *block =
        alignment <= pool->alignment ? alloc_simple_large(pool, &pool->lanes.plain, size) : NULL;
    return block ? block
                 : mtp_alloc_by_order(pool, size, &(mtpool_request){.alignment = alignment}, fresh);
}

/* ---- The public calls ---- */

static MTP_NOINLINE void *alloc_after_miss(mtpool *pool, size_t size)
{
    static const mtpool_request plain;
    if (mtp_check_pool(pool, "mtpool_alloc") != MTPOOL_OK)
        return NULL;
    if (mtp_pool_switch_cache(pool, &pool->lanes.plain))
        return mtpool_alloc(pool, size);
    void *block = alloc_simple_large(pool, &pool->lanes.plain, size);
    return block ? block : mtp_alloc_by_order(pool, size, &plain, NULL);
}

void *mtpool_alloc(mtpool *pool, size_t size)
{
    struct mtp_cache *cache = mtpool_private_recent[MTP_SLOT_POOL];
    uintptr_t key = mtp_cache_enter(cache);
    void *block = NULL;
    if (likely(key == (uintptr_t)pool + MTP_KEY_TRACKED))
        block = mtp_hit_alloc_tracked(pool, cache, size);
    else if (key == (uintptr_t)pool + MTP_KEY_UNTRACKED)
        block = mtp_hit_alloc_untracked(pool, cache, size);
    mtp_cache_leave(cache);
    return likely(block) ? block : alloc_after_miss(pool, size);
}

static MTP_NOINLINE void *alloc_async_after_miss(mtpool_stream *stream, size_t size)
{
    if (mtp_check_stream(stream, "mtpool_alloc_async") != MTPOOL_OK)
        return NULL;
    mtpool *pool = mtp_pool_of(stream);
    if (mtp_pool_switch_cache(pool, stream))
        return mtpool_alloc_async(stream, size);
    /* A lane that is not cacheable is capturing, or has memory that it may not reuse. */
    void *block = load_relaxed(&stream->cacheable) ? alloc_simple_large(pool, stream, size) : NULL;
    return block ? block
                 : mtp_alloc_by_order(pool, size, &(mtpool_request){.stream = stream}, NULL);
}

void *mtpool_alloc_async(mtpool_stream *stream, size_t size)
{
    struct mtp_cache *cache = mtpool_private_recent[MTP_SLOT_STREAM];
    void *block = NULL;
    if (likely(mtp_cache_enter(cache) == (uintptr_t)stream + MTP_KEY_TRACKED))
        block = mtp_hit_alloc_tracked(mtp_pool_of(stream), cache, size);
    mtp_cache_leave(cache);
    return likely(block) ? block : alloc_async_after_miss(stream, size);
}

static mtpool_status read_request(mtpool *pool, const mtpool_request *given,
                                  mtpool_request *request)
{
    mtpool_status status = mtp_read_struct(request, sizeof *request, given, "mtpool_request");
    if (status != MTPOOL_OK)
        return status;
    uint64_t unknown = request->flags & ~(uint64_t)(MTPOOL_NO_WAIT | MTPOOL_NO_GROW);
    if (unknown)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "unknown flags %#zx", (size_t)unknown);
    if (request->alignment & (request->alignment - 1) || request->alignment > MTP_LARGEST_UNIT)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "alignment %zu is not a power of two up to 1T", request->alignment);
    if (request->padding > MTP_LARGEST_UNIT)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "padding %zu is above 1T", request->padding);
    if (request->stream && mtp_pool_of(request->stream) != pool)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the stream belongs to pool \"%s\"",
                              mtp_pool_of(request->stream)->name);
    return MTPOOL_OK;
}

void *mtpool_alloc_with(mtpool *pool, size_t size, const mtpool_request *request)
{
    mtpool_request copy = {0};
    if (mtp_check_pool(pool, __func__) != MTPOOL_OK ||
        (request &&
         mtp_conclude(pool, __func__, read_request(pool, request, &copy)) != MTPOOL_OK) ||
        (copy.stream && mtp_check_stream(copy.stream, __func__) != MTPOOL_OK))
        return NULL;
    if (copy.flags || copy.padding || copy.preferred || copy.alignment > pool->alignment)
        return mtp_alloc_by_order(pool, size, &copy, NULL);
    return copy.stream ? mtpool_alloc_async(copy.stream, size) : mtpool_alloc(pool, size);
}
