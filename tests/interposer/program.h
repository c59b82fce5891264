/* What the test programs share. They find the driver's functions as
 * the CUDA runtime does: with one dlsym(), and then with cuGetProcAddress(). */
#ifndef TESTS_INTERPOSER_PROGRAM_H
#define TESTS_INTERPOSER_PROGRAM_H

#include "support/tap.h"

#include <cuda.h>
#include <stdbool.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* cuda.h turns each name into the symbol of the version given here. */
#define PROGRAM_CALLS(X)                                                                           \
    X(cuInit, 2000)                                                                                \
    X(cuDeviceGetCount, 2000)                                                                      \
    X(cuDeviceCanAccessPeer, 4000)                                                                 \
    X(cuDevicePrimaryCtxRetain, 7000)                                                              \
    X(cuDevicePrimaryCtxRelease, 7000)                                                             \
    X(cuDevicePrimaryCtxReset, 7000)                                                               \
    X(cuCtxDestroy, 4000)                                                                          \
    X(cuCtxSetCurrent, 4000)                                                                       \
    X(cuCtxGetCurrent, 4000)                                                                       \
    X(cuCtxSynchronize, 2000)                                                                      \
    X(cuCtxEnablePeerAccess, 4000)                                                                 \
    X(cuMemAlloc, 3020)                                                                            \
    X(cuMemAllocPitch, 3020)                                                                       \
    X(cuMemFree, 3020)                                                                             \
    X(cuMemFreeAsync, 11020)                                                                       \
    X(cuMemAllocHost, 3020)                                                                        \
    X(cuMemHostAlloc, 2020)                                                                        \
    X(cuMemHostGetFlags, 2030)                                                                     \
    X(cuMemFreeHost, 2000)                                                                         \
    X(cuMemGetInfo, 3020)                                                                          \
    X(cuMemGetAddressRange, 3020)                                                                  \
    X(cuMemCreate, 10020)                                                                          \
    X(cuMemRelease, 10020)                                                                         \
    X(cuMemcpyAsync, 4000)                                                                         \
    X(cuMemsetD8Async, 3020)                                                                       \
    X(cuPointerGetAttribute, 4000)                                                                 \
    X(cuPointerGetAttributes, 7000)                                                                \
    X(cuPointerSetAttribute, 6000)                                                                 \
    X(cuIpcGetMemHandle, 4010)                                                                     \
    X(cuIpcOpenMemHandle, 11000)                                                                   \
    X(cuIpcCloseMemHandle, 4010)                                                                   \
    X(cuStreamCreate, 2000)                                                                        \
    X(cuStreamDestroy, 4000)                                                                       \
    X(cuStreamSynchronize, 2000)                                                                   \
    X(cuStreamBeginCapture, 10010)                                                                 \
    X(cuStreamEndCapture, 10000)                                                                   \
    X(cuGraphDestroy, 10000)

#define PROGRAM_FIELD(name, version) __typeof__(name) *(name);

typedef CUresult get_proc_address_fn(const char *name, void **function, int version, uint64_t flags,
                                     unsigned *status);

extern struct driver {
    PROGRAM_CALLS(PROGRAM_FIELD)
    CUresult (*create_context)(CUcontext *context, unsigned flags, CUdevice device);
    get_proc_address_fn *get_proc_address;
    bool is_simulated;
} driver;

/* Fails the case unless the call succeeds. */
#define MUST_CALL(name, ...) CHECK_EQ(driver.name(__VA_ARGS__), CUDA_SUCCESS)

/* Loads the driver, and makes the first device's primary context current. */
CUcontext start_program(void);
CUcontext use_device(CUdevice device);

/* Whether LD_PRELOAD names the drop-in, and whether a function is in it. */
bool is_preloaded(void);
bool is_in_drop_in(const void *function);

CUdeviceptr must_alloc(size_t size);
void *must_alloc_pinned(size_t size);
/* One that has no order with the default stream. */
CUstream new_stream(void);
size_t free_bytes(void);

/* Both wait for their work. */
void fill(CUdeviceptr block, size_t size, unsigned char byte);
void check_filled(CUdeviceptr block, size_t size, unsigned char byte);

#endif
