#include "supply/pages.h"

#include "base/assert.h"
#include "base/tuning.h"
#include "supply/huge_pages.h"

#include <string.h>

bool mtp_pages_discard(struct mtp_chunk *chunk, struct mtp_range range)
{
    size_t page = mtp_os_page_size();
    struct mtp_range pages = {align_up(range.start, page), align_down(range.end, page)};
    /* A plain chunk may be registered with a device, which would keep the old pages. */
    if (!mtp_range_size(pages) || !mtp_chunk_is_virtual(chunk))
        return false;
    mtp_huge_pages_break_up(chunk, pages);
    return mtp_os_discard(pages.start, mtp_range_size(pages));
}

static struct mtp_chunk *chunk_of(mtpool *pool, const void *live_block)
{
    struct mtp_block block;
    return mtp_block_find(&pool->store.map, (uintptr_t)live_block, &block) ? block.chunk : NULL;
}

/* ---- Zeroing ---- */

static bool is_zero(const char *bytes, size_t size)
{
    MTP_ASSERT(size > 0);
    return !*bytes && (size <= MTP_CACHE_LINE
                           ? !memcmp(bytes, bytes + 1, size - 1)
                           : !memcmp(bytes, bytes + 1, MTP_CACHE_LINE) &&
                                 !memcmp(bytes, bytes + MTP_CACHE_LINE, size - MTP_CACHE_LINE));
}

/* Writing to an untouched page would make it resident, and discarding a used page would cost its
 * next user a fault. So each page is read first, and written only if it is not zero. But reading an
 * untouched page faults too. So after a run of zero pages, the next stretch is discarded without
 * being read, and the stretch doubles each time. Returns true if no whole page was zero. */
static bool zero_used_pages(mtpool *pool, void *block, struct mtp_range range)
{
    bool were_all_used = true;
    size_t page = mtp_os_page_size();
    size_t stretch = MTP_FIRST_DISCARD;
    size_t zeroes_in_a_row = 0;
    uintptr_t used_from = range.start; /* consecutive used pages get one memset() */
    for (uintptr_t at = range.start; at < range.end;) {
        uintptr_t end = min_size(align_down(at, page) + page, range.end);
        if (!is_zero((const char *)at, end - at)) {
            at = end;
            zeroes_in_a_row = 0;
            stretch = MTP_FIRST_DISCARD;
            continue;
        }
        were_all_used &= end - at < page;
        memset((void *)used_from, 0, at - used_from);
        used_from = at = end;
        if (++zeroes_in_a_row < MTP_ZERO_PAGES_TO_DISCARD || range.end - at < MTP_FIRST_DISCARD ||
            load_relaxed(&pool->keeps_pages))
            continue;
        end = align_down(min_size(at + stretch, range.end), page);
        if (mtp_pages_discard(chunk_of(pool, block), (struct mtp_range){at, end}))
            used_from = end;
        at = end;
        zeroes_in_a_row = 0;
        stretch *= 2;
    }
    memset((void *)used_from, 0, subtract_or_zero(range.end, used_from));
    return were_all_used;
}

/* Reading cold pages before writing them nearly doubles the cost. So after a small block whose
 * pages were all in use, a thread zeroes its next few small blocks without reading them. */
void mtp_pages_zero(mtpool *pool, void *block, struct mtp_range range)
{
    static MTP_THREAD_LOCAL unsigned blocks_to_zero_unread;
    size_t size = mtp_range_size(range);
    if (size > MTP_MAX_SMALL) {
        zero_used_pages(pool, block, range);
    } else if (blocks_to_zero_unread) {
        blocks_to_zero_unread--;
        memset((void *)range.start, 0, size);
    } else if (zero_used_pages(pool, block, range) && size >= 2 * mtp_os_page_size()) {
        blocks_to_zero_unread = MTP_BLOCKS_TO_ZERO_UNREAD;
    }
}

/* ---- Moving ---- */

static bool is_dense(const char *bytes, size_t size)
{
    enum {
        SAMPLES = 16
    };
    size_t used = 0;
    for (size_t i = 0; i < SAMPLES; i++)
        used +=
            !is_zero(bytes + align_down(size / SAMPLES * i, MTP_SMALLEST_PAGE), MTP_SMALLEST_PAGE);
    return used >= SAMPLES * 3 / 4;
}

/* The advice covers the whole mapping. Otherwise the kernel would split the mapping, and mremap()
 * could no longer move it. */
void mtp_pages_advise_for_growth(mtpool *pool, struct mtp_chunk *chunk, const void *contents,
                                 size_t old_size)
{
    if (chunk->size > old_size && old_size >= MTP_SMALLEST_REMAP &&
        mtp_option(pool, MTP_HUGE_PAGES))
        mtp_os_advise_huge_pages(chunk->base, chunk->size,
                                 chunk->size <= MTP_MOST_GROWTH_FOR_HUGE_PAGES * old_size &&
                                     is_dense(contents, old_size));
}

/* Copies the leading run of pages that are either all zero or all nonzero, and returns its
 * length. */
static size_t copy_run(mtpool *pool, char *to, const char *from, struct mtp_range offsets,
                       bool is_target_zero)
{
    size_t page = mtp_os_page_size();
    size_t start = offsets.start;
    size_t end = start;
    bool are_zero = false;
    for (size_t length; end < offsets.end; end += length) {
        length = min_size(page - (uintptr_t)(from + end) % page, offsets.end - end);
        bool is_next_zero = is_zero(from + end, length);
        if (end > start && is_next_zero != are_zero)
            break;
        are_zero = is_next_zero;
    }
    if (!are_zero)
        memcpy(to + start, from + start, end - start);
    else if (!is_target_zero)
        zero_used_pages(pool, to, (struct mtp_range){(uintptr_t)to + start, (uintptr_t)to + end});
    return end - start;
}

/* The source is discarded as it is copied, so that two whole copies are never resident. */
void mtp_pages_move(mtpool *pool, void *to, void *from, size_t size)
{
    struct mtp_chunk *source = chunk_of(pool, from);
    struct mtp_chunk *target = chunk_of(pool, to);
    MTP_ASSERT(source && target);
    bool is_new_mapping = target->use == MTP_CHUNK_DIRECT;
    if (is_new_mapping)
        mtp_pages_advise_for_growth(pool, target, from, size);
    for (size_t done = 0; done < size;) {
        uintptr_t start = (uintptr_t)from + done;
        size_t end = min_size(done + MTP_HUGE_PAGE - start % MTP_HUGE_PAGE, size);
        while (done < end)
            done += copy_run(pool, to, from, (struct mtp_range){done, end}, is_new_mapping);
        if (!load_relaxed(&pool->keeps_pages))
            mtp_pages_discard(source, (struct mtp_range){start, (uintptr_t)from + end});
    }
}
