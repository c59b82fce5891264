/* From a program's stream handle to the devices that it stands for. `context` is the place. */
#ifndef MTP_BACKEND_NATIVE_STREAM_H
#define MTP_BACKEND_NATIVE_STREAM_H

#include "backend/device.h"

mtpool_status mtp_native_stream_check(void *context, void *stream);
mtpool_status mtp_native_stream_fence(void *context, void *stream, void **fence);
int mtp_native_stream_is_per_thread(void *context, void *stream);
int mtp_native_stream_is_capturing(void *context, void *stream);
void mtp_native_stream_note_context(struct mtp_devices *devices);

#endif
