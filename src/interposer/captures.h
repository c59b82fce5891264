/* Waiting for a whole context ruins any graph capture in it, whichever thread began that and in
 * whichever mode. The driver cannot be asked whether there is one, so the drop-in watches them
 * begin and end. */
#ifndef MTP_INTERPOSER_CAPTURES_H
#define MTP_INTERPOSER_CAPTURES_H

#include "interposer/cuda_api.h"

#include <stdbool.h>

/* Every call that the drop-in adds and that may wait for a whole context goes between these two.
 * Entering fails while a capture is open, and once the process is exiting. They nest. */
bool mtp_capture_gate_enter(void);
void mtp_capture_gate_leave(void);

/* Closes the gate for good, so that no thread of ours is in the driver while that shuts down. */
void mtp_capture_gate_close_at_exit(void);

/* The context has ended, and its captures with it. */
void mtp_captures_forget(CUcontext context);

#endif
