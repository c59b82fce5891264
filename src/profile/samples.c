#include "profile/samples.h"

#include "base/assert.h"
#include "pool/sampling.h"

enum {
    /* A bucket's first cache line holds 7 samples. At the default interval, that keeps chains short
     * for heaps of up to 56 GiB. */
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
    store_release(&pool->samples, samples); /* pairs with the loads below */
    return true;
}

static struct mtp_append_list *bucket_of(struct mtp_samples *samples, const void *block)
{
    return &samples->buckets[(uintptr_t)block * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS)];
}

/* Computes 1 - exp(-x) without libm, which would have to be loaded into every program. It halves x
 * until a short series is accurate, and then doubles back: a block of twice the size is missed only
 * if both of its halves are missed. */
double mtp_chance_of_sampling(size_t size, uint64_t interval)
{
    double x = (double)size / (double)interval;
    unsigned halvings = 0;
    for (; x > 1e-4; halvings++)
        x /= 2;
    double chance = x * (1 - x / 2);
    while (halvings--)
        chance *= 2 - chance;
    return chance;
}

/* ---- The peak ----
 *
 * The size and the time of the peak are updated separately, without a lock. A sample that is added
 * or removed while another thread sets a new peak may therefore be counted on either side of that
 * peak. */

/* Returns the bytes that a sample stands for, which is size / (1 - exp(-size / interval)), to
 * within 6%. That is accurate enough to find the peak, and avoids floating point inside malloc. */
static size_t weight_of(const struct mtp_sample *sample)
{
    size_t size = sample->size;
    if (size >= 3 * sample->interval)
        return size;
    return sample->interval + size / 2 +
           (size_t)((unsigned __int128)size * size / (12 * sample->interval));
}

/* Advances the logical clock, and returns the new time, which is never 0. */
static size_t tick(struct mtp_samples *samples)
{
    return atomic_fetch_add(&samples->clock, 1) + 1;
}

static bool was_live_at(const struct mtp_sample *sample, size_t time)
{
    size_t freed_at = load_relaxed(&sample->freed_at);
    return sample->allocated_at <= time && (!freed_at || freed_at > time);
}

/* Keeps a freed sample if its block was live at the peak, and otherwise deletes it. The catalog
 * does not use an entry's spare link until the entry is removed, so the link can be borrowed
 * here. */
static void keep_if_in_peak(struct mtp_samples *samples, struct mtp_sample *sample)
{
    if (was_live_at(sample, atomic_load(&samples->peak_at)))
        mtp_mpsc_stack_push(&samples->freed, &sample->entry.spare_link);
    else
        mtp_catalog_remove(&samples->catalog, &sample->entry);
}

/* Sets a new time for the peak, and deletes the freed samples that only the old peak needed. */
static void move_peak_to(struct mtp_samples *samples, size_t time)
{
    atomic_raise(&samples->peak_at, time);
    struct mtp_link *freed = mtp_mpsc_stack_take_all(&samples->freed);
    for (struct mtp_link *link; (link = mtp_list_pop(&freed));)
        keep_if_in_peak(samples, container_of(link, struct mtp_sample, entry.spare_link));
}

static void count_allocation(struct mtp_samples *samples, const struct mtp_sample *sample)
{
    size_t weight = weight_of(sample);
    size_t live = atomic_fetch_add(&samples->live_bytes, weight) + weight;
    if (live <= load_relaxed(&samples->peak_bytes))
        return;
    atomic_raise(&samples->peak_bytes, live);
    move_peak_to(samples, tick(samples));
}

static void count_free(struct mtp_samples *samples, struct mtp_sample *sample)
{
    MTP_ASSERT(!load_relaxed(&sample->freed_at));
    atomic_fetch_sub(&samples->live_bytes, weight_of(sample));
    store_relaxed(&sample->freed_at, tick(samples));
    keep_if_in_peak(samples, sample);
}

void mtp_samples_reset_peak(mtpool *pool)
{
    struct mtp_samples *samples = load_acquire(&pool->samples);
    if (!samples)
        return;
    store_relaxed(&samples->peak_bytes, atomic_load(&samples->live_bytes));
    move_peak_to(samples, tick(samples));
}

void mtp_samples_reset(mtpool *pool)
{
    struct mtp_samples *samples = load_acquire(&pool->samples);
    if (samples)
        atomic_raise(&samples->reset_at, tick(samples));
    mtp_samples_reset_peak(pool);
}

/* ---- Blocks ---- */

void mtp_samples_add(mtpool *pool, const void *block, size_t size, const void *entry)
{
    struct mtp_samples *samples = load_acquire(&pool->samples);
    struct mtp_block found;
    if (!mtp_block_find(&pool->store.map, (uintptr_t)block, &found) || found.size_class)
        return;
    struct mtp_sample draft = {.address = (uintptr_t)block,
                               .size = size,
                               .interval = mtp_option(pool, MTP_SAMPLE),
                               .allocated_at = tick(samples),
                               .dither = (uint32_t)mtp_sampler_random()};
    draft.depth = (uint32_t)mtp_unwind(entry, draft.frames);
    struct mtp_sample *sample =
        mtp_catalog_add(&samples->catalog, &pool->meta, &draft, sizeof draft);
    if (!sample)
        return;
    if (mtp_slots_add(bucket_of(samples, block), &pool->meta, sample))
        count_allocation(samples, sample);
    else
        mtp_catalog_remove(&samples->catalog, &sample->entry);
}

/* Other samples in the bucket may be recycled during the search. None of them can be recycled for
 * this block, because the caller still owns it. */
void mtp_samples_remove(mtpool *pool, const void *block)
{
    struct mtp_samples *samples = load_acquire(&pool->samples);
    if (!samples)
        return;
    struct mtp_append_list *bucket = bucket_of(samples, block);
    struct mtp_slots_cursor cursor = mtp_slots_begin(bucket);
    for (struct mtp_sample *sample; (sample = mtp_slots_next(&cursor));) {
        if (load_relaxed(&sample->address) == (uintptr_t)block) {
            mtp_slots_remove(bucket, sample);
            count_free(samples, sample);
            return;
        }
    }
}

/* ---- Walking ---- */

/* The time of the peak is read again for each sample. A new peak during the walk deletes samples of
 * the old peak, and the samples of the new peak then stand in for them. */
static bool is_wanted(const struct mtp_sample_walk *walk, const struct mtp_sample *sample)
{
    return sample->allocated_at > atomic_load(&walk->samples->reset_at) &&
           was_live_at(sample, walk->is_of_peak ? atomic_load(&walk->samples->peak_at) : SIZE_MAX);
}

bool mtp_samples_next(struct mtp_sample_walk *walk, struct mtp_sample *sample)
{
    for (;;) {
        while (walk->samples &&
               mtp_catalog_next(&walk->samples->catalog, &walk->position, sample, sizeof *sample))
            if (is_wanted(walk, sample))
                return true;
        mtpool *pool = mtp_registry_next_of(&walk->pool_cursor, walk->pools);
        if (!pool)
            return false;
        walk->samples = load_acquire(&pool->samples);
    }
}
