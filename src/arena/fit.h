/* The placement policy: choosing the addresses that a request gets. These functions only read the
 * space, and return a site that the caller then removes with mtp_space_cut().
 *
 * The policy is best fit, with the lowest address among equals. It has two refinements. A request
 * may use its owner's pending extents as well as holes, and a sequence of adjacent extents that it
 * may use is called a *run*. And the wilderness is used only if nothing else fits. */
#ifndef MTP_ARENA_FIT_H
#define MTP_ARENA_FIT_H

#include "arena/space.h"

/* What a request needs. Size and alignment are multiples of the heap's alignment. */
struct mtp_shape {
    size_t size;
    size_t alignment;
    struct mtp_owner *owner; /* the request may also use this owner's pending extents; or NULL */
};

/* How far a search goes. Each level includes the ones before it. */
enum mtp_effort {
    MTP_LOCAL,       /* the best fit in the thread's own arena */
    MTP_THOROUGH,    /* the best fit in each arena on the thread's NUMA node */
    MTP_ON_ANY_NODE, /* the best fit in each arena on any node */
    MTP_EXHAUSTIVE,  /* also whole runs, and more holes that might be suitably aligned */
};

/* Whether a request of this shape may take an extent, which may be NULL. */
MTP_ALWAYS_INLINE bool mtp_extent_is_usable_for(const struct mtp_extent *extent,
                                                const struct mtp_shape *shape)
{
    return mtp_extent_is(extent, MTP_HOLE) ||
           (mtp_extent_is(extent, MTP_PENDING) && extent->data.owner == shape->owner);
}

/* The wilderness is the free memory just below a decommitted extent. A request that fits nowhere
 * can start there and commit only the remainder, so searches preserve it while they can. A pending
 * extent counts too if only a hole lies in between. */
MTP_ALWAYS_INLINE bool mtp_extent_is_wilderness(const struct mtp_extent *extent)
{
    const struct mtp_extent *upper = extent->neighbour[MTP_HIGH];
    if (mtp_extent_is(upper, MTP_HOLE))
        upper = upper->neighbour[MTP_HIGH];
    return mtp_extent_is(upper, MTP_DECOMMITTED_EXTENT);
}

/* Returns the hole, or pending extent of `owner`, with the smallest key of at least `size`, or
 * NULL. It ignores alignment and the wilderness, so the caller must check those. */
MTP_ALWAYS_INLINE struct mtp_extent *mtp_smallest_fit(struct mtp_space *space, size_t size,
                                                      const struct mtp_owner *owner)
{
    struct mtp_extent *hole = mtp_index_from(&space->holes, size, 0);
    struct mtp_index *pending_extents = mtp_space_pending_index(space, owner);
    struct mtp_extent *pending = pending_extents ? mtp_index_from(pending_extents, size, 0) : NULL;
    return pending && (!hole || mtp_extent_precedes(pending, hole->key, mtp_extent_start(hole)))
               ? pending
               : hole;
}

/* Finds the best site that is entirely committed. Returns false if there is none. */
bool mtp_fit_backed(struct mtp_space *space, const struct mtp_shape *shape, enum mtp_effort effort,
                    struct mtp_site *site);

/* Finds a site in the decommitted extent that fits best, starting in any usable extents just below
 * it. If `grower` is not NULL, only chunks that were added for that owner are considered. Returns
 * false if there is no site. */
bool mtp_fit_decommitted(struct mtp_space *space, const struct mtp_shape *shape,
                         const struct mtp_owner *grower, struct mtp_site *site);

/* Finds the site that starts at `address`, whether or not it is committed. Returns false if the
 * address is misaligned, or the request cannot use all of the site.
 *
 * Extents can be looked up only by their edges, so the caller passes `next_block`, a guess at the
 * first address in use after `address`. A wrong guess costs a scan of all slots. If `next_block`
 * equals `address`, only an extent that starts exactly there is considered. */
bool mtp_fit_at(struct mtp_space *space, const struct mtp_shape *shape, uintptr_t address,
                uintptr_t next_block, struct mtp_site *site);

/* Walks from `extent` towards `side` through the adjacent extents that the request may use, and
 * returns the last of them, or `extent` itself if there is none. */
struct mtp_extent *mtp_end_of_run(struct mtp_extent *extent, enum mtp_side side,
                                  const struct mtp_shape *shape);

#endif
