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
    return load_relaxed(&state_of(pool)->credit) ? MTP_HUGE_PAGE : 1;
}

/* ---- Frames ---- */

static struct mtp_range frames_within(struct mtp_range range)
{
    return (struct mtp_range){align_up(range.start, MTP_HUGE_PAGE),
                              align_down(range.end, MTP_HUGE_PAGE)};
}

/* As far as they lie in the chunk. */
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

/* ---- Trials ---- */

void mtp_huge_pages_discount(mtpool *pool, size_t bytes)
{
    /* Past this the trial has failed anyway, and threads need not go on writing to one line. */
    struct mtp_huge_pages *state = state_of(pool);
    size_t trial = load_relaxed(&state->trial_bytes);
    if (trial && load_relaxed(&state->other_bytes) <= 2 * max_size(trial, MTP_LONGEST_TRIAL))
        add_relaxed(&state->other_bytes, bytes);
}

static void pass(struct mtp_huge_pages *state)
{
    size_t credit = min_size(state->dense_bytes / MTP_CREDIT_DIVISOR, MTP_LARGEST_CREDIT);
    store_relaxed(&state->credit, max_size(credit, MTP_LEAST_CREDIT));
    state->filled++;
}

/* Too many faults prove as little as too few, since some are for other memory. */
static void judge(struct mtp_huge_pages *state)
{
    size_t trial = load_relaxed(&state->trial_bytes);
    if (trial < MTP_SHORTEST_TRIAL)
        return;
    size_t touched =
        subtract_or_zero((mtp_os_page_faults() - state->faults_before_trial) * mtp_os_page_size(),
                         load_relaxed(&state->other_bytes));
    bool is_enough = touched >= trial - trial / 4;
    if (is_enough && touched <= trial + trial / 2)
        pass(state);
    else if (is_enough || trial >= MTP_LONGEST_TRIAL)
        state->dense_bytes = state->filled = 0;
    else
        return; /* the program may not have got to them yet */
    store_relaxed(&state->trial_bytes, 0);
}

/* Gives the frames that get huge pages. The rest of `fresh` goes on trial. */
static struct mtp_range grant(struct mtp_huge_pages *state, size_t size, struct mtp_range fresh)
{
    size_t credit = load_relaxed(&state->credit);
    if (credit < mtp_range_size(fresh))
        judge(state);
    credit = load_relaxed(&state->credit);
    if (size != state->last_size)
        state->filled = 0;
    state->last_size = size;
    state->dense_bytes += mtp_range_size(fresh);

    /* Blocks larger than any credit are trusted after their like, but for the end of each. */
    size_t most = credit && state->filled >= MTP_FILLED_BLOCKS_TO_TRUST
                      ? max_size(credit, subtract_or_zero(size, 2 * MTP_HUGE_PAGE))
                      : credit;
    struct mtp_range frames = frames_within(fresh);
    frames.end = min_size(frames.end, frames.start + align_up(most, MTP_HUGE_PAGE));
    store_relaxed(&state->credit, subtract_or_zero(credit, mtp_range_size(frames)));

    /* A trial that began before the credit ran out would judge the past, and earn a program that
     * has turned sparse a second one. */
    if (load_relaxed(&state->credit)) {
        store_relaxed(&state->trial_bytes, 0);
        return frames;
    }
    if (!load_relaxed(&state->trial_bytes)) {
        state->faults_before_trial = mtp_os_page_faults();
        store_relaxed(&state->other_bytes, 0);
    }
    add_relaxed(&state->trial_bytes, mtp_range_size(fresh) - mtp_range_size(frames));
    return frames;
}

/* A frame that has been thinned out gets them again once it is whole. */
static struct mtp_range whole_frames(const struct mtp_chunk *chunk, struct mtp_range fresh)
{
    struct mtp_range around = frames_around(chunk, fresh);
    struct mtp_range vacant;
    if (!mtp_chunk_find_run(chunk, MTP_VACANT, (struct mtp_range){around.start, fresh.start},
                            &vacant))
        fresh.start = around.start;
    if (!mtp_chunk_find_run(chunk, MTP_VACANT, (struct mtp_range){fresh.end, around.end}, &vacant))
        fresh.end = around.end;
    return frames_within(fresh);
}

void mtp_huge_pages_after_commit(mtpool *pool, struct mtp_heap *heap, struct mtp_span *span,
                                 struct mtp_range fresh)
{
    struct mtp_huge_pages *state = state_of(pool);
    struct mtp_chunk *chunk = span->chunk;
    if (!mtp_domain_has_slabs_apart(&pool->domain) || !mtp_chunk_is_virtual(chunk) ||
        !mtp_range_size(fresh))
        return;
    struct mtp_range frames = {0, 0};
    if (holds_slabs(pool, heap)) {
        if (mtp_heap_taken_bytes(heap) > MTP_HUGE_PAGE)
            frames = whole_frames(chunk, fresh);
        mtp_huge_pages_discount(pool, mtp_range_size(fresh) - mtp_range_size(frames_within(fresh)));
    } else if (mtp_try_lock(&state->lock)) {
        frames = grant(state, span->size, fresh);
        mtp_unlock(&state->lock);
    } else {
        mtp_huge_pages_discount(pool, mtp_range_size(fresh));
    }
    advise(chunk, frames, true);
}
