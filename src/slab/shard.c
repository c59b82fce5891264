/* Creating shards and their metadata records. */
#include "slab/shard.h"

struct mtp_shard *mtp_shard_open(struct mtp_slabs *slabs, unsigned group)
{
    struct mtp_shard *shard = mtp_meta_alloc(slabs->meta, sizeof *shard);
    if (!shard)
        return mtp_shard_at(slabs, 0);
    shard->group = (uint8_t)group;
    for (unsigned size_class = 0; size_class < MTP_SMALL_CLASSES; size_class++)
        store_relaxed(&shard->last_victims[size_class], shard->group);
    struct mtp_shard *earlier = NULL;
    /* The bit is set before the shard is published, so that no walk misses a shard that is in
     * use. */
    atomic_fetch_or(&slabs->open_shards, UINT64_C(1) << group);
    mtp_race_point();
    if (!compare_swap(&slabs->shards[group], &earlier, shard))
        mtp_meta_free(slabs->meta, shard, sizeof *shard);
    return earlier ? earlier : shard;
}

struct mtp_link *mtp_shard_take_record_slow(struct mtp_slabs *slabs, struct mtp_shard *own,
                                            unsigned kind, size_t size)
{
    struct mtp_link *record;
    MTP_FOR_EACH_SHARD_IN (other, slabs,
                           mtp_shard_is_over_record_allowance(own) ? MTP_EVERY_GROUP : 0)
        if ((record = mtp_stack_pop(&other->spares[kind])))
            return record;
    if ((record = mtp_meta_alloc(slabs->meta, size)))
        add_relaxed(&own->record_bytes, size);
    return record;
}
