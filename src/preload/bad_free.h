/* Catching a double free, which would give one block to two owners.
 *
 * A large block has a state in the pool's records, which says whether it is live. A small one has
 * none, so free() writes a mark for it, and malloc() clears that. A program could hold the same
 * value by chance, so a mark is only a suspicion, and the pool is asked before we abort.
 *
 * The mark is in the block's first word, unless the block is longer than a page. There it could
 * make a page resident that the program never touches. Such blocks all start in different pages, so
 * their marks are in a table that is indexed by the low bits of the page's number. */
#ifndef MTP_PRELOAD_BAD_FREE_H
#define MTP_PRELOAD_BAD_FREE_H

#include "base/atomic.h"
#include "base/size_class.h"

enum {
    MTP_MARKED_PAGE_BITS = 12,
    MTP_LAST_CLASS_MARKED_INSIDE = MTP_TINY_CLASS + MTP_STEPS_UP_TO(MTP_MARKED_PAGE_BITS),
    /* Blocks that lie a multiple of 256 MiB apart share a word, and may erase each other's marks.
     */
    MTP_OUTSIDE_MARKS = 1 << 16
};

typedef uintptr_t __attribute__((may_alias)) mtp_mark;

extern mtp_mark mtp_outside_marks[MTP_OUTSIDE_MARKS] __attribute__((visibility("hidden")));
/* Differs from run to run. It is set before the pool is published. */
extern uintptr_t mtp_free_secret __attribute__((visibility("hidden")));

/* It depends on the address, so a copy of a freed block's bytes is not a mark. */
MTP_ALWAYS_INLINE mtp_mark mtp_mark_for(const void *block)
{
    return (uintptr_t)block ^ mtp_free_secret;
}

MTP_ALWAYS_INLINE volatile mtp_mark *mtp_place_of_mark(void *block, size_t size_class)
{
    mtp_mark *outside =
        &mtp_outside_marks[((uintptr_t)block >> MTP_MARKED_PAGE_BITS) % MTP_OUTSIDE_MARKS];
    /* With both addresses at hand the compiler selects one without a branch, which a program that
     * mixes sizes would mispredict. */
    __asm__("" : "+r"(outside));
    return size_class <= MTP_LAST_CLASS_MARKED_INSIDE ? block : outside;
}

MTP_ALWAYS_INLINE bool mtp_is_marked(void *block, size_t size_class)
{
    return *mtp_place_of_mark(block, size_class) == mtp_mark_for(block);
}

void mtp_choose_free_secret(void);

/* For a block without a state. Aborts if it has been freed. */
void mtp_check_not_freed(void *block, size_t size_class);

/* For a pointer that the pool has refused to free. It returns only if checks are off and the
 * pointer is in somebody else's memory, as is a block from a library that has glibc's malloc. */
void mtp_report_bad_free(const void *pointer);

#endif
