/* Guarded blocks for the drop-in malloc, in the manner of GWP-ASan.
 *
 * They lie outside the pool, in one range of inaccessible addresses that is cut into equal slots:
 *
 *   | guard page | inaccessible ... | canary bytes, BLOCK, canary bytes | guard page |
 *                                   '--- accessible while it is live ---'
 *
 * A block ends as near to the second guard page as its alignment allows, so an overrun faults, as
 * does any access after the free. A write to the canary bytes is noticed at the free.
 *
 * Nothing here takes a lock. A thread owns a slot from the compare-and-swap that makes it BUSY
 * until it stores the next state. A slot that is BUSY at a fork stays so in the child, which merely
 * has one slot fewer. */
#ifndef MTP_PROFILE_GUARD_H
#define MTP_PROFILE_GUARD_H

#include "chunk/chunk.h"

/* Reserves the slots, once for the process, under the malloc pool's lock for configuring. Their
 * number suits one guarded block in `period`. On failure the result is empty and the cause is
 * noted. */
struct mtp_range mtp_guard_prepare(uint64_t period);

/* ---- Exported for the drop-in malloc. These may change errno. ---- */

/* For 1 to MTP_MAX_SMALL bytes, and an alignment of at most a page. NULL means that the block is to
 * be an ordinary one. `caller` is the return address of the program's call. */
void *mtpool_private_guard_alloc(size_t size, size_t alignment, const void *caller);

/* The rest take any address in the range. This one gives 0 unless a live block starts there. */
size_t mtpool_private_guard_size(const void *block);

/* Unless it is an undamaged live block, this ends the process with a report. */
void mtpool_private_guard_free(void *block);

/* For the handler of SIGSEGV, which passes its own return address. If the fault is a bug in the use
 * of a guarded block, this ends the process with a report. */
void mtpool_private_guard_fault(const void *address, const void *signal_return);

#endif
