/* A call that synchronizes or fences a whole device would ruin a graph capture on it. So such calls
 * are made inside a gate, which a capture holds closed.
 *
 * Each device has a gate, and one more serves the calls that involve several, or unknown ones.
 * Every capture closes that one too. Devices are given as a set, with a bit for each number. */
#ifndef MTP_BASE_CAPTURE_GATE_H
#define MTP_BASE_CAPTURE_GATE_H

#include "base/gate.h"

#include <stdint.h>

typedef uint64_t mtp_device_set;

#define MTP_ANY_DEVICE UINT64_MAX

/* The devices that a pool has to do with. */
struct mtp_devices {
    mtp_device_set own;           /* whose memory it is */
    _Atomic mtp_device_set reach; /* whose work may touch it; this only grows */
    /* NULL unless the vendor's default stream differs from one context to another. It looks at the
     * calling thread's. */
    void (*note_context)(struct mtp_devices *devices);
};

struct mtp_gate *mtp_capture_gate(mtp_device_set devices);

/* For a capture on one of these devices. Closing waits for the calls that are inside. */
void mtp_capture_gates_close(mtp_device_set devices);
void mtp_capture_gates_open(mtp_device_set devices);

void mtp_capture_gates_after_fork(void);

#endif
