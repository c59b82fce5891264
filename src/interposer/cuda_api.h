/* The part of the CUDA driver API that the drop-in replaces or calls. It is declared here, so that
 * the library builds without the toolkit. tests/interposer/header.c checks it against cuda.h. */
#ifndef MTP_INTERPOSER_CUDA_API_H
#define MTP_INTERPOSER_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

#ifndef CUDA_VERSION
typedef unsigned CUresult;
typedef int CUdevice;
typedef unsigned long long CUdeviceptr;
typedef struct CUctx_st *CUcontext;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphEdgeData_st CUgraphEdgeData;
typedef struct CUexecAffinityParam_st CUexecAffinityParam;
typedef struct CUctxCreateParams_st CUctxCreateParams;
typedef struct {
    char reserved[64];
} CUipcMemHandle;
#endif

/* The driver's enumerations are all passed as unsigned integers. */
enum {
    MTP_CUDA_SUCCESS = 0,
    MTP_CUDA_ERROR_INVALID_VALUE = 1,
    MTP_CUDA_ERROR_OUT_OF_MEMORY = 2,
    MTP_CUDA_ERROR_NOT_FOUND = 500,
    MTP_CUDA_ERROR_NOT_READY = 600,
    MTP_CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED = 704,
    MTP_CUDA_ERROR_NOT_SUPPORTED = 801,

    MTP_CU_EVENT_DISABLE_TIMING = 2,
    MTP_CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM = 2,
    MTP_CU_MEMHOSTALLOC_PORTABLE = 1,
    MTP_CU_MEMHOSTALLOC_DEVICEMAP = 2,
    MTP_CU_POINTER_ATTRIBUTE_BUFFER_ID = 7,
    MTP_CU_POINTER_ATTRIBUTE_RANGE_SIZE = 12,
    MTP_CU_STREAM_CAPTURE_STATUS_NONE = 0
};

#define MTP_CU_STREAM_PER_THREAD ((CUstream)2)

/* The latest version of the API that the lists below are complete for. */
#define MTP_KNOWN_CUDA_VERSION 13000

/* The functions that the drop-in replaces. The columns are the exported symbol, and then what
 * cuGetProcAddress() knows it by: its base name, its first version, and _ptsz if it is the variant
 * for a per-thread default stream. The versions of a name are in ascending order. */
