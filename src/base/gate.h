/* A gate lets any number of threads through without waiting, and lets a rare closer shut it and
 * wait until they have all left.
 *
 * Entering writes `inside` and reads `closers`; closing writes `closers` and reads `inside`. All
 * four are sequentially consistent, so at least one side sees the other. */
#ifndef MTP_BASE_GATE_H
#define MTP_BASE_GATE_H

#include "base/atomic.h"
#include "base/wait.h"

struct mtp_gate {
    _Atomic unsigned inside;
    _Atomic unsigned closers;
};

bool mtp_gate_try_enter(struct mtp_gate *gate);
/* Waits while the gate is closed. */
void mtp_gate_enter(struct mtp_gate *gate);
void mtp_gate_leave(struct mtp_gate *gate);

static inline bool mtp_gate_is_closed(struct mtp_gate *gate)
{
    return atomic_load(&gate->closers) != 0;
}

/* Closings nest: the gate opens again after as many openings. */
void mtp_gate_close(struct mtp_gate *gate);
/* False, with the gate closed all the same, if a thread is still inside at the deadline. */
bool mtp_gate_close_until(struct mtp_gate *gate, mtp_deadline deadline);
void mtp_gate_open(struct mtp_gate *gate);

/* For a gate that no more threads will enter. */
void mtp_gate_await_empty(struct mtp_gate *gate);

#endif
