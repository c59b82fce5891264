/* A thread whose arena has no room takes a span from another before the pool grows. If that keeps
 * happening the two would contend for ever, so the lender hands over a stretch of addresses. */
#ifndef MTP_HEAP_LENDING_H
#define MTP_HEAP_LENDING_H

#include "heap/heap.h"

/* A thread at home in `borrower` has just taken `span` from `lender`. */
void mtp_heap_note_loan(struct mtp_heap *heap, struct mtp_arena *lender, struct mtp_arena *borrower,
                        struct mtp_span *span);

#endif