#define MTP_REPLACED_CALLS(X)                                                                      \
    X(cuGetProcAddress, cuGetProcAddress, 11030, )                                                 \
    X(cuGetProcAddress_v2, cuGetProcAddress, 12000, )                                              \
    X(cuMemAlloc_v2, cuMemAlloc, 3020, )                                                           \
    X(cuMemFree_v2, cuMemFree, 3020, )                                                             \
    X(cuMemFreeAsync, cuMemFreeAsync, 11020, )                                                     \
    X(cuMemFreeAsync_ptsz, cuMemFreeAsync, 11020, _ptsz)                                           \
    X(cuMemAllocHost_v2, cuMemAllocHost, 3020, )                                                   \
    X(cuMemHostAlloc, cuMemHostAlloc, 2020, )                                                      \
    X(cuMemFreeHost, cuMemFreeHost, 2000, )                                                        \
    X(cuMemGetInfo_v2, cuMemGetInfo, 3020, )                                                       \
    X(cuMemGetAddressRange_v2, cuMemGetAddressRange, 3020, )                                       \
    X(cuMemHostGetFlags, cuMemHostGetFlags, 2030, )                                                \
    X(cuPointerGetAttribute, cuPointerGetAttribute, 4000, )                                        \
    X(cuPointerGetAttributes, cuPointerGetAttributes, 7000, )                                      \
    X(cuPointerSetAttribute, cuPointerSetAttribute, 6000, )                                        \
    X(cuIpcGetMemHandle, cuIpcGetMemHandle, 4010, )                                                \
    X(cuIpcOpenMemHandle, cuIpcOpenMemHandle, 4010, )                                              \
    X(cuIpcOpenMemHandle_v2, cuIpcOpenMemHandle, 11000, )                                          \
    X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000, )                                  \
    X(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 7000, )                                \
    X(cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRelease, 11000, )                            \
    X(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, 7000, )                                    \
    X(cuDevicePrimaryCtxReset_v2, cuDevicePrimaryCtxReset, 11000, )                                \
    X(cuCtxCreate_v2, cuCtxCreate, 3020, )                                                         \
    X(cuCtxCreate_v3, cuCtxCreate, 11040, )                                                        \
    X(cuCtxCreate_v4, cuCtxCreate, 12050, )                                                        \
    X(cuCtxDestroy, cuCtxDestroy, 2000, )                                                          \
    X(cuCtxDestroy_v2, cuCtxDestroy, 4000, )                                                       \
    X(cuCtxAttach, cuCtxAttach, 2000, )                                                            \
    X(cuCtxDetach, cuCtxDetach, 2000, )                                                            \
    X(cuCtxEnablePeerAccess, cuCtxEnablePeerAccess, 4000, )                                        \
    X(cuStreamBeginCapture, cuStreamBeginCapture, 10000, )                                         \
    X(cuStreamBeginCapture_ptsz, cuStreamBeginCapture, 10000, _ptsz)                               \
    X(cuStreamBeginCapture_v2, cuStreamBeginCapture, 10010, )                                      \
    X(cuStreamBeginCapture_v2_ptsz, cuStreamBeginCapture, 10010, _ptsz)                            \
    X(cuStreamBeginCaptureToGraph, cuStreamBeginCaptureToGraph, 12030, )                           \
    X(cuStreamBeginCaptureToGraph_ptsz, cuStreamBeginCaptureToGraph, 12030, _ptsz)                 \
    X(cuStreamEndCapture, cuStreamEndCapture, 10000, )                                             \
    X(cuStreamEndCapture_ptsz, cuStreamEndCapture, 10000, _ptsz)                                   \
    X(cuStreamDestroy, cuStreamDestroy, 2000, )                                                    \
    X(cuStreamDestroy_v2, cuStreamDestroy, 4000, )

/* The functions for which the driver takes memory itself. They are forwarded, and repeated if the
 * driver ran out of memory. The last column is the number of parameters, all of which are integers
 * or pointers. */
