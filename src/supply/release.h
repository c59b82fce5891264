/* Giving unused memory to the back end. A call that fails stops no other, and what it was for stays
 * in the pool. The first failure is the result, with its cause noted. */
#ifndef MTP_SUPPLY_RELEASE_H
#define MTP_SUPPLY_RELEASE_H

#include "supply/collect.h"

struct mtp_release {
    enum mtp_unused_choice choice;
    bool marks;             /* see struct mtp_unused */
    size_t *found;          /* gets the bytes that it took out of the heaps, unless it is NULL */
    size_t wanted;          /* at least so many bytes, if it finds them */
    struct mtp_heap *heap;  /* NULL for all */
    struct mtp_range chunk; /* unless this is empty, only the chunk with these bounds is released */
    const struct mtp_watch *watch; /* may save the synchronize; with NULL no thread is waited for */
    bool ignores_old_refusals;     /* a chunk that the back end refuses once more is no failure */
};

/* Held from the back end, and in no block or slab. */
size_t mtp_unused_bytes(mtpool *pool);

/* After one synchronize for all of it. */
mtpool_status mtp_release(mtpool *pool, struct mtp_release release);

/* Direct chunks whose blocks have been freed, and empty ranges. */
static inline void mtp_release_freed_direct(mtpool *pool)
{
    mtp_release(pool, (struct mtp_release){.choice = MTP_UNUSED_DIRECT});
}

#endif
