/* cuGetProcAddress. It knows the calls that the tests of the drop-in cudaMalloc look up, each from
 * the version that cudaTypedefs.h gives. A driver from 14000 on stands for the future: it has a new
 * cuMemFree. */
#include "sim/cuda_face.h"

#include <string.h>

#undef cuGetProcAddress

enum {
    FUTURE = 14000,
    PER_THREAD_FLAG = 2,
    NOT_FOUND = 1,
    TOO_EARLY = 2
};

/* cuda.h declares these only for the driver's own build, or not in every toolkit. */
CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device);
CUresult cuMemFreeAsync_ptsz(CUdeviceptr base, CUstream stream);
CUresult cuStreamBeginCapture_v2_ptsz(CUstream stream, CUstreamCaptureMode mode);
CUresult cuStreamEndCapture_ptsz(CUstream stream, CUgraph *graph);
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags);
/* NOLINTNEXTLINE(readability-redundant-declaration) */
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             unsigned *status);

static void (*_Atomic watcher)(const char *name, int version, void **place);

static CUresult not_simulated(void)
{
    model_misuse("this version of a call is not simulated");
}

static CUresult future_free(CUdeviceptr base, unsigned flags)
{
    return flags ? CUDA_ERROR_INVALID_VALUE : cuMemFree(base);
}

/* clang-format off */
#define CALL(name, version) {#name, version, false, (void *)(name)}
/* clang-format on */

/* The versions of a name are in ascending order. */
static const struct entry {
    const char *name;
    int version;
    bool is_per_thread;
    void *function;
} entries[] = {
    CALL(cuGetProcAddress, 11030),
    {"cuGetProcAddress", 12000, false, (void *)cuGetProcAddress_v2},
    CALL(cuInit, 2000),
    CALL(cuDriverGetVersion, 2020),
    CALL(cuDeviceGetCount, 2000),
    CALL(cuDeviceCanAccessPeer, 4000),
    CALL(cuDevicePrimaryCtxRetain, 7000),
    CALL(cuDevicePrimaryCtxRelease, 7000),
    CALL(cuDevicePrimaryCtxReset, 7000),
    {"cuCtxCreate", 3020, false, (void *)cuCtxCreate_v2},
    {"cuCtxCreate", 11040, false, (void *)not_simulated},
    CALL(cuCtxDestroy, 4000),
    CALL(cuCtxSetCurrent, 4000),
    CALL(cuCtxGetCurrent, 4000),
    CALL(cuCtxSynchronize, 2000),
    {"cuCtxSynchronize", 13000, false, (void *)not_simulated},
    CALL(cuCtxEnablePeerAccess, 4000),
    {"cuMemAlloc", 2000, false, (void *)not_simulated},
    CALL(cuMemAlloc, 3020),
    CALL(cuMemAllocPitch, 3020),
    {"cuMemFree", 2000, false, (void *)not_simulated},
    CALL(cuMemFree, 3020),
    {"cuMemFree", FUTURE, false, (void *)future_free},
    CALL(cuMemFreeAsync, 11020),
    {"cuMemFreeAsync", 11020, true, (void *)cuMemFreeAsync_ptsz},
    CALL(cuMemAllocHost, 3020),
    CALL(cuMemHostAlloc, 2020),
    CALL(cuMemHostGetFlags, 2030),
    CALL(cuMemFreeHost, 2000),
    CALL(cuMemGetInfo, 3020),
    CALL(cuMemGetAddressRange, 3020),
    CALL(cuMemCreate, 10020),
    CALL(cuMemRelease, 10020),
    CALL(cuMemcpyAsync, 4000),
    CALL(cuMemsetD8Async, 3020),
    CALL(cuPointerGetAttribute, 4000),
    CALL(cuPointerGetAttributes, 7000),
    CALL(cuPointerSetAttribute, 6000),
    CALL(cuIpcGetMemHandle, 4010),
    CALL(cuIpcOpenMemHandle, 4010),
    CALL(cuIpcCloseMemHandle, 4010),
    CALL(cuStreamCreate, 2000),
    CALL(cuStreamDestroy, 4000),
    CALL(cuStreamSynchronize, 2000),
    CALL(cuStreamBeginCapture, 10010),
    {"cuStreamBeginCapture", 10010, true, (void *)cuStreamBeginCapture_v2_ptsz},
    CALL(cuStreamEndCapture, 10000),
    {"cuStreamEndCapture", 10000, true, (void *)cuStreamEndCapture_ptsz},
    CALL(cuGraphDestroy, 10000),
};

void sim_watch_lookups(void (*watch)(const char *name, int version, void **place))
{
    watcher = watch;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             unsigned *status)
{
    if (watcher)
        watcher(name, version, function);
    if (!name || !function || version > sim_machine()->driver_version || flags > PER_THREAD_FLAG)
        return CUDA_ERROR_INVALID_VALUE;
    unsigned verdict = NOT_FOUND;
    *function = NULL;
    for (const struct entry *it = entries; it < entries + sizeof entries / sizeof *entries; it++) {
        if (strcmp(it->name, name) != 0)
            continue;
        verdict = TOO_EARLY;
        if (it->version <= version && (!it->is_per_thread || flags == PER_THREAD_FLAG))
            *function = it->function;
    }
    if (status)
        *status = *function ? 0 : verdict;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
    return cuGetProcAddress_v2(name, function, version, flags, NULL);
}