#define MTP_RETRIED_CALLS(X)                                                                       \
    X(cuMemAllocPitch_v2, cuMemAllocPitch, 3020, , 5)                                              \
    X(cuMemAllocManaged, cuMemAllocManaged, 6000, , 3)                                             \
    X(cuMemAllocAsync, cuMemAllocAsync, 11020, , 3)                                                \
    X(cuMemAllocAsync_ptsz, cuMemAllocAsync, 11020, _ptsz, 3)                                      \
    X(cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync, 11020, , 4)                                \
    X(cuMemAllocFromPoolAsync_ptsz, cuMemAllocFromPoolAsync, 11020, _ptsz, 4)                      \
    X(cuMemCreate, cuMemCreate, 10020, , 4)                                                        \
    X(cuMemMap, cuMemMap, 10020, , 5)                                                              \
    X(cuMemSetAccess, cuMemSetAccess, 10020, , 4)                                                  \
    X(cuMemHostRegister_v2, cuMemHostRegister, 6050, , 3)                                          \
    X(cuArrayCreate_v2, cuArrayCreate, 3020, , 2)                                                  \
    X(cuArray3DCreate_v2, cuArray3DCreate, 3020, , 2)                                              \
    X(cuMipmappedArrayCreate, cuMipmappedArrayCreate, 5000, , 3)                                   \
    X(cuCtxSetLimit, cuCtxSetLimit, 3010, , 2)                                                     \
    X(cuGreenCtxCreate, cuGreenCtxCreate, 12040, , 4)                                              \
    X(cuStreamCreate, cuStreamCreate, 2000, , 2)                                                   \
    X(cuStreamCreateWithPriority, cuStreamCreateWithPriority, 5050, , 3)                           \
    X(cuModuleLoad, cuModuleLoad, 2000, , 2)                                                       \
    X(cuModuleLoadData, cuModuleLoadData, 2000, , 2)                                               \
    X(cuModuleLoadDataEx, cuModuleLoadDataEx, 2010, , 5)                                           \
    X(cuModuleLoadFatBinary, cuModuleLoadFatBinary, 2000, , 2)                                     \
    X(cuModuleGetFunction, cuModuleGetFunction, 2000, , 3)                                         \
    X(cuModuleGetGlobal_v2, cuModuleGetGlobal, 3020, , 4)                                          \
    X(cuLibraryLoadData, cuLibraryLoadData, 12000, , 8)                                            \
    X(cuLibraryLoadFromFile, cuLibraryLoadFromFile, 12000, , 8)                                    \
    X(cuLibraryGetModule, cuLibraryGetModule, 12000, , 2)                                          \
    X(cuLibraryGetGlobal, cuLibraryGetGlobal, 12000, , 4)                                          \
    X(cuKernelGetFunction, cuKernelGetFunction, 12000, , 2)                                        \
    X(cuFuncLoad, cuFuncLoad, 12040, , 1)                                                          \
    X(cuLaunchKernel, cuLaunchKernel, 4000, , 11)                                                  \
    X(cuLaunchKernel_ptsz, cuLaunchKernel, 7000, _ptsz, 11)                                        \
    X(cuLaunchKernelEx, cuLaunchKernelEx, 11060, , 4)                                              \
    X(cuLaunchKernelEx_ptsz, cuLaunchKernelEx, 11060, _ptsz, 4)                                    \
    X(cuLaunchCooperativeKernel, cuLaunchCooperativeKernel, 9000, , 10)                            \
    X(cuLaunchCooperativeKernel_ptsz, cuLaunchCooperativeKernel, 9000, _ptsz, 10)                  \
    X(cuGraphInstantiate, cuGraphInstantiate, 10000, , 5)                                          \
    X(cuGraphInstantiate_v2, cuGraphInstantiate, 11000, , 5)                                       \
    X(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, 11040, , 3)                        \
    X(cuGraphInstantiateWithParams, cuGraphInstantiateWithParams, 12000, , 3)                      \
    X(cuGraphInstantiateWithParams_ptsz, cuGraphInstantiateWithParams, 12000, _ptsz, 3)            \
    X(cuGraphUpload, cuGraphUpload, 11010, , 2)                                                    \
    X(cuGraphUpload_ptsz, cuGraphUpload, 11010, _ptsz, 2)                                          \
    X(cuGraphLaunch, cuGraphLaunch, 10000, , 2)                                                    \
    X(cuGraphLaunch_ptsz, cuGraphLaunch, 10000, _ptsz, 2)

/* The functions that the drop-in only calls. */
#define MTP_USED_CALLS(X)                                                                          \
    X(cuDriverGetVersion, )                                                                        \
    X(cuDevicePrimaryCtxGetState, )                                                                \
    X(cuCtxGetCurrent, )                                                                           \
    X(cuCtxGetDevice, )                                                                            \
    X(cuCtxPushCurrent_v2, )                                                                       \
    X(cuCtxPopCurrent_v2, )                                                                        \
    X(cuCtxSynchronize, )                                                                          \
    X(cuCtxRecordEvent, )                                                                          \
    X(cuEventCreate, )                                                                             \
    X(cuEventQuery, )                                                                              \
    X(cuEventDestroy_v2, )                                                                         \
    X(cuStreamGetCtx, )                                                                            \
    X(cuStreamIsCapturing, )

