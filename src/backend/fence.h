/* The fence calls of a device place, made of the driver's events. `context` is the place. */
#ifndef MTP_BACKEND_FENCE_H
#define MTP_BACKEND_FENCE_H

#include "backend/device.h"

/* Fences the stream on each of these devices. NULL is the default stream, for which the caller must
 * be inside the capture gate. */
mtpool_status mtp_fence_record_on(struct mtp_device_place *place, mtp_device_set devices,
                                  void *stream, void **fence);

mtpool_status mtp_fence_record_device(void *context, void **fence);
mtpool_status mtp_fence_query(void *context, void *fence);
void mtp_fence_destroy(void *context, void *fence);

void mtp_fence_destroy_spares(struct mtp_device_place *place);

#endif
