#include "supply/serve.h"

#include "base/assert.h"
#include "chunk/charge.h"
#include "chunk/in_flight.h"
#include "pool/classes.h"
#include "pool/hit.h"
#include "stream/epoch.h"
#include "supply/decay.h"
#include "supply/demand.h"
#include "supply/graph_pool.h"
#include "supply/grow.h"
#include "supply/placement.h"
#include "supply/shortage.h"
#include "supply/steps.h"

static const mtpool_request no_options;

/* ---- Building a request ---- */

/* Returns MTP_NO_CLASS for a block that must not come from a slab or go into a cache. */
static unsigned choose_class(const struct mtp_request *request, const mtpool_request *options)
{
    const mtpool *pool = request->pool;
    const struct mtp_shape *exact = &request->exact;
    if (exact->size > MTP_MAX_CACHED || request->is_direct || pool->store.is_private ||
        request->flags & MTP_EXACT_SIZE)
        return MTP_NO_CLASS;
    if (options->alignment > pool->alignment) {
        size_t size = align_up(exact->size, exact->alignment);
        if (size <= MTP_MAX_SMALL)
            return mtp_class_of(size);
        /* A large block with extra alignment is cached only if it has exactly the size of a
         * class. */
        bool is_whole_class =
            exact->size > MTP_MAX_SMALL && mtp_class_size(mtp_class_of(exact->size)) == exact->size;
        return is_whole_class ? mtp_class_of(exact->size) : MTP_NO_CLASS;
    }
    if (mtp_is_tiny(pool, request->asked) && !options->alignment && !options->padding)
        return MTP_TINY_CLASS;
    if (options->padding || !request->asked)
        return mtp_class_of(exact->size);
    return mtp_class_of_step(pool, mtp_step_of(request->asked));
}

static inline struct mtp_request make_request(mtpool *pool, struct mtp_queue *user, size_t size,
                                              const mtpool_request *options)
{
    struct mtp_queue *plain = &pool->queues.plain;
    struct mtp_queue *source = user->owner.reuses ? user : plain;
    size_t padding = options->padding ? options->padding : mtp_option(pool, MTP_PADDING);
    struct mtp_request request = {
        .pool = pool,
        .source = source,
        .asked = size,
        .flags = options->flags & ~(uint64_t)MTPOOL_WHOLE_CHUNK,
        .is_whole_chunk = options->flags & MTPOOL_WHOLE_CHUNK,
        .is_direct = size > mtp_option(pool, MTP_DIRECT_ABOVE) ||
                     options->flags & (MTP_OWN_CHUNK | MTPOOL_WHOLE_CHUNK),
        .heap = mtp_pool_heap(pool),
        .exact = {.size = mtp_padded_size(pool, size, padding),
                  .alignment = max_size(options->alignment, pool->alignment),
                  .owner = source == plain ? NULL : &source->owner},
    };
    if (!request.is_direct)
        request.heap = mtp_domain_heap_for(&pool->domain, request.exact.size);
    request.shape = request.exact;
    request.size_class = choose_class(&request, options);
    request.exact.size = request.shape.size =
        mtp_exact_size(pool, size, padding, options->alignment);
    if (request.is_whole_chunk)
        request.exact.size = request.shape.size =
            mtp_store_rounded(&pool->store, request.exact.size);
    return request;
}

/* ---- Finding memory ---- */

/* Makes a new slab for a small request, or failing that, calls mtp_supply(). */
static bool find_slab(struct mtp_request *request)
{
    MTP_ASSERT(mtp_class_is_small(request->size_class));
    struct mtp_in_flight in_flight;
    /* Slabs may have a heap of their own. But a program that has turned trimming off may touch one
     * large block, free it, and expect blocks of every size to reuse those pages. */
    if (!load_relaxed(&request->pool->keeps_pages))
        request->heap = mtp_slabs_heap(&request->pool->domain.slabs, request->size_class);
    request->shape.size = mtp_slab_size(request->size_class);
    request->shape.alignment = MTP_PAGE;
    mtp_in_flight_begin(&request->pool->store, &in_flight);
    request->span = mtp_heap_take(request->heap, &request->shape, MTP_LOCAL);
    bool found = request->span && mtp_request_cut_slab(request);
    mtp_in_flight_end(&in_flight);
    return found || mtp_supply(request);
}

/* Best fit cannot see the blocks that other streams have freed, so it may split the largest hole
 * when one of those blocks would have fitted. A pool near its limit cannot make up for that by
 * growing, so there a large request first collects such blocks. */
