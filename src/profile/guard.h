/* Guarded blocks for the drop-in malloc, in the manner of GWP-ASan.
 *
 * With the option `guard`, a few randomly chosen blocks get pages of their own, so that an overflow
 * or a use after free faults at once. preload/guard.h chooses the blocks.
 *
 * Guarded blocks lie outside the pool, in one inaccessible range of addresses that is divided into
 * equal slots:
 *
 *   | guard page | inaccessible ... | canary bytes, BLOCK, canary bytes | guard page |
 *                                   '--- accessible while it is live ---'
 *
 * A block ends as close to the second guard page as its alignment allows, so an overrun faults. A
 * write to the canary bytes is detected when the block is freed.
 *
 * A free records its call stack and makes the pages inaccessible again, so a later access faults
 * until the slot is reused. The SIGSEGV handler in preload/signals.c passes the address to
 * mtpool_private_guard_fault(), which finds the slot's record. guard_report.c then prints the
 * stacks of the access, the free and the allocation, and aborts.
 *
 * Nothing here takes a lock. A thread owns a slot from the compare-and-swap that makes the slot
 * BUSY until it stores the next state. A slot that is BUSY at a fork stays BUSY in the child, which
 * simply has one slot fewer. */
#ifndef MTP_PROFILE_GUARD_H
#define MTP_PROFILE_GUARD_H

#include "chunk/chunk.h"

/* Reserves the slots on the first call, sized for guarding one block in every `period`, and returns
 * their addresses. Needs the malloc pool's `configuring` lock. A failure returns an empty range and
 * notes its cause. */
struct mtp_range mtp_guard_prepare(uint64_t period);

/* ---- Exported for the drop-in malloc. These may change errno. ---- */

/* Allocates a guarded block of 1 to MTP_MAX_SMALL bytes, with an alignment of at most a page.
 * Returns NULL if the caller should allocate an ordinary block instead. `caller` is the return
 * address of the program's call. */
void *mtpool_private_guard_alloc(size_t size, size_t alignment, const void *caller);

/* Returns the size of the live block that starts at `block`, or 0. This function and the two below
 * accept any address in the guarded range. */
size_t mtpool_private_guard_size(const void *block);

/* Frees a guarded block. If the block is not live or is damaged, prints a report and aborts. */
void mtpool_private_guard_free(void *block);

/* Called by the SIGSEGV handler, which passes its own return address. If the fault is a misuse of a
 * guarded block, prints a report and aborts. Otherwise it returns. */
void mtpool_private_guard_fault(const void *address, const void *signal_return);

#endif
