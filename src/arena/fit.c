/* The searches behind the placement policy that fit.h describes. */
#include "arena/fit.h"

#include "base/tuning.h"

/* Puts the block at the lowest aligned address in `room`, which starts in the extent `first` and is
 * covered by adjacent extents. Returns false, leaving `site` unchanged, if it does not fit. */
static bool fit_in_range(struct mtp_extent *first, struct mtp_range room,
                         const struct mtp_shape *shape, struct mtp_site *site)
{
    MTP_ASSERT(mtp_extent_start(first) <= room.start);
    uintptr_t start = align_up(room.start, shape->alignment);
    if (start + shape->size > room.end)
        return false;
    while (mtp_extent_end(first) <= start)
        first = first->neighbour[MTP_HIGH];
    *site = (struct mtp_site){first, {start, start + shape->size}};
    return true;
}

struct mtp_extent *mtp_end_of_run(struct mtp_extent *extent, enum mtp_side side,
                                  const struct mtp_shape *shape)
{
    while (mtp_extent_is_usable_for(extent->neighbour[side], shape))
        extent = extent->neighbour[side];
    return extent;
}

/* ---- The best fit ---- */

static bool fits_when_aligned(const struct mtp_extent *extent, const struct mtp_shape *shape)
{
    uintptr_t start = mtp_extent_start(extent);
    return align_up(start, shape->alignment) + shape->size <= start + extent->key;
}

/* Returns the first extent in the index that fits the request, or NULL. It skips a wilderness
 * extent if the next extent that fits is not one.
 *
 * An extent that is large enough may still be too small once the block is aligned. After a few such
 * misfits, the search jumps ahead to a size that fits at any alignment. */
static struct mtp_extent *best_in(const struct mtp_space *space, const struct mtp_index *index,
                                  const struct mtp_shape *shape)
{
    unsigned misfits = 0;
    struct mtp_extent *wilderness = NULL;
    for (struct mtp_extent *extent = mtp_index_smallest(index, shape->size); extent;) {
        if (fits_when_aligned(extent, shape)) {
            if (!mtp_extent_is_wilderness(extent))
                return extent;
            if (wilderness)
                break;
            wilderness = extent;
        } else if (misfits++ >= MTP_MISFITS_TO_TRY) {
            size_t surely_fits = shape->size + shape->alignment - space->settings.alignment;
            wilderness = NULL;
            extent = mtp_index_smallest(index, surely_fits);
            continue;
        }
        extent = mtp_index_next(extent);
    }
    return wilderness;
}

/* Prefers an extent that is not wilderness, then the smaller, then the lower. Either may be
 * NULL. */
static struct mtp_extent *better_of(struct mtp_extent *a, struct mtp_extent *b)
{
    if (!a || !b)
        return a ? a : b;
    if (mtp_extent_is_wilderness(a) != mtp_extent_is_wilderness(b))
        return mtp_extent_is_wilderness(a) ? b : a;
    return mtp_extent_precedes(b, a->key, mtp_extent_start(a)) ? b : a;
}

/* Picks the best of the holes and the owner's pending extents. The block goes at the start of that
 * extent's run, so that it does not split the run in two. */
static bool fit_best(struct mtp_space *space, const struct mtp_shape *shape, struct mtp_site *site)
{
    struct mtp_extent *best =
        better_of(best_in(space, mtp_space_pending_index(space, shape->owner), shape),
                  best_in(space, &space->holes, shape));
    if (!best)
        return false;
    struct mtp_extent *first = mtp_end_of_run(best, MTP_LOW, shape);
    return fit_in_range(
        first, (struct mtp_range){mtp_extent_start(first), mtp_extent_start(best) + best->key},
        shape, site);
}

/* ---- Exhaustive searches, for a pool that has run out of memory ---- */

/* A key covers at most one pending extent and one hole, so fit_best() misses a block that needs a
 * longer run. This finds the smallest run that fits. The number of tries is bounded, so it starts
 * with the largest pending extents, whose runs are the likeliest to fit. */
static bool fit_run(const struct mtp_index *pending_extents, const struct mtp_shape *shape,
                    struct mtp_site *site)
{
    size_t best_size = SIZE_MAX;
    size_t tries = MTP_TRIES_BEFORE_FAILING;
    for (struct mtp_extent *pending = mtp_index_largest(pending_extents); pending && tries--;
         pending = mtp_index_previous(pending)) {
        struct mtp_extent *lower = pending->neighbour[MTP_LOW];
        struct mtp_extent *first = mtp_extent_is(lower, MTP_HOLE) ? lower : pending;
        /* Try each run only once, from its lowest pending extent. */
        if (mtp_extent_is_usable_for(first->neighbour[MTP_LOW], shape))
            continue;
        first = mtp_end_of_run(first, MTP_LOW, shape);
        struct mtp_range run = {mtp_extent_start(first),
                                mtp_extent_end(mtp_end_of_run(pending, MTP_HIGH, shape))};
        if (mtp_range_size(run) < best_size && fit_in_range(first, run, shape, site))
            best_size = mtp_range_size(run);
    }
    return best_size != SIZE_MAX;
}

/* Looks for a suitably aligned hole among those that best_in() jumped over. The index is not
 * ordered by alignment, and a failing request must not walk the whole heap, so this tries a bounded
 * number at each end. The smallest holes may have been left by just such a block, and the largest
 * are the likeliest to contain an aligned one. */