MTP_ALWAYS_INLINE void collect_if_near_limit(mtpool *pool, struct mtp_queue *source, size_t size)
{
    struct mtp_store *store = &pool->store;
    if (unlikely(size > load_relaxed(&pool->large_request_size)) &&
        mtp_queues_may_have_more_for(source) &&
        mtp_store_room(store) < load_relaxed(&store->limit) / MTP_NEAR_LIMIT_DIVISOR)
        mtp_queues_advance_for(source);
}

static inline bool find_memory(struct mtp_request *request, const mtpool_request *options)
{
    if (unlikely(options->preferred) && mtp_take_preferred(request, options->preferred))
        return true;
    if (request->size_class) {
        struct mtp_cache *cache = mtp_pool_cache(request->pool, request->source);
        if (mtp_class_is_small(request->size_class))
            return mtp_cache_take_small(cache, request->source, request->size_class, MTP_LOCAL,
                                        request->entry) ||
                   find_slab(request);
        if (mtp_cache_take_large(cache, request->size_class, request->exact.alignment,
                                 request->entry))
            return true;
        if (mtp_cache_wants(cache, request->size_class))
            request->shape.size = mtp_class_size(request->size_class);
        else
            request->size_class = MTP_NO_CLASS;
    }
    collect_if_near_limit(request->pool, request->source, request->shape.size);
    if (likely(!request->is_direct))
        request->span = mtp_heap_take(request->heap, &request->shape, MTP_LOCAL);
    return likely(request->span) || mtp_supply(request);
}

/* ---- Handing out the block ---- */

/* Fails a request that found a span, but no metadata with which to publish it. */
static MTP_NOINLINE void *fail_to_publish(struct mtp_queue *user, struct mtp_span *span,
                                          size_t size, uint64_t flags)
{
    mtpool *pool = mtp_pool_of(user);
    struct mtp_request request = make_request(pool, user, size, &(mtpool_request){.flags = flags});
    mtp_heap_give(mtp_heap_of(span), span, span->owner);
    mtp_explain_shortage(&request, MTPOOL_OUT_OF_MEMORY, false);
    return NULL;
}

/* Does the bookkeeping that follows every successful slow path, and returns `block`. */
MTP_ALWAYS_INLINE void *finish_alloc(mtpool *pool, void *block, size_t size, uint64_t flags)
{
    MTP_IF_MEMCHECK(pool->store.red_zone, mtp_memcheck_alloc(pool, (uintptr_t)block, size));
    mtp_resume_caching(pool);
    if (!mtp_decay_is_on(pool))
        return block;
    /* Decay may wait for the device and call the back end, which some flags forbid. */
    if (mtp_flags_allow_maintenance(flags))
        mtp_decay_run_if_due(pool);
    else
        mtp_decay_note_activity(pool);
    return block;
}

/* Publishes a span in the address map as a live block. Returns NULL for lack of metadata. */
MTP_ALWAYS_INLINE void *hand_out_span(mtpool *pool, struct mtp_queue *user, struct mtp_span *span,
                                      unsigned size_class, size_t size, uint64_t flags)
{
    if (unlikely(!mtp_block_publish(&pool->store.map, &pool->meta, span, size_class)))
        return fail_to_publish(user, span, size, flags);
    store_relaxed(&span->own_state, load_relaxed(&user->tag));
    return finish_alloc(pool, (void *)span->base, size, flags);
}

static MTP_NOINLINE void *refuse_size(mtpool *pool, size_t size, uint64_t flags)
{
    if (flags & MTP_SILENT)
        return NULL;
    add_relaxed(&pool->failed_allocs, !(flags & MTP_SPECULATIVE));
    mtp_fail(MTPOOL_LIMIT_EXCEEDED, "pool \"%s\" refuses %zu bytes: its max_alloc is %zu",
             pool->name, size, (size_t)mtp_option(pool, MTP_MAX_ALLOC));
    return NULL;
}

/* A private pool without virtual memory lies in blocks of its parent, so it is asleep whenever the
 * parent is. */
static inline bool is_asleep(const mtpool *pool)
{
    if (!pool->has_device)
        return false;
    while (unlikely(pool->lender) && !pool->is_virtual)
        pool = pool->lender;
    return mtp_store_is_asleep(&pool->store);
}

