/* Transparent huge pages for host memory. They make faults few and walking a large heap cheap, but
 * the kernel fills a whole one at the first touch. So a range starts without them, and each frame
 * of 2 MiB gets them as it is committed, if there is reason to think that it will be dense.
 *
 * Blocks of up to a page are dense by nature, and their slabs have a heap to themselves. A larger
 * block may be a stack, or a buffer that is hardly used. The kernel would say which pages have been
 * touched, but only by calls that services may not make. It also counts faults, though, so large
 * blocks go through *trials*: some are committed with small pages, and if one fault follows for
 * each page, the next ones get a *credit* of huge pages. A huge page looks the same however little
 * is used, so when the credit is spent there is another trial. A program that turns sparse loses
 * one credit at most. */
#ifndef MTP_SUPPLY_HUGE_PAGES_H
#define MTP_SUPPLY_HUGE_PAGES_H

#include "pool/pool.h"

struct mtp_huge_pages {
    _Atomic size_t credit;
    _Atomic size_t trial_bytes;
    _Atomic size_t other_bytes; /* whose faults are not the trial's */

    /* Under the lock, which is only tried. */
    struct mtp_lock lock;
    size_t faults_before_trial;
    size_t dense_bytes; /* committed since a trial last failed */
    size_t last_size;   /* of a request */
    unsigned filled;    /* blocks of that size in a row */
};

/* What the end of a commit rounds up to, so that it counts what the kernel will fill. No more is
 * committed ahead: that costs no system call here, and calloc must know which pages are fresh. */
size_t mtp_huge_pages_commit_unit(mtpool *pool, struct mtp_heap *heap);

/* For pages that the caller holds. `fresh` have just been committed for `span`. */
void mtp_huge_pages_after_commit(mtpool *pool, struct mtp_heap *heap, struct mtp_span *span,
                                 struct mtp_range fresh);
/* Before whole pages are discarded: the kernel must neither keep them as part of a huge page, nor
 * fill them again to make one. Their contents are lost. */
void mtp_huge_pages_break_up(struct mtp_chunk *chunk, struct mtp_range pages);

/* The library itself may have caused faults for so many bytes. */
void mtp_huge_pages_discount(mtpool *pool, size_t bytes);

#endif
