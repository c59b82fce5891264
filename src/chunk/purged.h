/* Accounting for purged pages, which have been returned to the kernel from inside a live slab. They
 * still count as committed, since they can be used again without any call, but they do not count as
 * reserved. */
#ifndef MTP_CHUNK_PURGED_H
#define MTP_CHUNK_PURGED_H

#include "base/assert.h"
#include "base/size_class.h"
#include "chunk/store.h"

/* A set of a slab's pages, in which bit n stands for the nth page from `base`. */
struct mtp_page_set {
    uintptr_t base;
    size_t page; /* bytes for each bit: 4 KiB, or 8 KiB in a slab of over 256 KiB */
    uint64_t pages;
};

static inline struct mtp_page_set mtp_page_set_of(struct mtp_range slab, uint64_t pages)
{
    size_t page = (size_t)MTP_SMALLEST_PAGE
                  << (mtp_range_size(slab) > (size_t)64 * MTP_SMALLEST_PAGE);
    MTP_ASSERT(!pages || mtp_range_size(slab) <= 64 * page);
    return (struct mtp_page_set){slab.start, page, pages};
}

static inline size_t mtp_page_set_bytes(struct mtp_page_set set)
{
    return (size_t)__builtin_popcountll(set.pages) * set.page;
}

/* Returns the bits that stand for `range`, which must be whole pages of the slab. */
static inline uint64_t mtp_page_set_bits(struct mtp_page_set set, struct mtp_range range)
{
    size_t count = mtp_range_size(range) / set.page;
    if (!count)
        return 0;
    MTP_ASSERT(range.start >= set.base && range.end <= set.base + 64 * set.page);
    return UINT64_MAX >> (64 - count) << (range.start - set.base) / set.page;
}

/* Removes the first run of adjacent pages from the set and returns it. The result is empty if the
 * set is. */
struct mtp_range mtp_page_set_pop_run(struct mtp_page_set *set);

/* Returns whole pages to the kernel. The result is false if the kernel refuses. */
typedef bool mtp_discarder(struct mtp_chunk *chunk, struct mtp_range range);

/* Purges `range`, which must start and end at page boundaries within a slab. `pages` is the slab's
 * set of purged pages. Each page that is not yet in the set is announced, discarded, added to the
 * set and refunded, unless the kernel refuses it. Returns the bytes refunded. The caller must hold
 * every block in the range, so that no other thread can use or purge those pages. */
size_t mtp_store_purge(struct mtp_store *store, struct mtp_chunk *chunk, struct mtp_range slab,
                       _Atomic uint64_t *pages, struct mtp_range range, mtp_discarder *discard);
/* Counts a slab's purged pages as reserved again, before they are reused, and clears their bits in
 * `pages`. Returns false, with nothing changed, if they do not fit under the ceiling. Other threads
 * may purge and unpurge the same slab meanwhile. */
bool mtp_store_unpurge(struct mtp_store *store, struct mtp_range slab, _Atomic uint64_t *pages);
/* Decommits the whole granules of a slab that is being freed. They include all of its purged pages,
 * which are in `set`. */
void mtp_store_decommit_purged(struct mtp_store *store, struct mtp_chunk *chunk,
                               struct mtp_range slab, struct mtp_page_set set);

#endif