static bool fit_aligned_hole(const struct mtp_index *holes, const struct mtp_shape *shape,
                             struct mtp_site *site)
{
    struct mtp_extent *hole = mtp_index_smallest(holes, shape->size);
    for (unsigned tries = MTP_TRIES_BEFORE_FAILING; hole && tries--; hole = mtp_index_next(hole))
        if (fit_in_range(hole, mtp_extent_data_range(&hole->data), shape, site))
            return true;
    hole = hole ? mtp_index_largest(holes) : NULL;
    for (unsigned tries = MTP_TRIES_BEFORE_FAILING; hole && hole->key >= shape->size && tries--;
         hole = mtp_index_previous(hole))
        if (fit_in_range(hole, mtp_extent_data_range(&hole->data), shape, site))
            return true;
    return false;
}

bool mtp_fit_backed(struct mtp_space *space, const struct mtp_shape *shape, enum mtp_effort effort,
                    struct mtp_site *site)
{
    if (fit_best(space, shape, site))
        return true;
    return effort == MTP_EXHAUSTIVE &&
           (fit_run(mtp_space_pending_index(space, shape->owner), shape, site) ||
            fit_aligned_hole(&space->holes, shape, site));
}

/* ---- Sites that may be decommitted ---- */

static bool is_usable_or_decommitted(const struct mtp_extent *extent, const struct mtp_shape *shape)
{
    return mtp_extent_is_usable_for(extent, shape) || mtp_extent_is(extent, MTP_DECOMMITTED_EXTENT);
}

/* Fits the block at `address`, which is aligned, using `first` and as many of the following usable
 * or decommitted extents as it needs. */
static bool fit_from(struct mtp_extent *first, uintptr_t address, const struct mtp_shape *shape,
                     struct mtp_site *site)
{
    const struct mtp_extent *last = first;
    while (mtp_extent_end(last) < address + shape->size &&
           is_usable_or_decommitted(last->neighbour[MTP_HIGH], shape))
        last = last->neighbour[MTP_HIGH];
    return fit_in_range(first, (struct mtp_range){address, mtp_extent_end(last)}, shape, site);
}

/* Fits the block at the start of the run that ends at `decommitted`, which may be NULL. Starting
 * there leaves the fewest bytes to commit. */
static bool fit_around(struct mtp_extent *decommitted, const struct mtp_shape *shape,
                       struct mtp_site *site)
{
    if (!decommitted)
        return false;
    struct mtp_extent *first = mtp_end_of_run(decommitted, MTP_LOW, shape);
    return fit_from(first, align_up(mtp_extent_start(first), shape->alignment), shape, site);
}

/* Returns the first extent in the index, from `decommitted` on, whose chunk was added for `grower`.
 * A NULL `grower` matches any. Each stream's chunk ends in a decommitted extent, so this may skip
 * about as many extents as there are streams. */
static struct mtp_extent *next_grown_by(const struct mtp_owner *grower,
                                        struct mtp_extent *decommitted)
{
    while (decommitted && grower && decommitted->data.owner != grower)
        decommitted = mtp_index_next(decommitted);
    return decommitted;
}

bool mtp_fit_decommitted(struct mtp_space *space, const struct mtp_shape *shape,
                         const struct mtp_owner *grower, struct mtp_site *site)
{
    /* When a freed block is decommitted, the partial granule at each end stays committed. So a
     * decommitted extent that is up to two granules too short may still fit another block of that
     * size, and the search starts with those. */
    const struct mtp_index *index = &space->decommitted_extents;
    size_t granule = space->settings.granule;
    struct mtp_extent *decommitted =
        mtp_index_smallest(index, subtract_or_zero(shape->size, 2 * granule));
    for (unsigned misfits = 0;
         (decommitted = next_grown_by(grower, decommitted)) && misfits < MTP_MISFITS_TO_TRY;
         misfits++) {
        if (fit_around(decommitted, shape, site))
            return true;
        decommitted = mtp_index_next(decommitted);
    }
    /* Fall back on an extent that fits at any alignment, and then on the largest one. */
    size_t surely_fits = shape->size + subtract_or_zero(shape->alignment, granule);
    return fit_around(next_grown_by(grower, mtp_index_smallest(index, surely_fits)), shape, site) ||
           fit_around(next_grown_by(grower, mtp_index_largest(index)), shape, site);
}

/* ---- Sites at a given address ---- */

static bool contains(const struct mtp_extent *extent, uintptr_t address)
{
    return extent->data.status.kind != MTP_NO_EXTENT &&
           address - mtp_extent_start(extent) < mtp_extent_data_size(&extent->data);
}

/* Returns the extent that contains `address`, or NULL. There is no tree by address, because every
 * split and merge would have to update it. So this tries the extent that starts there, then the
 * extents just below `next_block`, and finally every slot. */
static struct mtp_extent *extent_containing(const struct mtp_space *space, uintptr_t address,
                                            uintptr_t next_block)
{
    struct mtp_extent *extent = mtp_space_find(space, MTP_LOW, address);
    if (extent || next_block == address)
        return extent;
    for (extent = mtp_space_find(space, MTP_HIGH, next_block); extent;
         extent = extent->neighbour[MTP_LOW])
        if (contains(extent, address))
            return extent;
    for (size_t slot = 0; slot < space->slots_used; slot++)
        if (contains(&space->slots[slot], address))
            return &space->slots[slot];
    return NULL;
}

bool mtp_fit_at(struct mtp_space *space, const struct mtp_shape *shape, uintptr_t address,
                uintptr_t next_block, struct mtp_site *site)
{
    struct mtp_extent *extent = extent_containing(space, address, next_block);
    return is_usable_or_decommitted(extent, shape) && address % shape->alignment == 0 &&
           fit_from(extent, address, shape, site);
}
