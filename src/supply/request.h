/* An order is a request that missed the fast path, on its way down:
 *
 *   order.c     the thread's cache, then the best fit in its arena
 *   supply.c    memory that the pool has elsewhere
 *   grow.c      the back end
 *   ladder.c    everything that may wait; shortage.c explains a failure */
#ifndef MTP_SUPPLY_REQUEST_H
#define MTP_SUPPLY_REQUEST_H

#include "pool/pool.h"

struct mtp_order {
    mtpool *pool;
    mtpool_stream *stream; /* that will use the block; the plain lane for none */
    mtpool_stream *lane;   /* whose freed blocks will do */
    size_t asked;
    uint64_t flags;
    bool is_captured;
    bool is_direct;

    /* With a class, `shape` is that of a whole slab or of a block rounded up for the caches, and
     * the ladder may settle for `exact`. Without one they are the same. */
    unsigned size_class;
    struct mtp_heap *heap; /* for `shape` */
    struct mtp_shape shape;
    struct mtp_shape exact;

    /* The result: a span, or a small block that the ladder came across. */
    struct mtp_span *span;
    union mtp_word entry[MTP_TRACKED_WORDS];
    struct mtp_range fresh; /* addresses that have only now come from the back end */
};

/* Serves any request. `fresh` may be NULL. */
void *mtp_alloc_by_order(mtpool *pool, size_t size, const mtpool_request *request,
                         struct mtp_range *fresh);

static inline bool mtp_order_may_wait(const struct mtp_order *order, enum mtp_oom_wait level)
{
    return !(order->flags & MTPOOL_NO_WAIT) && mtp_option(order->pool, MTP_OOM_WAIT) >= level;
}

static inline bool mtp_is_shortage(mtpool_status status)
{
    return status == MTPOOL_OUT_OF_MEMORY || status == MTPOOL_LIMIT_EXCEEDED;
}

/* Each gives MTPOOL_OK with a result in the order. */
mtpool_status mtp_supply(struct mtp_order *order);
mtpool_status mtp_climb_ladder(struct mtp_order *order);

/* Takes the block at an address, if it is free and will do. */
bool mtp_take_preferred(struct mtp_order *order, const void *address);

enum mtp_growth {
    MTP_BY_POLICY,
    MTP_TO_THE_LIMIT, /* one plain chunk, in which holes can merge, for what many small ones held */
    MTP_EXACTLY,
    MTP_EXACTLY_ANYWHERE /* may wait for other threads' arenas */
};

/* A failure notes its cause, unless that is the limit. */
mtpool_status mtp_grow(struct mtp_order *order, enum mtp_growth growth);
/* Commits a lease's pages and ends it; the caller keeps the span on success. */
mtpool_status mtp_commit_lease(mtpool *pool, struct mtp_heap *heap, struct mtp_lease *lease,
                               struct mtp_range *fresh);
mtpool_status mtp_take_reserve(mtpool *pool, size_t size);

/* Makes a failure to find memory the thread's latest, with all that an operator needs to know. */
void mtp_explain_shortage(const struct mtp_order *order, mtpool_status status, bool has_pending);

/* A size with its padding and red zone, rounded to the pool's alignment. */
static inline size_t mtp_padded_size(const mtpool *pool, size_t size, size_t padding)
{
    size += pool->store.red_zone;
    if (unlikely(padding))
        size = (size + padding - 1) / padding * padding + padding;
    return align_up(size + !size, pool->alignment);
}

/* Fills the pool's tables of classes from its options. */
void mtp_tabulate_classes(mtpool *pool);

#endif
