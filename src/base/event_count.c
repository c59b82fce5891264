#include "base/event_count.h"

#include "base/os.h"

static _Atomic uint32_t count;
static _Atomic bool is_listening;

void mtp_event_count_signal(void)
{
    atomic_fetch_add(&count, 1);
    if (atomic_load(&is_listening) && atomic_exchange(&is_listening, false))
        mtp_os_wake_all(&count);
}

uint32_t mtp_event_count_read(void)
{
    return atomic_load(&count);
}

void mtp_event_count_wait(uint32_t rings, uint64_t nanoseconds)
{
    atomic_store(&is_listening, true);
    if (atomic_load(&count) == rings)
        mtp_os_sleep_on(&count, rings, nanoseconds);
    atomic_store(&is_listening, false);
}
