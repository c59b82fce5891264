/* A gate is like the reader side of a read-write lock. Any number of threads can be inside it at
 * once. Occasionally a thread closes it, which keeps new threads out, and waits for those inside to
 * leave. Closers do not exclude each other.
 *
 * Entering writes `inside` and then reads `closers`; closing writes `closers` and then reads
 * `inside`. All four accesses are sequentially consistent, so at least one side sees the other. */
#ifndef MTP_BASE_GATE_H
#define MTP_BASE_GATE_H

#include "base/atomic.h"
#include "base/wait.h"

/* A zeroed gate is open and empty. */
struct mtp_gate {
    _Atomic unsigned inside;
    _Atomic unsigned closers;
};

/* Returns false, without waiting, if the gate is closed. */
bool mtp_gate_try_enter(struct mtp_gate *gate);
/* Enters the gate, waiting for as long as it is closed. */
void mtp_gate_enter(struct mtp_gate *gate);
void mtp_gate_leave(struct mtp_gate *gate);

static inline bool mtp_gate_is_closed(struct mtp_gate *gate)
{
    return atomic_load(&gate->closers) != 0;
}

/* Closes the gate and waits until it is empty. Each close needs its own mtp_gate_open(). */
void mtp_gate_close(struct mtp_gate *gate);
/* The same with a deadline. Returns false if a thread is still inside then; the gate stays
 * closed. */
bool mtp_gate_close_until(struct mtp_gate *gate, mtp_deadline deadline);
void mtp_gate_open(struct mtp_gate *gate);

/* Waits until the gate is empty, without closing it. The caller has kept new threads away. */
void mtp_gate_await_empty(struct mtp_gate *gate);

#endif
