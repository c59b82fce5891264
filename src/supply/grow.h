/* Getting memory from the back end and adding it to the heap. A failure notes its cause, unless the
 * cause is the pool's limit. A "plain" chunk is one without virtual memory. */
#ifndef MTP_SUPPLY_GROW_H
#define MTP_SUPPLY_GROW_H

#include "supply/chunk_size.h"
#include "supply/request.h"

struct mtp_growth {
    struct mtp_lock lock; /* held by the one thread that may take more than it needs */
    struct mtp_growth_history histories[MTP_MOST_HEAPS]; /* guarded by `lock` */
    _Atomic size_t bytes;                                /* the total ever added to the pool */
};

/* Grows the pool, with room to spare for later requests, and puts a span in the request. The caller
 * must be in flight. */
mtpool_status mtp_grow(struct mtp_request *request);
/* Like mtp_grow(), for a pool that has run out. It takes no more than the request needs, and may
 * use the decommitted addresses of other arenas. */
mtpool_status mtp_grow_sparingly(struct mtp_request *request);

/* Has the back end commit the pages of `commit`, and then ends the commit. On success the caller
 * owns the span, and `fresh` is set to the new pages. The caller must be in flight. */
mtpool_status mtp_commit_pages(mtpool *pool, struct mtp_heap *heap, struct mtp_commit *commit,
                               struct mtp_range *fresh);
/* Adds the chunk for the option `reserve`, while the pool is being created. */
mtpool_status mtp_take_reserve(mtpool *pool, size_t size);

/* Returns a total that only rises, so that callers can tell how much the pool has grown. */
size_t mtp_bytes_ever_added(mtpool *pool);

/* Returns the size of the plain chunk that the pool would choose for a request. While another
 * thread holds the growth lock, that is just the size that the request needs. */
size_t mtp_next_chunk_size(const struct mtp_request *request);
/* Adds a plain chunk of exactly `size` bytes, and puts a span from it in the request. The request
 * must fit in the chunk. */
mtpool_status mtp_grow_by(struct mtp_request *request, size_t size);

#endif
