/* Counting pages that have gone back to the kernel from inside a slab. They stay committed, since
 * they need nothing done to them before they are used again, but they are not held. */
#ifndef MTP_CHUNK_PURGED_H
#define MTP_CHUNK_PURGED_H

#include "base/assert.h"
#include "base/size_class.h"
#include "chunk/store.h"

/* A bit for each page of a slab from `base` on. */
struct mtp_page_set {
    uintptr_t base;
    size_t page; /* two of the smallest, in a slab that has more than 64 of those */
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

/* The bits for a range of whole pages of the slab. */
static inline uint64_t mtp_page_set_bits(struct mtp_page_set set, struct mtp_range range)
{
    size_t count = mtp_range_size(range) / set.page;
    if (!count)
        return 0;
    MTP_ASSERT(range.start >= set.base && range.end <= set.base + 64 * set.page);
    return UINT64_MAX >> (64 - count) << (range.start - set.base) / set.page;
}

/* Takes the first run of pages out of a set. It is empty if there is none. */
struct mtp_range mtp_page_set_pop_run(struct mtp_page_set *set);

void mtp_store_count_purged(struct mtp_store *store, struct mtp_page_set set);
/* Counts them again, before they are used. False, having changed nothing, if there is no room. */
bool mtp_store_unpurge(struct mtp_store *store, struct mtp_page_set set);
/* Decommits the whole granules of a slab that has ended, which include its purged pages. */
void mtp_store_decommit_purged(struct mtp_store *store, struct mtp_chunk *chunk,
                               struct mtp_range slab, struct mtp_page_set set);

#endif
