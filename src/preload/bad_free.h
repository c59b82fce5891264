/* Catching a double free, which would give one block to two owners.
 *
 * A block above 4 KiB has a state in the pool's records, which says whether it is live. A smaller
 * one has none, so free() writes a mark in its first word, and malloc() clears that. A program
 * could hold the same value by chance, so a mark is only a suspicion, and the pool is asked before
 * we abort. */
#ifndef MTP_PRELOAD_BAD_FREE_H
#define MTP_PRELOAD_BAD_FREE_H

#include "base/compiler.h"

typedef uintptr_t __attribute__((may_alias)) mtp_first_word;

/* Differs from run to run. It is set before the pool is published. */
extern uintptr_t mtp_free_secret __attribute__((visibility("hidden")));

/* It depends on the address, so a copy of a freed block's bytes is not a mark. */
MTP_ALWAYS_INLINE uintptr_t mtp_free_mark(const void *block)
{
    return (uintptr_t)block ^ mtp_free_secret;
}

MTP_ALWAYS_INLINE bool mtp_has_free_mark(const void *block)
{
    return *(const mtp_first_word *)block == mtp_free_mark(block);
}

MTP_ALWAYS_INLINE void mtp_set_free_mark(void *block)
{
    *(mtp_first_word *)block = mtp_free_mark(block);
}

MTP_ALWAYS_INLINE void mtp_clear_free_mark(void *block)
{
    *(mtp_first_word *)block = 0;
}

void mtp_choose_free_secret(void);

/* For a block without a state. Aborts if it has been freed. */
void mtp_check_not_freed(void *block);

/* For a pointer that the pool has refused to free. It returns only if checks are off and the
 * pointer is in somebody else's memory, as is a block from a library that has glibc's malloc. */
void mtp_report_bad_free(const void *pointer);

#endif
