/* Waiting for a whole context invalidates any graph capture in it, whichever thread began the
 * capture and in whichever mode. The driver cannot be asked whether a context has a capture, so the
 * drop-in replaces the calls that begin and end one. The capture gate is closed while any capture
 * is open. */
#ifndef MTP_INTERPOSER_CAPTURES_H
#define MTP_INTERPOSER_CAPTURES_H

#include "interposer/cuda_api.h"

#include <stdbool.h>

/* Put these two around every call of the drop-in's own that may wait for a whole context. Entering
 * returns false while a capture is open, and once the process is exiting. The pairs may nest. */
bool mtp_capture_gate_enter(void);
void mtp_capture_gate_leave(void);

/* Arranges for the gate to close when the process exits, so that none of our threads is inside the
 * driver while the driver shuts down. */
void mtp_capture_gate_close_at_exit(void);

/* Forgets the captures of a context that has ended. */
void mtp_captures_forget(CUcontext context);

#endif
