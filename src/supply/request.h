/* A request that missed the fast path. The files of this folder pass it down, and none calls one
 * that is above it:
 *
 *   serve.c        the thread's cache, then the best fit in its arena
 *   steps.c        everything else, from the cheapest step to the dearest
 *   search.c       what each step does, with scavenge.c and neighbours.c
 *   shortage.c     explains a failure
 *   grow.c         asks the back end, for as much as chunk_size.c says
 *   reclaim.c      gives memory back, by way of collect.c and release.c
 */
#ifndef MTP_SUPPLY_REQUEST_H
#define MTP_SUPPLY_REQUEST_H

#include "pool/pool.h"

/* Beside the public flags: as for a request above `direct_above`. */
#define MTP_OWN_CHUNK ((uint64_t)1 << 63)
/* The caller has another way to go, so a failure is not counted or reported to the program. */
#define MTP_SPECULATIVE ((uint64_t)1 << 62)
/* Beside that: nor does a failure become the thread's last error. */
#define MTP_SILENT ((uint64_t)1 << 61)
/* The block is not rounded up to a size class, so it comes from the heap and is never cached. */
#define MTP_EXACT_SIZE ((uint64_t)1 << 56)

/* Any other flag keeps a request from doing the pool's maintenance, which may wait. */
static inline bool mtp_flags_allow_maintenance(uint64_t flags)
{
    return !(flags & ~(MTP_SPECULATIVE | MTP_SILENT | MTP_EXACT_SIZE | MTPOOL_WHOLE_CHUNK));
}

struct mtp_request {
    mtpool *pool;
    struct mtp_queue *source; /* whose freed blocks will do */
    size_t asked;
    uint64_t flags;
    bool is_captured; /* it is for a chunk of a graph pool */
    bool is_direct;
    bool is_whole_chunk; /* like a direct request, except that its chunk can be reused */

    /* With a class, `shape` is that of a whole slab or of a block rounded up for the caches, and a
     * pool that has run out settles for `exact`. Without one they are the same. */
    unsigned size_class;
    struct mtp_heap *heap; /* for `shape` */
    struct mtp_shape shape;
    struct mtp_shape exact;

    size_t bytes_added_before; /* to the pool ever, when the search began */

    /* The result: a span, or else a small block. */
    struct mtp_span *span;
    union mtp_word entry[MTP_TRACKED_WORDS];
    struct mtp_range fresh; /* addresses that have only now come from the back end */
};

static inline bool mtp_request_may_wait(const struct mtp_request *request, enum mtp_oom_wait level)
{
    return !(request->flags & MTPOOL_NO_WAIT) && mtp_option(request->pool, MTP_OOM_WAIT) >= level;
}

static inline bool mtp_request_may_grow(const struct mtp_request *request)
{
    return !(request->flags & MTPOOL_NO_GROW);
}

/* Whether it may have a pool, its own or another, give memory back to make room. */
static inline bool mtp_request_may_release(const struct mtp_request *request, const mtpool *pool)
{
    return mtp_request_may_grow(request) && !pool->store.is_private &&
           (!mtp_release_waits_for_device(pool) || mtp_request_may_wait(request, MTP_WAIT_DEVICE));
}

static inline bool mtp_is_shortage(mtpool_status status)
{
    return status == MTPOOL_OUT_OF_MEMORY || status == MTPOOL_LIMIT_EXCEEDED;
}

/* Turns the span that a small class has found into a slab, and the result into one of its blocks.
 * Until then its other blocks are hidden, so the caller is in flight. False for lack of metadata.
 */
static inline bool mtp_request_cut_slab(struct mtp_request *request)
{
    struct mtp_span *span = request->span;
    if (!span || !mtp_class_is_small(request->size_class))
        return true;
    request->span = NULL;
    request->fresh = (struct mtp_range){0, 0};
    if (mtp_cache_take_fresh(mtp_pool_cache(request->pool, request->source), request->source,
                             request->size_class, span, request->entry))
        return true;
    mtp_heap_give(request->heap, span, span->owner);
    return false;
}

#endif
