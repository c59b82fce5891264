#include "preload/bad_free.h"

#include "api/private.h"
#include "base/assert.h"
#include "preload/heap.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

mtp_mark mtp_mark_table[MTP_MARK_TABLE_SIZE];

static MTP_NOINLINE void abort_if_freed(void *block, size_t size_class)
{
    bool has_mark = mtp_is_marked(block, size_class);
    int saved_errno = errno;
    /* The search can miss a free block if another thread allocates it meanwhile. That allocation
     * clears the mark, so a mark that has disappeared also proves a double free. */
    if (mtpool_private_is_freed(&mtp_malloc_supply.pool, block, has_mark) ||
        (has_mark && !mtp_is_marked(block, size_class))) {
        char cause[64];
        snprintf(cause, sizeof cause, "the block at %p is already freed", block);
        mtp_malloc_print_error("double free: ", cause);
        abort();
    }
    errno = saved_errno;
}

void mtp_check_not_freed(void *block, size_t size_class)
{
    MTP_ASSERT(size_class != MTP_NO_CLASS);
    size_t flat_class;
    /* Returning a slab's pages to the kernel erases the marks in them, so a block in such a page
     * may be free although it has no mark. The flat table has no class for those pages. */
    bool was_purged = mtp_class_in_flat_table(block, &flat_class) && flat_class == MTP_NO_CLASS;
    if (unlikely(mtp_is_marked(block, size_class) || was_purged))
        abort_if_freed(block, size_class);
}

void mtp_report_bad_free(const void *pointer)
{
    mtpool *pool = &mtp_malloc_supply.pool;
    if (mtp_option(pool, MTP_CHECK) || mtpool_private_was_ours(pool, pointer)) {
        mtp_malloc_print_error("double free or invalid pointer: ", mtpool_last_error());
        abort();
    }
}
