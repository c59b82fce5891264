#include "base/event_count.h"

#include "base/os.h"

static _Atomic uint32_t count;
static _Atomic bool has_waiter;

void mtp_event_count_signal(void)
{
    atomic_fetch_add(&count, 1);
    if (atomic_load(&has_waiter) && atomic_exchange(&has_waiter, false))
        mtp_os_wake_all(&count);
}

uint32_t mtp_event_count_read(void)
{
    return atomic_load(&count);
}

void mtp_event_count_wait(uint32_t seen, uint64_t nanoseconds)
{
    atomic_store(&has_waiter, true);
    if (atomic_load(&count) == seen)
        mtp_os_sleep_on(&count, seen, nanoseconds);
    atomic_store(&has_waiter, false);
}
