#include "interposer/program.h"

#include "sim/sim.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

struct driver driver;

static void look_up(const char *name, int version, void *place)
{
    void *function = NULL;
    CHECK_EQ(driver.get_proc_address(name, &function, version, 0, NULL), CUDA_SUCCESS);
    if (!function)
        tap_fail(__FILE__, __LINE__, "the driver has no %s", name);
    memcpy(place, (const void *)&function, sizeof function);
}

#define LOOK_UP(name, version) look_up(#name, version, (void *)&driver.name);

CUcontext start_program(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        tap_fail(__FILE__, __LINE__, "%s", dlerror());
    __typeof__(sim_machine) *simulated = dlsym(library, "sim_machine");
    driver.is_simulated = simulated != NULL;
    if (simulated)
        simulated()->serves_programs = true;
    driver.get_proc_address = dlsym(library, "cuGetProcAddress_v2");
    CHECK(driver.get_proc_address);
    look_up("cuGetProcAddress", 12000, (void *)&driver.get_proc_address);
    PROGRAM_CALLS(LOOK_UP)
    look_up("cuCtxCreate", 3020, (void *)&driver.create_context);
    CHECK_EQ(is_in_drop_in((void *)driver.cuMemAlloc), is_preloaded());
    MUST_CALL(cuInit, 0);
    return use_device(0);
}

CUcontext use_device(CUdevice device)
{
    CUcontext context;
    MUST_CALL(cuDevicePrimaryCtxRetain, &context, device);
    MUST_CALL(cuCtxSetCurrent, context);
    return context;
}

bool is_preloaded(void)
{
    const char *libraries = getenv("LD_PRELOAD");
    return libraries && strstr(libraries, "libmtpool-cuda");
}

bool is_in_drop_in(const void *function)
{
    Dl_info info;
    return dladdr(function, &info) && strstr(info.dli_fname, "libmtpool-cuda");
}

CUdeviceptr must_alloc(size_t size)
{
    CUdeviceptr block;
    MUST_CALL(cuMemAlloc, &block, size);
    return block;
}

void *must_alloc_pinned(size_t size)
{
    void *block;
    MUST_CALL(cuMemHostAlloc, &block, size, 0);
    return block;
}

CUstream new_stream(void)
{
    CUstream stream;
    MUST_CALL(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    return stream;
}

size_t free_bytes(void)
{
    size_t available;
    size_t total;
    MUST_CALL(cuMemGetInfo, &available, &total);
    CHECK_LE(available, total);
    return available;
}

void fill(CUdeviceptr block, size_t size, unsigned char byte)
{
    MUST_CALL(cuMemsetD8Async, block, byte, size, NULL);
    MUST_CALL(cuStreamSynchronize, NULL);
}

void check_filled(CUdeviceptr block, size_t size, unsigned char byte)
{
    unsigned char *copy = malloc(size);
    CHECK(copy);
    MUST_CALL(cuMemcpyAsync, (uintptr_t)copy, block, size, NULL);
    MUST_CALL(cuStreamSynchronize, NULL);
    CHECK_EQ(copy[0], byte);
    CHECK(memcmp(copy, copy + 1, size - 1) == 0);
    free(copy);
}
