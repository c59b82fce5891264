/* This folder decides when a pool gets memory from its back end, and when it gives memory back. The
 * layers below only report that they have none. This header defines the record of an allocation
 * that missed the fast path, which the files pass down to each other.
 *
 * GETTING MEMORY. serve.c first tries the thread's cache, and then the best fit in the thread's
 * arena. If both fail, it calls mtp_supply() in steps.c, which runs six steps, cheapest first,
 * until one succeeds. The steps themselves are in search.c.
 *
 *   1. search       look in the other arenas, depots and slabs
 *   2. collect      poll the streams' fences, and take spare blocks from caches (scavenge.c)
 *   3. grow         ask the back end (grow.c) for the amount that chunk_size.c chooses
 *   4. flush        empty every thread's cache, and wait for the threads that are in flight
 *   5. release      wait for the device, and give back unused memory to make room
 *   6. other pools  trim the pools that use the same kind of memory (neighbours.c)
 *
 * A pool has "run out" when step 3 fails. Steps 4 to 6 may block, and are repeated while other
 * threads keep moving memory. If they fail too, pressure.c calls the program's callback, and
 * shortage.c writes the error message.
 *
 * GIVING MEMORY BACK. mtp_reclaim() in reclaim.c collects cached blocks into the heap (collect.c),
 * releases free chunks and pages to the back end (release.c), and purges the free pages of slabs.
 * Its callers decide only when that happens, and how much goes back:
 *
 *   decay.c            as time passes, in slow paths or on the thread of background.c
 *   demand.c           in the program's frees and allocations, and above the soft limit
 *   limit.c, drain.c   when the program lowers the limit
 *   search.c           when a request has run out
 *
 * SPECIAL CASES.
 *
 *   graph_pool.c   allocations on a stream that is capturing a graph
 *   placement.c    blocks at a chosen address, and resizing in place
 *   alias.c        mapping a GPU's free memory at new addresses, instead of growing
 *   huge_pages.c   which host memory gets transparent huge pages
 *   pages.c        zeroing and copying host memory without touching unused pages
 *   remap.c        realloc() by mremap()
 *   salvage.c      recovering free memory in the child of a fork
 *
 * TWO RULES apply throughout. First, a request must not fail while the pool has memory for it. So a
 * thread that holds free memory where no search can find it marks itself as "in flight"
 * (chunk/in_flight.h), and counts the move (base/changes.h). A request waits for those threads, and
 * checks that count, before it fails. Second, a device may still be using a freed block, so memory
 * goes back to a driver only after a synchronize that began after the free.
 *
 * state.h holds the folder's state for each pool, and .ci/layers.awk lists the order in which the
 * files may include each other. A function that "notes the cause" of a failure leaves a text for
 * its caller to put in the thread's last error (base/error.h). */
#ifndef MTP_SUPPLY_REQUEST_H
#define MTP_SUPPLY_REQUEST_H

#include "pool/pool.h"

/* These internal flags share a word with the public ones. The first gives the block a chunk of its
 * own, as if it were larger than `direct_above`. */
#define MTP_OWN_CHUNK ((uint64_t)1 << 63)
/* The caller has a fallback, so a failure is not counted and does not run the pressure callback. */
#define MTP_SPECULATIVE ((uint64_t)1 << 62)
/* Used with MTP_SPECULATIVE. A failure does not set the thread's last error either. */
#define MTP_SILENT ((uint64_t)1 << 61)
/* The block is not rounded up to a size class, so it comes from the heap and is never cached. */
#define MTP_EXACT_SIZE ((uint64_t)1 << 56)

/* Whether a request with these flags may do maintenance, such as decay. Maintenance may wait or
 * call the back end, which MTPOOL_NO_WAIT and MTPOOL_NO_GROW forbid. */
static inline bool mtp_flags_allow_maintenance(uint64_t flags)
{
    return !(flags & ~(MTP_SPECULATIVE | MTP_SILENT | MTP_EXACT_SIZE | MTPOOL_WHOLE_CHUNK));
}

struct mtp_request {
    mtpool *pool;
    struct mtp_queue *source; /* the queue whose freed blocks the request may reuse */
    size_t asked;             /* the size that the program asked for */
    uint64_t flags;
    bool is_captured;    /* the request is for a chunk of a graph pool */
    bool is_direct;      /* the block gets a chunk of its own */
    bool is_whole_chunk; /* like a direct request, except that its chunk can be reused */

    /* `exact` describes the smallest span that would serve the request, and `shape` the span to
     * look for first. With a size class, `shape` is a whole slab or a block that is rounded up to
     * its class, and a pool that has run out falls back to `exact`. Otherwise the two are equal. */
    unsigned size_class;
    struct mtp_heap *heap; /* the heap in which to look for `shape` */
    struct mtp_shape shape;
    struct mtp_shape exact;

    size_t bytes_added_before; /* mtp_bytes_ever_added() when the search began */

    /* The result is `span`, or if that is NULL, the block in `entry`, in the format of a bin. */
    struct mtp_span *span;
    union mtp_word entry[MTP_TRACKED_WORDS];
    struct mtp_range fresh; /* addresses that the back end has just provided */
};

/* Whether the request's flags and the option `oom_wait` both allow waits of this level. */
static inline bool mtp_request_may_wait(const struct mtp_request *request, enum mtp_oom_wait level)
{
    return !(request->flags & MTPOOL_NO_WAIT) && mtp_option(request->pool, MTP_OOM_WAIT) >= level;
}

static inline bool mtp_request_may_grow(const struct mtp_request *request)
{
    return !(request->flags & MTPOOL_NO_GROW);
}

/* Whether the request may make `pool`, which is its own or another, give memory back to make
 * room. */
static inline bool mtp_request_may_release(const struct mtp_request *request, const mtpool *pool)
{
    return mtp_request_may_grow(request) && !pool->store.is_private &&
           (!mtp_release_waits_for_device(pool) || mtp_request_may_wait(request, MTP_WAIT_DEVICE));
}

/* Whether a failure was for lack of memory, so that freeing some might cure it. */
static inline bool mtp_is_shortage(mtpool_status status)
{
    return status == MTPOOL_OUT_OF_MEMORY || status == MTPOOL_LIMIT_EXCEEDED;
}

/* If the request has found a span for a small class, makes a slab of the span and replaces the
 * result with one of the slab's blocks. No other thread can find the remaining blocks until then,
 * so the caller must be in flight. Returns false, having freed the span, for lack of metadata. */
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
