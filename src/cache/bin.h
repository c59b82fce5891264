/* The bins of a cache that the caller has entered, or has closed and guards. */
#ifndef MTP_CACHE_BIN_H
#define MTP_CACHE_BIN_H

#include "cache/cache.h"

/* Gives every bin no room, forgetting what it held. */
void mtp_bins_reset(struct mtp_cache *cache);
/* The same from a class on, giving the blocks to the lane first. Returns their bytes. */
size_t mtp_bins_empty(struct mtp_cache *cache, unsigned first_class);

/* Anyone may ask these; they are exact while the owner makes no call. */
bool mtp_bins_have_room(const struct mtp_cache *cache, unsigned first_class);
size_t mtp_bins_bytes(struct mtp_cache *cache, const struct mtp_slabs *slabs);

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

/* The capacity that a bin would take next; its present one if it is as large as bins get. */
size_t mtp_bin_next_capacity(unsigned size_class, size_t capacity);
/* False for lack of metadata. */
bool mtp_bin_enlarge(struct mtp_cache *cache, unsigned size_class, size_t capacity);

#endif
