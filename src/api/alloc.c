/* The public calls that allocate. Each tries the thread's cache first. After a miss it checks its
 * arguments and calls supply/serve.h. */
#include "api/alloc.h"

#include "api/arguments.h"
#include "api/private.h"
#include "pool/hit.h"
#include "profile/pprof.h"
#include "profile/samples.h"
#include "record/trace.h"
#include "supply/demand.h"
#include "supply/request.h"
#include "supply/serve.h"

/* Picks the cheapest slow path that can serve the request. `options` may be NULL. */
MTP_ALWAYS_INLINE void *serve(mtpool *pool, struct mtp_queue *queue, size_t size,
                              const mtpool_request *options, struct mtp_range *fresh)
{
    if (options)
        return mtp_serve(pool, queue, size, options, fresh);
    return queue == &pool->queues.plain ? mtp_serve_plain(pool, size, fresh)
                                        : mtp_serve_on_stream(queue, size);
}

/* The slow path of a pool that is observed, which means that it has a trace, samples or a soft
 * limit. `options` may be NULL. */
static MTP_NOINLINE void *alloc_observed(mtpool *pool, struct mtp_queue *queue, size_t size,
                                         const mtpool_request *options, struct mtp_range *fresh)
{
    uint64_t rate = load_acquire(&pool->sampling_rate);
    /* While a pool samples, the ordinary fast path always misses. This second attempt at the cache
     * also counts down to the thread's next sample. */
    void *block = rate && !options ? mtp_hit_alloc_counted(queue, mtp_slot_of(pool, queue),
                                                           MTP_HIT_EITHER, rate, size)
                                   : NULL;
    if (block)
        return block;

    uint64_t flags = options ? options->flags : 0;
    bool is_sample = rate && mtp_sampler_picks(rate, size);
    block = is_sample ? mtp_serve_without_class(pool, queue, size,
                                                options ? options : &(mtpool_request){0}, fresh)
                      : serve(pool, queue, size, options, fresh);
    if (!block) {
        /* Save an out-of-memory profile only for a real shortage. A request with other flags asks
         * to fail early, and max_alloc refuses a request even when there is memory to spare. */
        if (!(flags & ~(uint64_t)MTPOOL_WHOLE_CHUNK) && mtp_is_shortage(mtpool_last_status()) &&
            size <= mtp_option(pool, MTP_MAX_ALLOC))
            mtp_profile_save_shortage(pool);
        return NULL;
    }
    if (is_sample)
        mtp_samples_add(pool, block, size, __builtin_return_address(0));
    if (pool->trace)
        mtp_trace_alloc(pool->trace, block, size, load_relaxed(&queue->serial));
    if (mtp_flags_allow_maintenance(flags))
        mtp_demand_after_alloc(pool);
    return block;
}

MTP_ALWAYS_INLINE void *alloc_slowly(mtpool *pool, struct mtp_queue *queue, size_t size,
                                     const mtpool_request *options, struct mtp_range *fresh)
{
    return unlikely(load_relaxed(&pool->is_observed))
               ? alloc_observed(pool, queue, size, options, fresh)
               : serve(pool, queue, size, options, fresh);
}

void *mtp_alloc_with_options(mtpool *pool, size_t size, const mtpool_request *options)
{
    return alloc_slowly(pool, &pool->queues.plain, size, options, NULL);
}

/* The slow path of mtp_try_alloc(). A failure leaves the thread's last error unchanged. */
static MTP_NOINLINE void *alloc_speculatively(mtpool *pool, struct mtp_queue *queue, size_t size,
                                              mtpool_request options)
{
    struct mtp_last_error earlier;
    mtp_save_last_error(&earlier);
    options.flags |= MTP_SPECULATIVE;
    void *block = (queue == &pool->queues.plain ? mtp_check_pool(pool, __func__)
                                                : mtp_check_stream(queue, __func__)) == MTPOOL_OK
                      ? alloc_slowly(pool, queue, size, &options, NULL)
                      : NULL;
    if (!block)
        mtp_restore_last_error(&earlier);
    return block;
}

void *mtp_try_alloc(mtpool *pool, mtpool_stream *stream, size_t size)
{
    struct mtp_queue *queue = stream ? mtp_queue_of(stream) : &pool->queues.plain;
    void *block = stream ? mtp_hit_alloc(queue, MTP_SLOT_STREAM, MTP_HIT_TRACKED, size)
                         : mtp_hit_alloc(queue, MTP_SLOT_POOL, MTP_HIT_EITHER, size);
    return likely(block) ? block : alloc_speculatively(pool, queue, size, (mtpool_request){0});
}

