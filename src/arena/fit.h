/* Choosing where in a space a request goes. Nothing here changes the space. */
#ifndef MTP_ARENA_FIT_H
#define MTP_ARENA_FIT_H

#include "arena/space.h"

/* What a request needs. Size and alignment are multiples of the heap's alignment. */
struct mtp_shape {
    size_t size;
    size_t alignment;
    struct mtp_claimant *claimant; /* whose claims will do too; may be NULL */
};

enum mtp_effort {
    MTP_AT_HOME,     /* the best fit in the thread's own arena */
    MTP_THOROUGH,    /* every arena on its node, and the likeliest runs of claims and holes */
    MTP_ON_ANY_NODE, /* the same on every node */
    MTP_EXHAUSTIVE,  /* many more runs, and many holes that are long enough, for an aligned one */
};

/* Whether a request of this shape may take an extent, which may be NULL. */
MTP_ALWAYS_INLINE bool mtp_extent_serves(const struct mtp_extent *extent,
                                         const struct mtp_shape *shape)
{
    return mtp_extent_is(extent, MTP_HOLE) ||
           (mtp_extent_is(extent, MTP_CLAIM) && extent->fact.claimant == shape->claimant);
}

/* The free memory just before a vacancy is worth more than its size says, since a request that fits
 * nowhere can start there and commit only the rest. So searches take it last. */
MTP_ALWAYS_INLINE bool mtp_extent_is_frontier(const struct mtp_extent *extent)
{
    const struct mtp_extent *upper = extent->neighbour[MTP_HIGH];
    if (mtp_extent_is(upper, MTP_HOLE))
        upper = upper->neighbour[MTP_HIGH];
    return mtp_extent_is(upper, MTP_VACANCY);
}

/* The smallest hole or claim that offers a size, with no regard to alignment or neighbours. */
MTP_ALWAYS_INLINE struct mtp_extent *mtp_smallest_fit(struct mtp_space *space, size_t size,
                                                      const struct mtp_claimant *claimant)
{
    struct mtp_extent *hole = mtp_index_from(&space->holes, size, 0);
    struct mtp_index *claims = mtp_space_claims_index(space, claimant);
    struct mtp_extent *claim = claims ? mtp_index_from(claims, size, 0) : NULL;
    return claim && (!hole || mtp_extent_precedes(claim, hole->key, mtp_extent_start(hole))) ? claim
                                                                                             : hole;
}

/* A site with memory behind all of it. */
bool mtp_fit_backed(struct mtp_space *space, const struct mtp_shape *shape, enum mtp_effort effort,
                    struct mtp_site *site);

/* A site in the vacancy that fits best, together with the extents around it. With a `grower`, only
 * that claimant's vacancies will do. */
bool mtp_fit_vacant(struct mtp_space *space, const struct mtp_shape *shape,
                    const struct mtp_claimant *grower, struct mtp_site *site);

/* The site, vacant or not, that starts at `address`. `next_block` is a guess at the first address
 * after it that is in use. With `address` itself there, only an extent that starts there will do.
 */
bool mtp_fit_at(struct mtp_space *space, const struct mtp_shape *shape, uintptr_t address,
                uintptr_t next_block, struct mtp_site *site);

/* The addresses that a shape may use from this extent on, to one side. */
struct mtp_extent *mtp_end_of_run(struct mtp_extent *extent, enum mtp_side side,
                                  const struct mtp_shape *shape);

#endif
