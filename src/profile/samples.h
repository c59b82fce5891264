/* A pool's sampled blocks that are still live, by address. Nothing here takes a lock: only a
 * block's owner adds or removes its sample, and profiles copy samples out of a catalog.
 *
 * A sampled block has no size class. So no cache takes it, and a free that hits a cache need not
 * ask whether its block is a sample. */
#ifndef MTP_PROFILE_SAMPLES_H
#define MTP_PROFILE_SAMPLES_H

#include "pool/pool.h"
#include "profile/unwind.h"

struct mtp_sample {
    struct mtp_catalog_entry entry;
    _Atomic uintptr_t address;
    size_t size;       /* as asked for */
    uint64_t interval; /* `sample` at the time */
    uint32_t luck;     /* random, for rounding its weight the same way in every profile */
    uint32_t depth;
    uintptr_t frames[MTP_MOST_FRAMES];
};

struct mtp_samples {
    struct mtp_catalog catalog;
    struct mtp_roster *buckets; /* each a set of slots */
    _Atomic bool has_run_out;   /* so the profile of that moment has been written */
};

/* Under the lock for configuring. False for lack of metadata. */
bool mtp_samples_prepare(mtpool *pool);

/* By the block's owner. A block with a class is left out, as is any for lack of metadata. `entry`
 * is for mtp_unwind(). */
void mtp_samples_add(mtpool *pool, const void *block, size_t size, const void *entry);
/* Before the block is freed. Any block will do. */
void mtp_samples_remove(mtpool *pool, const void *block);

#endif