void *mtpool_private_try_alloc(mtpool *pool, size_t size, bool wants_own_mapping)
{
    mtp_notice_fork();
    const mtpool_request options = {.flags = MTP_SPECULATIVE | MTP_SILENT |
                                             (wants_own_mapping ? MTP_OWN_CHUNK : 0)};
    return alloc_slowly(pool, &pool->queues.plain, size, &options, NULL);
}

void *mtpool_private_alloc(mtpool *pool, size_t size, size_t alignment, struct mtp_range *fresh)
{
    mtp_notice_fork();
    /* Give the thread a cache even if it only ever asks for large blocks. Otherwise its fast path
     * would keep writing to mtp_no_cache, which all such threads share. */
    mtp_pool_switch_cache(pool, &pool->queues.plain);
    return alignment <= pool->alignment
               ? alloc_slowly(pool, &pool->queues.plain, size, NULL, fresh)
               : alloc_slowly(pool, &pool->queues.plain, size,
                              &(mtpool_request){.alignment = alignment}, fresh);
}

/* The miss may only mean that the thread last used the cache of another pool. In that case, switch
 * caches and try the fast path again. */
static MTP_NOINLINE void *alloc_after_miss(mtpool *pool, size_t size)
{
    if (mtp_check_pool(pool, "mtpool_alloc") != MTPOOL_OK)
        return NULL;
    return mtp_pool_switch_cache(pool, &pool->queues.plain)
               ? mtpool_alloc(pool, size)
               : alloc_slowly(pool, &pool->queues.plain, size, NULL, NULL);
}

void *mtpool_alloc(mtpool *pool, size_t size)
{
    void *block = mtp_hit_alloc(mtp_plain_queue(pool), MTP_SLOT_POOL, MTP_HIT_EITHER, size);
    return likely(block) ? block : alloc_after_miss(pool, size);
}

static MTP_NOINLINE void *alloc_async_after_miss(mtpool_stream *stream, size_t size)
{
    struct mtp_queue *queue = mtp_queue_of(stream);
    if (mtp_check_stream(queue, "mtpool_alloc_async") != MTPOOL_OK)
        return NULL;
    mtpool *pool = mtp_pool_of(queue);
    if (mtp_pool_switch_cache(pool, queue))
        return mtpool_alloc_async(stream, size);
    return unlikely(load_relaxed(&pool->is_observed))
               ? alloc_observed(pool, queue, size, NULL, NULL)
               : mtp_serve_on_stream(queue, size);
}

void *mtpool_alloc_async(mtpool_stream *stream, size_t size)
{
    void *block = mtp_hit_alloc(mtp_queue_of(stream), MTP_SLOT_STREAM, MTP_HIT_TRACKED, size);
    return likely(block) ? block : alloc_async_after_miss(stream, size);
}

/* Copies the caller's request and validates it. */
static mtpool_status read_request(mtpool *pool, const mtpool_request *given,
                                  mtpool_request *request)
{
    mtpool_status status = mtp_read_struct(request, sizeof *request, given, "mtpool_request");
    if (status != MTPOOL_OK)
        return status;
    uint64_t unknown =
        request->flags & ~(uint64_t)(MTPOOL_NO_WAIT | MTPOOL_NO_GROW | MTPOOL_WHOLE_CHUNK);
    if (unknown)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "unknown flags %#zx", (size_t)unknown);
    if (request->flags & MTPOOL_WHOLE_CHUNK && pool->is_virtual)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "MTPOOL_WHOLE_CHUNK needs virtual=off");
    if (request->alignment & (request->alignment - 1) || request->alignment > MTP_LARGEST_UNIT)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "alignment %zu is not a power of two up to 1T", request->alignment);
    if (request->padding > MTP_LARGEST_UNIT)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "padding %zu is above 1T", request->padding);
    struct mtp_queue *queue = mtp_queue_of(request->stream);
    if (queue && mtp_pool_of(queue) != pool)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the stream belongs to pool \"%s\"",
                              mtp_pool_of(queue)->name);
    return MTPOOL_OK;
}

void *mtpool_alloc_with(mtpool *pool, size_t size, const mtpool_request *request)
{
    mtpool_request copy = {0};
    if (mtp_check_pool(pool, __func__) != MTPOOL_OK ||
        (request &&
         mtp_set_last_error(pool, __func__, read_request(pool, request, &copy)) != MTPOOL_OK) ||
        (copy.stream && mtp_check_stream(mtp_queue_of(copy.stream), __func__) != MTPOOL_OK))
        return NULL;
    if (copy.flags || copy.padding || copy.preferred || copy.alignment > pool->alignment)
        return alloc_slowly(pool, copy.stream ? mtp_queue_of(copy.stream) : &pool->queues.plain,
                            size, &copy, NULL);
    return copy.stream ? mtpool_alloc_async(copy.stream, size) : mtpool_alloc(pool, size);
}