static MTP_NOINLINE void *refuse_asleep(mtpool *pool, size_t size, uint64_t flags)
{
    add_relaxed(&pool->failed_allocs, !(flags & MTP_SPECULATIVE));
    mtp_fail(MTPOOL_UNAVAILABLE,
             "pool \"%s\" cannot allocate %zu bytes: %s is asleep; wake it first", pool->name, size,
             pool->is_virtual ? "it" : "its parent");
    return NULL;
}

MTP_ALWAYS_INLINE void *hand_out_entry(mtpool *pool, struct mtp_queue *user,
                                       const union mtp_word *entry, size_t size, uint64_t flags)
{
    if (entry[1].state)
        store_relaxed(entry[1].state, load_relaxed(&user->tag));
    return finish_alloc(pool, entry[0].block, size, flags);
}

static MTP_NOINLINE void *serve_in_capture(struct mtp_queue *user, struct mtp_capture *capture,
                                           size_t size, const mtpool_request *options)
{
    mtpool *pool = mtp_pool_of(user);
    struct mtp_request request = make_request(pool, &pool->queues.plain, size, options);
    struct mtp_span *span = mtp_graph_alloc(capture, &request, options->preferred);
    if (!span)
        return NULL;
    store_relaxed(&span->own_state, load_relaxed(&user->tag));
    return finish_alloc(pool, (void *)span->base, size, options->flags);
}

void *mtp_serve(mtpool *pool, struct mtp_queue *user, size_t size, const mtpool_request *options,
                struct mtp_range *fresh)
{
    if (unlikely(is_asleep(pool)))
        return refuse_asleep(pool, size, options->flags);
    if (unlikely(size > mtp_option(pool, MTP_MAX_ALLOC)))
        return refuse_size(pool, size, options->flags);
    /* Pairs with the store in mtp_graph_begin_capture(). */
    struct mtp_capture *capture = load_acquire(&user->capture);
    if (unlikely(capture))
        return serve_in_capture(user, capture, size, options);
    struct mtp_request request = make_request(pool, user, size, options);
    if (unlikely(!find_memory(&request, options)))
        return NULL;
    if (fresh)
        *fresh = request.fresh;
    if (request.span)
        return hand_out_span(pool, user, request.span, request.size_class, size, options->flags);
    return hand_out_entry(pool, user, request.entry, size, options->flags);
}

/* Tries the heap and one growth. The caller can fall back to a block of a slab, so this skips the
 * steps for a pool that has run out, and leaves the thread's last error alone. */
static bool take_span_or_grow_once(struct mtp_request *request)
{
    struct mtp_in_flight in_flight;
    request->bytes_added_before = mtp_bytes_ever_added(request->pool);
    mtp_in_flight_begin(&request->pool->store, &in_flight);
    request->span = mtp_heap_take(request->heap, &request->shape, MTP_THOROUGH);
    if (!request->span && mtp_request_may_grow(request)) {
        struct mtp_last_error earlier;
        mtp_save_last_error(&earlier);
        mtp_grow(request);
        mtp_restore_last_error(&earlier);
    }
    mtp_in_flight_end(&in_flight);
    return request->span != NULL;
}

void *mtp_serve_without_class(mtpool *pool, struct mtp_queue *user, size_t size,
                              const mtpool_request *options, struct mtp_range *fresh)
{
    /* mtp_serve() refuses the first two cases, and a graph pool's blocks never have a class. */
    if (is_asleep(pool) || size > mtp_option(pool, MTP_MAX_ALLOC) || load_relaxed(&user->capture))
        return mtp_serve(pool, user, size, options, fresh);
    struct mtp_request request = make_request(pool, user, size, options);
    bool is_small = mtp_class_is_small(request.size_class);
    if (is_small) /* the caller may rely on the usable size of the class */
        request.shape.size = align_up(mtp_class_size(request.size_class), pool->alignment);
    request.size_class = MTP_NO_CLASS;
    if (is_small ? !take_span_or_grow_once(&request)
                 : !find_memory(&request, request.is_whole_chunk ? options : &no_options))
        return is_small ? mtp_serve(pool, user, size, options, fresh) : NULL;
    if (fresh)
        *fresh = request.fresh;
    return hand_out_span(pool, user, request.span, MTP_NO_CLASS, size, options->flags);
}

/* ---- Requests without options ----
 *
 * These functions do the same as mtp_serve(), but put off building a struct mtp_request until the
 * cache and the thread's arena have both failed. */

