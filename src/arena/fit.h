/* Choosing where in a space a request goes. Nothing here changes the space. */
#ifndef MTP_ARENA_FIT_H
#define MTP_ARENA_FIT_H

#include "arena/space.h"

/* What a request needs. Size and alignment are multiples of the heap's alignment. */
struct mtp_shape {
    size_t size;
    size_t alignment;
    struct mtp_owner *owner; /* whose pending extents will do too; may be NULL */
};

enum mtp_effort {
    MTP_LOCAL,       /* the best fit in the thread's own arena */
    MTP_THOROUGH,    /* every arena on its node */
    MTP_ON_ANY_NODE, /* the same on every node */
    MTP_EXHAUSTIVE,  /* also runs of pending extents and holes, and many holes for an aligned one */
};

/* Whether a request of this shape may take an extent, which may be NULL. */
MTP_ALWAYS_INLINE bool mtp_extent_is_usable_for(const struct mtp_extent *extent,
                                                const struct mtp_shape *shape)
{
    return mtp_extent_is(extent, MTP_HOLE) ||
           (mtp_extent_is(extent, MTP_PENDING) && extent->data.owner == shape->owner);
}

/* The free memory just before a decommitted extent is worth more than its size says, since a
 * request that fits nowhere can start there and commit only the rest. So searches take it last. */
MTP_ALWAYS_INLINE bool mtp_extent_is_wilderness(const struct mtp_extent *extent)
{
    const struct mtp_extent *upper = extent->neighbour[MTP_HIGH];
    if (mtp_extent_is(upper, MTP_HOLE))
        upper = upper->neighbour[MTP_HIGH];
    return mtp_extent_is(upper, MTP_DECOMMITTED_EXTENT);
}

/* The smallest hole or pending extent that offers a size, with no regard to alignment or
 * neighbours. */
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

/* A site with memory behind all of it. */
bool mtp_fit_backed(struct mtp_space *space, const struct mtp_shape *shape, enum mtp_effort effort,
                    struct mtp_site *site);

/* A site in the decommitted extent that fits best, together with the extents around it. With a
 * `grower`, only that owner's decommitted extents will do. */
bool mtp_fit_decommitted(struct mtp_space *space, const struct mtp_shape *shape,
                         const struct mtp_owner *grower, struct mtp_site *site);

/* The site, decommitted or not, that starts at `address`. `next_block` is a guess at the first
 * address after it that is in use. With `address` itself there, only an extent that starts there
 * will do.
 */
bool mtp_fit_at(struct mtp_space *space, const struct mtp_shape *shape, uintptr_t address,
                uintptr_t next_block, struct mtp_site *site);

/* The addresses that a shape may use from this extent on, to one side. */
struct mtp_extent *mtp_end_of_run(struct mtp_extent *extent, enum mtp_side side,
                                  const struct mtp_shape *shape);

#endif
