/* What every call of the runtime goes through: its start, the thread's device and the last error.
 * Allocators call these on their fast paths, so they do not take the model's lock. */
#include "sim/runtime/runtime.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum sim_result runtime_start(void)
{
    model_thread.in_runtime = true;
    return model_is_running() ? SIM_OK : model_init();
}

void *runtime_find_in_driver(const char *symbol)
{
    void *function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), symbol);
    REQUIRE(function, "the driver lacks %s", symbol);
    return function;
}

enum sim_result runtime_result_of(CUresult code)
{
    for (enum sim_result result = SIM_OK; result < SIM_RESULTS; result++)
        if (answer(result) == code)
            return result;
    return SIM_UNKNOWN_ERROR;
}

/* The model keeps the runtime's one reference itself, so the retain is only there to be seen. */
enum sim_result runtime_use_device(int device)
{
    static atomic_bool was_retained[SIM_MAX_DEVICES];
    TRY(model_use_device(device));
    if (was_retained[device])
        return SIM_OK;
    CUcontext context;
    TRY(THROUGH_DRIVER(cuDevicePrimaryCtxRetain, &context, device));
    was_retained[device] = true;
    return model_release(device);
}

enum sim_result runtime_enter(void)
{
    TRY(runtime_start());
    return model_thread.context < 0 ? runtime_use_device(0) : SIM_OK;
}

cudaError_t runtime_leave(enum sim_result result)
{
    model_thread.in_runtime = false;
    return (cudaError_t)answer(result == SIM_NOT_READY ? result : model_remember(result));
}

/* The vendor names the parameters in another style. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

cudaError_t cudaGetLastError(void)
{
    return (cudaError_t)answer(model_take_last_error());
}

cudaError_t cudaPeekAtLastError(void)
{
    return (cudaError_t)answer(model_thread.last_error);
}

/* The real one takes a lock that all threads share: 45 ns on one thread, and 1,279 ns on 16. */
cudaError_t cudaGetDevice(int *device)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    *device = model_thread.context < 0 ? 0 : model_thread.context % SIM_MAX_DEVICES;
    pthread_mutex_unlock(&lock);
    return RUNTIME_WITHOUT_CONTEXT(SIM_OK);
}

cudaError_t cudaSetDevice(int device)
{
    return RUNTIME_WITHOUT_CONTEXT(runtime_use_device(device));
}

cudaError_t cudaGetDeviceCount(int *count)
{
    cudaError_t error = RUNTIME_WITHOUT_CONTEXT(SIM_OK);
    *count = error ? 0 : sim_machine()->devices;
    return error;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(enum cudaStreamCaptureMode *mode)
{
    int previous = model_thread.capture_mode;
    model_thread.capture_mode = (int)*mode;
    *mode = (enum cudaStreamCaptureMode)previous;
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version)
{
    return (cudaError_t)cuDriverGetVersion(version);
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
    *version = CUDART_VERSION;
    return cudaSuccess;
}

/* NVRTC asks for the driver's private calls, and does without them. */
CUresult cuGetExportTable(const void **table, const CUuuid *id)
{
    (void)id;
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* The newest version of a call, which is the one that cuda.h names, but for this exception. */
static void *driver_function(const char *name, unsigned version)
{
    char newer[128];
    snprintf(newer, sizeof newer, "%s_v2", name);
    void *function = dlsym(RTLD_DEFAULT, newer);
    if (!function || (function == (void *)cuStreamGetCtx_v2 && version < 12050))
        function = dlsym(RTLD_DEFAULT, name);
    return function;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *status)
{
    REQUIRE(flags != cudaEnablePerThreadDefaultStream, "calls ending in _ptsz are not simulated");
    *function = driver_function(name, version);
    if (status)
        *status = *function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound;
    return RUNTIME_WITHOUT_CONTEXT(SIM_OK);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