static MTP_NOINLINE void *serve_from_new_slab(mtpool *pool, struct mtp_queue *user, size_t size)
{
    struct mtp_request request = make_request(pool, user, size, &no_options);
    if (!mtp_class_is_small(request.size_class)) /* an option has just changed */
        return mtp_serve(pool, user, size, &no_options, NULL);
    if (!find_slab(&request))
        return NULL;
    return request.span ? hand_out_span(pool, user, request.span, request.size_class, size, 0)
                        : hand_out_entry(pool, user, request.entry, size, 0);
}

MTP_ALWAYS_INLINE void *serve_small(mtpool *pool, struct mtp_queue *user, unsigned size_class,
                                    size_t size)
{
    union mtp_word entry[MTP_TRACKED_WORDS];
    return likely(
               mtp_cache_take_small(mtp_pool_cache(pool, user), user, size_class, MTP_LOCAL, entry))
               ? hand_out_entry(pool, user, entry, size, 0)
               : serve_from_new_slab(pool, user, size);
}

static MTP_NOINLINE void *serve_from_supply(mtpool *pool, struct mtp_queue *user,
                                            unsigned size_class, size_t size,
                                            struct mtp_range *fresh)
{
    struct mtp_request request = make_request(pool, user, size, &no_options);
    if (request.size_class != size_class && (size_class || mtp_class_is_small(request.size_class)))
        return mtp_serve(pool, user, size, &no_options, fresh); /* an option has just changed */
    request.size_class = size_class;
    if (size_class)
        request.shape.size = mtp_class_size(size_class);
    if (!mtp_supply(&request))
        return NULL;
    if (fresh)
        *fresh = request.fresh;
    return hand_out_span(pool, user, request.span, request.size_class, size, 0);
}

MTP_ALWAYS_INLINE void *serve_large(mtpool *pool, struct mtp_queue *user, struct mtp_owner *owner,
                                    unsigned size_class, size_t size, struct mtp_range *fresh)
{
    if (size_class) {
        union mtp_word entry[MTP_TRACKED_WORDS];
        struct mtp_cache *cache = mtp_pool_cache(pool, user);
        if (mtp_cache_take_large(cache, size_class, 1, entry))
            return hand_out_entry(pool, user, entry, size, 0);
        size_class = mtp_cache_wants(cache, size_class) ? size_class : MTP_NO_CLASS;
    }
    size_t bytes =
        size_class
            ? mtp_class_size(size_class)
            : mtp_staggered_size(pool, mtp_padded_size(pool, size, mtp_option(pool, MTP_PADDING)));
    collect_if_near_limit(pool, user, bytes);
    struct mtp_span *span =
        mtp_heap_take_simple(mtp_domain_heap_for(&pool->domain, bytes), bytes, owner);
    return likely(span) ? hand_out_span(pool, user, span, size_class, size, 0)
                        : serve_from_supply(pool, user, size_class, size, fresh);
}

static inline unsigned tabulated_class(const mtpool *pool, size_t size)
{
    return size - 1 < MTP_MAX_SMALL ? (unsigned)mtp_hit_class_for(&pool->classes, size)
                                    : load_relaxed(&pool->classes.by_step[mtp_step_of(size)]);
}

/* `owner` is NULL for the plain queue. A stream's queue that is not cacheable is either capturing
 * or forbidden to reuse its own blocks, and mtp_serve() handles both cases. */
MTP_ALWAYS_INLINE void *serve_without_options(mtpool *pool, struct mtp_queue *user,
                                              struct mtp_owner *owner, size_t size,
                                              struct mtp_range *fresh)
{
    if (unlikely((owner && !load_relaxed(&user->cacheable)) || is_asleep(pool)))
        return mtp_serve(pool, user, size, &no_options, fresh);
    bool is_simple = size <= load_relaxed(&pool->largest_simple);
    if (size > MTP_MAX_CACHED && is_simple)
        return serve_large(pool, user, owner, MTP_NO_CLASS, size, fresh);
    unsigned size_class = pool->store.is_private ? MTP_NO_CLASS : tabulated_class(pool, size);
    if (mtp_class_is_small(size_class))
        return serve_small(pool, user, size_class, size);
    return size_class && is_simple ? serve_large(pool, user, owner, size_class, size, fresh)
                                   : mtp_serve(pool, user, size, &no_options, fresh);
}

void *mtp_serve_plain(mtpool *pool, size_t size, struct mtp_range *fresh)
{
    return serve_without_options(pool, &pool->queues.plain, NULL, size, fresh);
}

void *mtp_serve_on_stream(struct mtp_queue *user, size_t size)
{
    return serve_without_options(mtp_pool_of(user), user, &user->owner, size, NULL);
}
