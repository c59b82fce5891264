#include "base/capture_gate.h"

#include "base/compiler.h"

#include <limits.h>

static struct mtp_gate of_device[sizeof(mtp_device_set) * CHAR_BIT];
static struct mtp_gate of_several;

struct mtp_gate *mtp_capture_gate(mtp_device_set devices)
{
    return is_power_of_two(devices) ? &of_device[lowest_bit(devices)] : &of_several;
}

static void for_each_gate(mtp_device_set devices, void (*action)(struct mtp_gate *gate))
{
    action(&of_several);
    for (; devices; devices &= devices - 1)
        action(&of_device[lowest_bit(devices)]);
}

void mtp_capture_gates_close(mtp_device_set devices)
{
    for_each_gate(devices, mtp_gate_close);
}

void mtp_capture_gates_open(mtp_device_set devices)
{
    for_each_gate(devices, mtp_gate_open);
}

static void reset(struct mtp_gate *gate)
{
    *gate = (struct mtp_gate){0};
}

void mtp_capture_gates_after_fork(void)
{
    for_each_gate(MTP_ANY_DEVICE, reset);
}
