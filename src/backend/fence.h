/* The fence calls of a device place, made of the driver's events. `context` is the place. */
#ifndef MTP_BACKEND_FENCE_H
#define MTP_BACKEND_FENCE_H

#include "backend/device.h"

mtpool_status mtp_fence_check_stream(void *context, void *stream);
mtpool_status mtp_fence_record(void *context, void *stream, void **fence);
mtpool_status mtp_fence_record_device(void *context, void **fence);
mtpool_status mtp_fence_query(void *context, void *fence);
void mtp_fence_destroy(void *context, void *fence);

void mtp_fence_destroy_spares(struct mtp_device_place *place);

#endif
