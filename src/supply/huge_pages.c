#include "supply/huge_pages.h"

#include "base/tuning.h"
#include "supply/state.h"

static struct mtp_huge_pages *state_of(mtpool *pool)
{
    return &mtp_supply_of(pool)->huge_pages;
}

static bool holds_slabs(mtpool *pool, const struct mtp_heap *heap)
{
    return heap != mtp_pool_heap(pool);
}

size_t mtp_huge_pages_commit_unit(mtpool *pool, struct mtp_heap *heap)
{
    if (holds_slabs(pool, heap))
        return mtp_heap_taken_bytes(heap) >= MTP_HUGE_PAGE ? MTP_HUGE_PAGE : MTP_HUGE_PAGE / 16;
    return load_relaxed(&state_of(pool)->most_bytes) ? MTP_HUGE_PAGE : 1;
}

/* ---- Frames ---- */

static struct mtp_range frames_within(struct mtp_range range)
{
    return (struct mtp_range){align_up(range.start, MTP_HUGE_PAGE),
                              align_down(range.end, MTP_HUGE_PAGE)};
}

/* Rounds a range outwards to whole frames, but not beyond the chunk. */
static struct mtp_range frames_around(const struct mtp_chunk *chunk, struct mtp_range range)
{
    return (struct mtp_range){
        max_size(align_down(range.start, MTP_HUGE_PAGE), chunk->base),
        min_size(align_up(range.end, MTP_HUGE_PAGE), chunk->base + chunk->size)};
}

static void advise(struct mtp_chunk *chunk, struct mtp_range frames, bool huge)
{
    if (!mtp_range_size(frames))
        return;
    mtp_chunk_set_huge(chunk, frames, huge);
    mtp_os_advise_huge_pages(frames.start, mtp_range_size(frames), huge);
}

static bool may_be_huge(const struct mtp_chunk *chunk, struct mtp_range range)
{
    struct mtp_range run;
    return mtp_chunk_find_run(chunk, MTP_MAYBE_HUGE, range, &run);
}

void mtp_huge_pages_break_up(struct mtp_chunk *chunk, struct mtp_range pages)
{
    if (!may_be_huge(chunk, pages))
        return;
    if (pages.start % MTP_HUGE_PAGE)
        mtp_os_split_huge_page(pages.start);
    if (pages.end % MTP_HUGE_PAGE && align_down(pages.end, MTP_HUGE_PAGE) >= pages.start)
        mtp_os_split_huge_page(pages.end - mtp_os_page_size());
    advise(chunk, frames_around(chunk, pages), false);
}

/* ---- Samples ---- */

static bool is_dense(struct mtp_range block)
{
    size_t stride = mtp_range_size(block) / MTP_WORDS_PER_SAMPLE;
    unsigned written = 0;
    for (size_t i = 0; i < MTP_WORDS_PER_SAMPLE && written < MTP_WORDS_FOR_DENSE; i++)
        written += mtp_os_word_is_set(block.start +
                                      align_down(i * stride + stride / 2, MTP_SMALLEST_PAGE));
    return written == MTP_WORDS_FOR_DENSE;
}

/* Judges the block that this thread last chose as a sample, once enough has been committed since. A
 * thread judges only its own blocks, because another thread may still be filling its latest one. A
 * block that has been freed meanwhile is ignored. */
static void take_sample(mtpool *pool, struct mtp_range new_block, size_t fresh_bytes)
{
    static MTP_THREAD_LOCAL struct mtp_range sampled;
    static MTP_THREAD_LOCAL size_t bytes_since;
    struct mtp_block block;
    if (bytes_since >= MTP_BYTES_PER_SAMPLE) {
        size_t most = max_size(mtp_range_size(sampled), MTP_HUGE_BYTES_PER_BLOCK);
        if (mtp_block_find(&pool->store.map, sampled.start, &block))
            store_relaxed(&state_of(pool)->most_bytes, is_dense(sampled) ? most : 0);
        bytes_since = 0;
    }
    if (!bytes_since)
        sampled = new_block;
    bytes_since += fresh_bytes;
}

/* Returns the frames that `fresh` touches and that are now fully committed. So a frame that lost
 * its huge page to a partial release gets it again once the frame is whole. */
static struct mtp_range whole_frames(const struct mtp_chunk *chunk, struct mtp_range fresh)
{
    struct mtp_range around = frames_around(chunk, fresh);
    struct mtp_range decommitted;
    if (!mtp_chunk_find_run(chunk, MTP_DECOMMITTED, (struct mtp_range){around.start, fresh.start},
                            &decommitted))
        fresh.start = around.start;
    if (!mtp_chunk_find_run(chunk, MTP_DECOMMITTED, (struct mtp_range){fresh.end, around.end},
                            &decommitted))
        fresh.end = around.end;
    return frames_within(fresh);
}

void mtp_huge_pages_after_commit(mtpool *pool, struct mtp_heap *heap,
                                 const struct mtp_commit *commit, struct mtp_range fresh)
{
    struct mtp_huge_pages *state = state_of(pool);
    struct mtp_chunk *chunk = commit->span->chunk;
    /* Valgrind would report the sampling of words that the program has not written. */
    if (!mtp_domain_has_slabs_apart(&pool->domain) || !mtp_chunk_is_virtual(chunk) ||
        !mtp_range_size(fresh) || pool->store.red_zone)
        return;
    struct mtp_range frames = {0, 0};
    if (holds_slabs(pool, heap)) {
        if (mtp_heap_taken_bytes(heap) > MTP_HUGE_PAGE)
            frames = whole_frames(chunk, fresh);
    } else {
        take_sample(pool, commit->block, mtp_range_size(fresh));
        frames = frames_within(fresh);
        frames.end = min_size(
            frames.end, frames.start + align_up(load_relaxed(&state->most_bytes), MTP_HUGE_PAGE));
    }
    advise(chunk, frames, true);
}
