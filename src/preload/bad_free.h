/* Detects a double free, which would otherwise give one block to two owners.
 *
 * The pool records whether each large block is live. With check=off it keeps no such state for
 * small blocks, so free() writes a "mark" for the block, and malloc() clears the mark. A program
 * could store the same value by chance, so when free() finds a mark, it asks the pool to confirm
 * that the block is free before it aborts.
 *
 * The mark is normally in the block's first word. In a block that is longer than a page, writing
 * there could make a page resident that the program never touches. No two such blocks start in the
 * same page, so their marks are in a table that is indexed by the low bits of the page number. */
#ifndef MTP_PRELOAD_BAD_FREE_H
#define MTP_PRELOAD_BAD_FREE_H

#include "base/atomic.h"
#include "base/size_class.h"
#include "preload/pool.h"

enum {
    MTP_MARKED_PAGE_BITS = 12,
    MTP_LAST_CLASS_MARKED_INSIDE = MTP_TINY_CLASS + MTP_STEPS_UP_TO(MTP_MARKED_PAGE_BITS),
    /* Blocks that are a multiple of 256 MiB apart share an entry, and may erase each other's marks.
     * A double free can then be missed, but is never reported falsely. */
    MTP_MARK_TABLE_SIZE = 1 << 16
};

typedef uintptr_t __attribute__((may_alias)) mtp_mark;

extern mtp_mark mtp_mark_table[MTP_MARK_TABLE_SIZE] __attribute__((visibility("hidden")));

/* Returns the value that marks this block as free. The value depends on the address, so copying a
 * freed block's bytes into another block does not mark that block. */
MTP_ALWAYS_INLINE mtp_mark mtp_mark_for(const void *block)
{
    return (uintptr_t)block ^ mtp_free_secret;
}

MTP_ALWAYS_INLINE volatile mtp_mark *mtp_mark_address(void *block, size_t size_class)
{
    mtp_mark *outside =
        &mtp_mark_table[((uintptr_t)block >> MTP_MARKED_PAGE_BITS) % MTP_MARK_TABLE_SIZE];
    /* This forces the compiler to compute both addresses, so that it selects one without a branch.
     * A program that mixes sizes would often mispredict that branch. */
    __asm__("" : "+r"(outside));
    return size_class <= MTP_LAST_CLASS_MARKED_INSIDE ? block : outside;
}

MTP_ALWAYS_INLINE bool mtp_is_marked(void *block, size_t size_class)
{
    return *mtp_mark_address(block, size_class) == mtp_mark_for(block);
}

/* Aborts if the block is already free. `size_class` is the result of mtp_marked_class(). */
void mtp_check_not_freed(void *block, size_t size_class);

/* Reports a pointer that the pool has refused to free, and aborts. The exception is a pointer
 * outside our memory with check=off, which is ignored, because it may come from a library that is
 * bound to libc's own malloc(). */
void mtp_report_bad_free(const void *pointer);

#endif
