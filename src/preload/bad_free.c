#include "preload/bad_free.h"

#include "api/private.h"
#include "preload/heap.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

mtp_mark mtp_outside_marks[MTP_OUTSIDE_MARKS];
uintptr_t mtp_free_secret;

/* The kernel places the library and the stack at random. The top bit keeps a mark from being zero
 * or a valid pointer. */
void mtp_choose_free_secret(void)
{
    uintptr_t addresses = (uintptr_t)&mtp_free_secret ^ (uintptr_t)__builtin_frame_address(0) << 16;
    mtp_free_secret = addresses * UINT64_C(0x9e3779b97f4a7c15) | UINT64_C(1) << 63;
}

static MTP_NOINLINE void abort_if_freed(void *block, size_t size_class)
{
    bool has_mark = mtp_is_marked(block, size_class);
    int saved_errno = errno;
    /* If the mark has gone meanwhile, another thread has been given the block. */
    if (mtpool_private_is_freed(&mtp_malloc_room.pool, block, has_mark) ||
        (has_mark && !mtp_is_marked(block, size_class))) {
        char cause[64];
        snprintf(cause, sizeof cause, "the block at %p is already freed", block);
        mtp_malloc_complain("double free: ", cause);
        abort();
    }
    errno = saved_errno;
}

void mtp_check_not_freed(void *block, size_t size_class)
{
    size_t in_flat_table;
    bool was_purged =
        mtp_class_in_flat_table(block, &in_flat_table) && in_flat_table == MTP_NO_CLASS;
    if (unlikely(mtp_is_marked(block, size_class) || was_purged))
        abort_if_freed(block, size_class);
}

void mtp_report_bad_free(const void *pointer)
{
    mtpool *pool = &mtp_malloc_room.pool;
    if (mtp_option(pool, MTP_CHECK) || mtpool_private_was_ours(pool, pointer)) {
        mtp_malloc_complain("double free or invalid pointer: ", mtpool_last_error());
        abort();
    }
}
