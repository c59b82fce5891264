/* The bins of a cache that the caller has entered, or has closed and guards. */
#ifndef MTP_CACHE_BIN_H
#define MTP_CACHE_BIN_H

#include "cache/cache.h"

#define MTP_EVERY_CLASS (~(mtp_class_set)0)
#define MTP_LARGE_CLASSES (MTP_EVERY_CLASS << (MTP_LAST_SMALL_CLASS + 1))

/* Gives every bin no room, forgetting what it held. */
void mtp_bins_reset(struct mtp_cache *cache);
/* The same for some classes, giving the blocks to the queue first. Returns their bytes. */
size_t mtp_bins_empty(struct mtp_cache *cache, mtp_class_set classes);

/* Anyone may ask these; they are exact while the owner makes no call. */
size_t mtp_bins_bytes(struct mtp_cache *cache, const struct mtp_slabs *slabs);

static inline mtp_class_set mtp_bins_with_room(const struct mtp_cache *cache)
{
    return (mtp_class_set)load_relaxed(&cache->with_room[1]) << 64 |
           load_relaxed(&cache->with_room[0]);
}

/* For each tick of decay. Gives the bins that seem to be out of use. */
mtp_class_set mtp_bins_age(struct mtp_cache *cache, const struct mtp_slabs *slabs);

static inline size_t mtp_bin_words(const struct mtp_cache *cache, unsigned size_class)
{
    return mtp_entry_words(load_relaxed(&cache->caches)->slabs, size_class);
}

static inline size_t mtp_bin_count(const struct mtp_cache *cache, unsigned size_class, size_t words)
{
    return (size_t)(load_relaxed(&cache->tops[size_class]) -
                    load_relaxed(&cache->bottoms[size_class])) >>
           (words - 1);
}

static inline size_t mtp_bin_capacity(const struct mtp_cache *cache, unsigned size_class,
                                      size_t words)
{
    return (size_t)(cache->limits[size_class] - load_relaxed(&cache->bottoms[size_class])) >>
           (words - 1);
}

/* False for lack of metadata. */
bool mtp_bin_enlarge(struct mtp_cache *cache, unsigned size_class, size_t capacity);

#endif
