/* Releasing gives the heap's unused chunks and pages to the back end. If one call of the back end
 * fails, its memory stays in the pool and the other calls go ahead. */
#ifndef MTP_SUPPLY_RELEASE_H
#define MTP_SUPPLY_RELEASE_H

#include "supply/collect.h"

/* The arguments of mtp_release(). */
struct mtp_release {
    enum mtp_unused_choice choice;
    bool marks;             /* mark what stays as unused: see struct mtp_unused */
    size_t *found;          /* unless NULL, is set to the bytes taken out of the heaps */
    size_t wanted;          /* stop after finding this many bytes */
    struct mtp_heap *heap;  /* the heap to release from, or NULL for all */
    struct mtp_range chunk; /* unless this is empty, only the chunk with these bounds is released */
    /* A watch may make the synchronize unnecessary. With NULL, no other thread is waited for. */
    const struct mtp_watch *watch;
    /* Chunks that the back end refused to take back are retried. With this, a repeated refusal does
     * not count as a failure. */
    bool ignores_old_refusals;
};

/* Returns the bytes that the pool holds from the back end and that are in no block or slab. */
size_t mtp_unused_bytes(mtpool *pool);

/* Takes unused memory out of the heaps, synchronizes once if the back end needs that, and releases
 * the memory. Returns the first failure, with its cause noted. */
mtpool_status mtp_release(mtpool *pool, struct mtp_release release);

/* Releases only the empty ranges, and the direct chunks whose blocks have been freed. */
static inline void mtp_release_freed_direct(mtpool *pool)
{
    mtp_release(pool, (struct mtp_release){.choice = MTP_UNUSED_DIRECT});
}

#endif
