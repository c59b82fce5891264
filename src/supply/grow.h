/* Getting memory from the back end. The caller is in flight, or alone with the pool. A failure
 * notes its cause, unless that is the limit. */
#ifndef MTP_SUPPLY_GROW_H
#define MTP_SUPPLY_GROW_H

#include "supply/chunk_size.h"
#include "supply/request.h"

struct mtp_growth {
    struct mtp_lock lock; /* of the one thread that may take more than it needs */
    struct mtp_growth_history histories[MTP_MOST_HEAPS]; /* that thread's */
    _Atomic size_t bytes;                                /* ever added */
};

/* Both leave a span in the request. The first takes more for later requests. */
mtpool_status mtp_grow(struct mtp_request *request);
/* For a pool that has run out: it may use the address space of any arena. */
mtpool_status mtp_grow_sparingly(struct mtp_request *request);

/* Commits a lease's pages and ends it; the caller keeps the span on success. */
mtpool_status mtp_commit_pages(mtpool *pool, struct mtp_heap *heap, struct mtp_commit *commit,
                               struct mtp_range *fresh);
mtpool_status mtp_take_reserve(mtpool *pool, size_t size);

size_t mtp_bytes_ever_added(mtpool *pool);

/* The size of the plain chunk that the pool would like to add for a request. While another
 * thread is working that out, it is just what the request needs. */
size_t mtp_next_chunk_size(const struct mtp_request *request);
/* Adds a plain chunk of exactly this size, in which the request must fit, and serves it there. */
mtpool_status mtp_grow_by(struct mtp_request *request, size_t size);

#endif
