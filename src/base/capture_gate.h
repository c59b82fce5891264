/* Keeps device-wide calls away from graph captures.
 *
 * A call that synchronizes or fences a whole device would invalidate a graph capture on that
 * device. Such calls are therefore made inside a gate (base/gate.h), which is closed for as long as
 * a capture lasts.
 *
 * Each device has a gate. One extra gate serves the calls that involve several devices or unknown
 * devices, and every capture closes that gate too. */
#ifndef MTP_BASE_CAPTURE_GATE_H
#define MTP_BASE_CAPTURE_GATE_H

#include "base/gate.h"

#include <stdint.h>

/* A set of devices, in which bit n stands for device number n. */
typedef uint64_t mtp_device_set;

#define MTP_ANY_DEVICE UINT64_MAX

/* The devices that a pool involves. */
struct mtp_devices {
    mtp_device_set own;           /* the devices whose memory the pool holds */
    _Atomic mtp_device_set reach; /* the devices whose work may use it; only grows */
    /* Records the calling thread's current context. It is NULL unless each of the vendor's contexts
     * has its own default stream. */
    void (*note_context)(struct mtp_devices *devices);
};

/* Returns the gate that a call which affects `devices` must enter. */
struct mtp_gate *mtp_capture_gate(mtp_device_set devices);

/* Called when a capture on one of `devices` begins, and when it ends. Closing waits for the calls
 * that are inside the gates. */
void mtp_capture_gates_close(mtp_device_set devices);
void mtp_capture_gates_open(mtp_device_set devices);

/* Resets all the gates to open and empty, in the child of a fork. */
void mtp_capture_gates_after_fork(void);

#endif
