#include "supply/pages.h"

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
    return !*bytes && (size <= MTP_CACHE_LINE
                           ? !memcmp(bytes, bytes + 1, size - 1)
                           : !memcmp(bytes, bytes + 1, MTP_CACHE_LINE) &&
                                 !memcmp(bytes, bytes + MTP_CACHE_LINE, size - MTP_CACHE_LINE));
}

/* Writing to an untouched page would make it resident, and discarding a used one would cost its
 * next user a fault. Reading does neither, and tells them apart. But it faults too, so after a run
 * of zeroes a stretch is discarded unread, twice as long each time. */
void mtp_pages_zero(mtpool *pool, void *block, struct mtp_range range)
{
    size_t page = mtp_os_page_size();
    size_t stretch = MTP_FIRST_DISCARD;
    size_t zeroes_in_a_row = 0;
    size_t zeroes = 0;
    uintptr_t used_from = range.start; /* pages that need zeroing are done together */
    for (uintptr_t at = range.start; at < range.end;) {
        uintptr_t end = min_size(align_down(at, page) + page, range.end);
        if (!is_zero((const char *)at, end - at)) {
            at = end;
            zeroes_in_a_row = 0;
            stretch = MTP_FIRST_DISCARD;
            continue;
        }
        memset((void *)used_from, 0, at - used_from);
        used_from = at = end;
        zeroes += page;
        if (++zeroes_in_a_row < MTP_ZERO_PAGES_TO_DISCARD || range.end - at < MTP_FIRST_DISCARD)
            continue;
        end = align_down(min_size(at + stretch, range.end), page);
        if (mtp_pages_discard(chunk_of(pool, block), (struct mtp_range){at, end}))
            used_from = end;
        at = end;
        zeroes_in_a_row = 0;
        stretch *= 2;
    }
    memset((void *)used_from, 0, subtract_or_zero(range.end, used_from));
    if (zeroes)
        mtp_huge_pages_discount(pool, zeroes);
}

/* ---- Moving ---- */

/* The kernel moves only what lies in one of its mappings, so a piece that it refuses is halved.
 * Returns the bytes moved, which are fewer if it refuses even a page. */
static size_t remap(uintptr_t to, uintptr_t from, size_t size)
{
    size_t done = 0;
    for (size_t piece = MTP_LARGEST_REMAP; done < size && piece >= mtp_os_page_size();) {
        size_t length = min_size(piece - (from + done) % piece, size - done);
        if (mtp_os_move_pages(to + done, from + done, length)) {
            done += length;
            piece = min_size(2 * piece, MTP_LARGEST_REMAP);
        } else {
            piece = (size_t)1 << highest_bit(length - 1);
        }
    }
    return done;
}

void mtp_pages_move(mtpool *pool, void *to, void *from, size_t size)
{
    uintptr_t source = (uintptr_t)from;
    uintptr_t target = (uintptr_t)to;
    size_t page = mtp_os_page_size();
    size_t done = (source | target) % page ? 0 : remap(target, source, align_down(size, page));
    if (done)
        mtp_huge_pages_after_move(chunk_of(pool, to), (struct mtp_range){target, target + done});
    /* The rest is discarded as it is copied, so that two whole copies are never resident. */
    for (size_t length; done < size; done += length) {
        length = min_size(MTP_HUGE_PAGE - (source + done) % MTP_HUGE_PAGE, size - done);
        memcpy((char *)to + done, (char *)from + done, length);
        mtp_pages_discard(chunk_of(pool, from),
                          (struct mtp_range){source + done, source + done + length});
    }
}
