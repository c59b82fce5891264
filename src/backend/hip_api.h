/* The part of HIP that we load at run time. It is declared here so that building needs no SDK, and
 * tests/devices/hip_header.c compares it with AMD's header. `unsigned` stands for each of HIP's
 * enums. */
#ifndef MTP_BACKEND_HIP_API_H
#define MTP_BACKEND_HIP_API_H

#include <stddef.h>

struct ihipStream_t;
struct ihipEvent_t;

enum {
    MTP_HIP_ERROR_NOT_READY = 600,
    MTP_HIP_HOST_MALLOC_PORTABLE = 1,
    MTP_HIP_EVENT_DISABLE_TIMING = 2,
    MTP_HIP_STREAM_NON_BLOCKING = 1,
    MTP_HIP_STREAM_PRIORITY_LOW = 1,
    MTP_HIP_CAPTURE_STATUS_NONE = 0,
    MTP_HIP_CAPTURE_MODE_RELAXED = 2
};

#define MTP_HIP_FUNCTIONS(X)                                                                       \
    X(hipGetErrorName, const char *(unsigned))                                                     \
    X(hipPeekAtLastError, unsigned(void))                                                          \
    X(hipGetLastError, unsigned(void))                                                             \
    X(hipGetDeviceCount, unsigned(int *))                                                          \
    X(hipGetDevice, unsigned(int *))                                                               \
    X(hipSetDevice, unsigned(int))                                                                 \
    X(hipDeviceSynchronize, unsigned(void))                                                        \
    X(hipThreadExchangeStreamCaptureMode, unsigned(unsigned *))                                    \
    X(hipMalloc, unsigned(void **, size_t))                                                        \
    X(hipFree, unsigned(void *))                                                                   \
    X(hipHostMalloc, unsigned(void **, size_t, unsigned))                                          \
    X(hipHostFree, unsigned(void *))                                                               \
    X(hipMemGetInfo, unsigned(size_t *, size_t *))                                                 \
    X(hipGetStreamDeviceId, int(struct ihipStream_t *))                                            \
    X(hipStreamCreateWithPriority, unsigned(struct ihipStream_t **, unsigned, int))                \
    X(hipStreamWaitEvent, unsigned(struct ihipStream_t *, struct ihipEvent_t *, unsigned))         \
    X(hipStreamQuery, unsigned(struct ihipStream_t *))                                             \
    X(hipStreamDestroy, unsigned(struct ihipStream_t *))                                           \
    X(hipStreamIsCapturing, unsigned(struct ihipStream_t *, unsigned *))                           \
    X(hipEventCreateWithFlags, unsigned(struct ihipEvent_t **, unsigned))                          \
    X(hipEventRecord, unsigned(struct ihipEvent_t *, struct ihipStream_t *))                       \
    X(hipEventQuery, unsigned(struct ihipEvent_t *))                                               \
    X(hipEventDestroy, unsigned(struct ihipEvent_t *))

#endif
