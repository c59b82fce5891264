#include "slab/shard.h"

struct mtp_shard *mtp_shard_open(struct mtp_slabs *slabs, unsigned group)
{
    struct mtp_shard *shard = mtp_meta_alloc(slabs->meta, sizeof *shard);
    if (!shard)
        return mtp_shard_at(slabs, 0);
    shard->group = (uint8_t)group;
    for (unsigned size_class = 0; size_class < MTP_SMALL_CLASSES; size_class++)
        store_relaxed(&shard->lenders[size_class], shard->group);
    struct mtp_shard *earlier = NULL;
    atomic_fetch_or(&slabs->open_shards, UINT64_C(1) << group); /* before anyone can use it */
    mtp_race_point();
    if (!compare_swap(&slabs->shards[group], &earlier, shard))
        mtp_meta_free(slabs->meta, shard, sizeof *shard);
    return earlier ? earlier : shard;
}