/* NOLINTBEGIN(readability-redundant-declaration): the test includes cuda.h first. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
#pragma GCC visibility push(default)

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags);
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             unsigned *status);

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size);
CUresult cuMemFree_v2(CUdeviceptr address);
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream);
CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream);
CUresult cuMemAllocHost_v2(void **address, size_t size);
CUresult cuMemHostAlloc(void **address, size_t size, unsigned flags);
CUresult cuMemFreeHost(void *address);
CUresult cuMemGetInfo_v2(size_t *available, size_t *total);

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address);
CUresult cuMemHostGetFlags(unsigned *flags, void *address);
CUresult cuPointerGetAttribute(void *value, unsigned attribute, CUdeviceptr address);
CUresult cuPointerGetAttributes(unsigned count, unsigned *attributes, void **values,
                                CUdeviceptr address);
CUresult cuPointerSetAttribute(const void *value, unsigned attribute, CUdeviceptr address);

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address);
CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags);
CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags);

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice device);
CUresult cuDevicePrimaryCtxRelease(CUdevice device);
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device);
CUresult cuDevicePrimaryCtxReset(CUdevice device);
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device);
CUresult cuCtxCreate_v2(CUcontext *handle, unsigned flags, CUdevice device);
CUresult cuCtxCreate_v3(CUcontext *handle, CUexecAffinityParam *affinities, int count,
                        unsigned flags, CUdevice device);
CUresult cuCtxCreate_v4(CUcontext *handle, CUctxCreateParams *parameters, unsigned flags,
                        CUdevice device);
CUresult cuCtxDestroy(CUcontext handle);
CUresult cuCtxDestroy_v2(CUcontext handle);
CUresult cuCtxAttach(CUcontext *handle, unsigned flags);
CUresult cuCtxDetach(CUcontext handle);
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags);

CUresult cuStreamBeginCapture(CUstream stream);
CUresult cuStreamBeginCapture_ptsz(CUstream stream);
CUresult cuStreamBeginCapture_v2(CUstream stream, unsigned mode);
CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, unsigned mode);
CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *nodes,
                                     const CUgraphEdgeData *edges, size_t count, unsigned mode);
CUresult cuStreamBeginCaptureToGraph_ptsz(CUstream stream, CUgraph graph, const CUgraphNode *nodes,
                                          const CUgraphEdgeData *edges, size_t count,
                                          unsigned mode);
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph);
CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph);
CUresult cuStreamDestroy(CUstream stream);
CUresult cuStreamDestroy_v2(CUstream stream);

CUresult cuDriverGetVersion(int *version);
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *is_active);
CUresult cuCtxGetCurrent(CUcontext *handle);
CUresult cuCtxGetDevice(CUdevice *device);
CUresult cuCtxPushCurrent_v2(CUcontext handle);
CUresult cuCtxPopCurrent_v2(CUcontext *handle);
CUresult cuCtxSynchronize(void);
CUresult cuCtxRecordEvent(CUcontext handle, CUevent event);
CUresult cuEventCreate(CUevent *event, unsigned flags);
CUresult cuEventQuery(CUevent event);
CUresult cuEventDestroy_v2(CUevent event);
CUresult cuStreamGetCtx(CUstream stream, CUcontext *handle);
CUresult cuStreamIsCapturing(CUstream stream, unsigned *status);

/* Repeats `each` for the parameters a to k. */
#define MTP_LIST_1(each) each(a)
#define MTP_LIST_2(each) MTP_LIST_1(each), each(b)
#define MTP_LIST_3(each) MTP_LIST_2(each), each(c)
#define MTP_LIST_4(each) MTP_LIST_3(each), each(d)
#define MTP_LIST_5(each) MTP_LIST_4(each), each(e)
#define MTP_LIST_8(each) MTP_LIST_5(each), each(f), each(g), each(h)
#define MTP_LIST_10(each) MTP_LIST_8(each), each(i), each(j)
#define MTP_LIST_11(each) MTP_LIST_10(each), each(k)

/* On x86-64 and AArch64, each integer or pointer takes one register or one word of the stack. So a
 * function that only passes its arguments on need not know their types. */
#define MTP_WORD(name) uintptr_t name
#ifndef CUDA_VERSION
#define MTP_DECLARE_RETRIED(symbol, name, version, variant, count)                                 \
    CUresult symbol(MTP_LIST_##count(MTP_WORD));
MTP_RETRIED_CALLS(MTP_DECLARE_RETRIED)
#endif

#pragma GCC visibility pop
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
/* NOLINTEND(readability-redundant-declaration) */

/* In the _ptsz variant of a call, the null stream is the calling thread's own. */
static inline CUstream mtp_per_thread_stream(CUstream stream)
{
    return stream ? stream : MTP_CU_STREAM_PER_THREAD;
}

#endif
