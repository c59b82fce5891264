#include "profile/samples.h"

#include "pool/sampling.h"

enum {
    /* A bucket's first line holds 7 samples, so chains stay short up to 56 GiB by default. */
    BUCKET_BITS = 14
};

bool mtp_samples_prepare(mtpool *pool)
{
    if (load_relaxed(&pool->samples))
        return true;
    struct mtp_samples *samples = mtp_meta_alloc(&pool->meta, sizeof *samples);
    if (!samples ||
        !(samples->buckets = mtp_meta_alloc(&pool->meta, sizeof *samples->buckets << BUCKET_BITS)))
        return false;
    store_release(&pool->samples, samples); /* pairs with the loads below, and in pprof.c */
    return true;
}

static struct mtp_roster *bucket_of(struct mtp_samples *samples, const void *block)
{
    return &samples->buckets[(uintptr_t)block * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
}

void mtp_samples_add(mtpool *pool, const void *block, size_t size, const void *entry)
{
    struct mtp_samples *samples = load_acquire(&pool->samples);
    struct mtp_block found;
    if (!mtp_block_find(&pool->store.map, (uintptr_t)block, &found) || found.size_class)
        return;
    struct mtp_sample draft = {.address = (uintptr_t)block,
                               .size = size,
                               .interval = mtp_option(pool, MTP_SAMPLE),
                               .luck = (uint32_t)mtp_sampler_random()};
    draft.depth = (uint32_t)mtp_unwind(entry, draft.frames);
    struct mtp_sample *sample =
        mtp_catalog_add(&samples->catalog, &pool->meta, &draft, sizeof draft);
    if (sample && !mtp_slots_add(bucket_of(samples, block), &pool->meta, sample))
        mtp_catalog_remove(&samples->catalog, &sample->entry);
}

/* Other samples in the bucket may be reused as we look, but never for this block, which is ours. */
void mtp_samples_remove(mtpool *pool, const void *block)
{
    struct mtp_samples *samples = load_acquire(&pool->samples);
    if (!samples)
        return;
    struct mtp_roster *bucket = bucket_of(samples, block);
    struct mtp_slots_cursor cursor = mtp_slots_begin(bucket);
    for (struct mtp_sample *sample; (sample = mtp_slots_next(&cursor));) {
        if (load_relaxed(&sample->address) == (uintptr_t)block) {
            mtp_slots_remove(bucket, sample);
            mtp_catalog_remove(&samples->catalog, &sample->entry);
            return;
        }
    }
}
