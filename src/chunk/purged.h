/* Counting pages that have gone back to the kernel from inside a slab. They stay committed, since
 * they need nothing done to them before they are used again, but they are not held. */
#ifndef MTP_CHUNK_PURGED_H
#define MTP_CHUNK_PURGED_H

#include "base/size_class.h"
#include "chunk/store.h"

/* A bit for each of the smallest pages from `base` on. */
struct mtp_page_set {
    uintptr_t base;
    uint64_t pages;
};

static inline size_t mtp_page_set_bytes(struct mtp_page_set set)
{
    return (size_t)__builtin_popcountll(set.pages) * MTP_SMALLEST_PAGE;
}

/* The bits for the pages of a range, which is not empty and lies among those 64. */
static inline uint64_t mtp_pages_of(uintptr_t base, struct mtp_range range)
{
    return UINT64_MAX >> (64 - mtp_range_size(range) / MTP_SMALLEST_PAGE)
                             << (range.start - base) / MTP_SMALLEST_PAGE;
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
