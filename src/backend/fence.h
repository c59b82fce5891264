/* The fence calls of a device place, built from the driver's events. `context` is the struct
 * mtp_device_place. */
#ifndef MTP_BACKEND_FENCE_H
#define MTP_BACKEND_FENCE_H

#include "backend/device.h"

/* Records one fence after the work of `stream` on each of `devices`. NULL means the default stream,
 * for which the caller must be inside the capture gate (base/capture_gate.h). */
mtpool_status mtp_fence_record_on(struct mtp_device_place *place, mtp_device_set devices,
                                  void *stream, void **fence);

/* These three implement the calls of the same names in mtpool_backend. */
mtpool_status mtp_fence_record_device(void *context, void **fence);
mtpool_status mtp_fence_query(void *context, void *fence);
void mtp_fence_destroy(void *context, void *fence);

/* Destroys the events that were kept for reuse, when the place is closed. */
void mtp_fence_destroy_spares(struct mtp_device_place *place);

#endif
