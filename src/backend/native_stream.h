/* The stream calls of a device place. They find the devices that a program's stream handle refers
 * to. `context` is the struct mtp_device_place. */
#ifndef MTP_BACKEND_NATIVE_STREAM_H
#define MTP_BACKEND_NATIVE_STREAM_H

#include "backend/device.h"

/* These implement `stream_check`, `fence_record`, `stream_is_per_thread` and `stream_is_capturing`
 * of mtpool_backend. */
mtpool_status mtp_native_stream_check(void *context, void *stream);
mtpool_status mtp_native_stream_fence(void *context, void *stream, void **fence);
int mtp_native_stream_is_per_thread(void *context, void *stream);
int mtp_native_stream_is_capturing(void *context, void *stream);
/* Implements `note_context` of struct mtp_devices, by noticing a green context. */
void mtp_native_stream_note_context(struct mtp_devices *devices);

#endif
