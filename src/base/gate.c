#include "base/gate.h"

#include "base/assert.h"
#include "base/os.h"
#include "base/testing.h"

bool mtp_gate_try_enter(struct mtp_gate *gate)
{
    /* Without this first check, threads that are about to be refused would keep raising `inside`,
     * and could starve the closer. */
    if (atomic_load(&gate->closers))
        return false;
    mtp_race_point();
    atomic_fetch_add(&gate->inside, 1);
    if (!atomic_load(&gate->closers))
        return true;
    mtp_gate_leave(gate);
    return false;
}

void mtp_gate_enter(struct mtp_gate *gate)
{
    for (unsigned round = 0; !mtp_gate_try_enter(gate);)
        mtp_os_back_off(&round);
}

void mtp_gate_leave(struct mtp_gate *gate)
{
    atomic_fetch_sub(&gate->inside, 1);
}

void mtp_gate_close(struct mtp_gate *gate)
{
    atomic_fetch_add(&gate->closers, 1);
    mtp_gate_await_empty(gate);
}

bool mtp_gate_close_until(struct mtp_gate *gate, mtp_deadline deadline)
{
    atomic_fetch_add(&gate->closers, 1);
    for (unsigned round = 0; atomic_load(&gate->inside);)
        if (!mtp_back_off_until(&round, deadline))
            return false;
    return true;
}

void mtp_gate_open(struct mtp_gate *gate)
{
    MTP_ASSERT(mtp_gate_is_closed(gate));
    atomic_fetch_sub(&gate->closers, 1);
}

void mtp_gate_await_empty(struct mtp_gate *gate)
{
    for (unsigned round = 0; atomic_load(&gate->inside);)
        mtp_os_back_off(&round);
}
