#ifndef MTP_HEAP_LENDING_H
#define MTP_HEAP_LENDING_H

#include "heap/heap.h"

/* For after a thread has taken a span from another arena than its home. An arena that keeps
 * borrowing is handed a stretch of addresses around such a span, and so is one whose thread has had
 * to wait for a former home. */
void mtp_heap_note_loan(struct mtp_heap *heap, struct mtp_arena *lender, struct mtp_arena *borrower,
                        struct mtp_span *span, const struct mtp_shape *shape, bool has_waited);

#endif
