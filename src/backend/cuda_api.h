/* The part of the CUDA driver API that we load at run time. cuda.h gives each function its type,
 * and its macros turn each name into the versioned symbol, so types and symbols always match. */
#ifndef MTP_BACKEND_CUDA_API_H
#define MTP_BACKEND_CUDA_API_H

#include "backend/device.h"

#include <cuda.h>

#define MTP_CUDA_FUNCTIONS(X)                                                                      \
    X(cuInit)                                                                                      \
    X(cuGetErrorName)                                                                              \
    X(cuDriverGetVersion)                                                                          \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceCanAccessPeer)                                                                       \
    X(cuDevicePrimaryCtxGetState)                                                                  \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuCtxPushCurrent)                                                                            \
    X(cuCtxPopCurrent)                                                                             \
    X(cuCtxGetCurrent)                                                                             \
    X(cuCtxGetDevice)                                                                              \
    X(cuCtxSynchronize)                                                                            \
    X(cuThreadExchangeStreamCaptureMode)                                                           \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemHostAlloc)                                                                              \
    X(cuMemFreeHost)                                                                               \
    X(cuMemGetInfo)                                                                                \
    X(cuMemGetAllocationGranularity)                                                               \
    X(cuMemAddressReserve)                                                                         \
    X(cuMemAddressFree)                                                                            \
    X(cuMemCreate)                                                                                 \
    X(cuMemRelease)                                                                                \
    X(cuMemMap)                                                                                    \
    X(cuMemUnmap)                                                                                  \
    X(cuMemSetAccess)                                                                              \
    X(cuMemcpyAsync)                                                                               \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamGetCtx)                                                                              \
    X(cuStreamIsCapturing)                                                                         \
    X(cuEventCreate)                                                                               \
    X(cuEventRecord)                                                                               \
    X(cuEventQuery)                                                                                \
    X(cuEventDestroy)

/* These are optional. A driver has all three or none. */
#define MTP_CUDA_SHARING_FUNCTIONS(X)                                                              \
    X(cuMemRetainAllocationHandle) X(cuMemExportToShareableHandle) X(cuMemImportFromShareableHandle)

#define MTP_CUDA_REGISTERING_FUNCTIONS(X) X(cuMemHostRegister) X(cuMemHostUnregister)

#define MTP_CUDA_FIELD(name) MTP_API_FIELD(name, name)

struct CUgreenCtx_st;

extern struct mtp_cuda_api {
    MTP_CUDA_FUNCTIONS(MTP_CUDA_FIELD)
    MTP_CUDA_SHARING_FUNCTIONS(MTP_CUDA_FIELD)
    MTP_CUDA_REGISTERING_FUNCTIONS(MTP_CUDA_FIELD)
    /* These are optional, and new in CUDA 12.5, so the toolkit's header may not declare them. */
    CUresult (*cuCtxRecordEvent)(CUcontext context, CUevent event);
    CUresult (*cuStreamGetCtx_v2)(CUstream stream, CUcontext *regular,
                                  struct CUgreenCtx_st **green);
    CUdevice devices[MTP_MAX_DEVICES];
} mtp_cuda;

/* Converts the result of `call` to a status, and notes the cause of a failure. */
mtpool_status mtp_cuda_check(const char *call, CUresult result);
#define CUDA_CALL(name, ...) mtp_cuda_check(#name, mtp_cuda.name(__VA_ARGS__))

/* Whether a device has a feature. It returns false if the driver is too old to know the
 * attribute. */
bool mtp_cuda_supports(int device, CUdevice_attribute feature);

/* The driver's `open_virtual` and `close_virtual`, from cuda_virtual.c. */
mtpool_status mtp_cuda_open_virtual(struct mtp_device_place *place, bool peers,
                                    mtpool_backend *backend);
void mtp_cuda_close_virtual(struct mtp_device_place *place);

#endif
