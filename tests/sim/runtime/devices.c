/* What the devices are: each much like an A100, for which PyTorch has kernels and needs no cuDNN.
 */
#include "sim/runtime/runtime.h"

#include <limits.h>
#include <stdio.h>

static const struct cudaDeviceProp every_device = {
    .name = "Simulated GPU",
    .major = 8,
    .multiProcessorCount = 108,
    .warpSize = 32,
    .maxThreadsPerBlock = 1024,
    .maxThreadsPerMultiProcessor = 2048,
    .maxBlocksPerMultiProcessor = 32,
    .maxThreadsDim = {1024, 1024, 64},
    .maxGridSize = {INT_MAX, 65535, 65535},
    .regsPerBlock = 65536,
    .regsPerMultiprocessor = 65536,
    .sharedMemPerBlock = 48 << 10,
    .sharedMemPerBlockOptin = 163 << 10,
    .sharedMemPerMultiprocessor = 164 << 10,
    .totalConstMem = 64 << 10,
    .l2CacheSize = 40 << 20,
    .memPitch = INT_MAX,
    .memoryBusWidth = 5120,
    .textureAlignment = 512,
    .texturePitchAlignment = 32,
    .asyncEngineCount = 2,
    .canMapHostMemory = 1,
    .concurrentKernels = 1,
    .cooperativeLaunch = 1,
    .hostRegisterSupported = 1,
    .ipcEventSupported = 1,
    .streamPrioritiesSupported = 1,
    .unifiedAddressing = 1,
};

/* The driver numbers its attributes as the runtime does. */
static bool find_attribute(int attribute, int device, int *value)
{
    const struct cudaDeviceProp *it = &every_device;
    const int known[][2] = {
        {cudaDevAttrComputeCapabilityMajor, it->major},
        {cudaDevAttrComputeCapabilityMinor, it->minor},
        {cudaDevAttrMultiProcessorCount, it->multiProcessorCount},
        {cudaDevAttrWarpSize, it->warpSize},
        {cudaDevAttrMaxThreadsPerBlock, it->maxThreadsPerBlock},
        {cudaDevAttrMaxThreadsPerMultiProcessor, it->maxThreadsPerMultiProcessor},
        {cudaDevAttrMaxBlocksPerMultiprocessor, it->maxBlocksPerMultiProcessor},
        {cudaDevAttrMaxBlockDimX, it->maxThreadsDim[0]},
        {cudaDevAttrMaxBlockDimY, it->maxThreadsDim[1]},
        {cudaDevAttrMaxBlockDimZ, it->maxThreadsDim[2]},
        {cudaDevAttrMaxGridDimX, it->maxGridSize[0]},
        {cudaDevAttrMaxGridDimY, it->maxGridSize[1]},
        {cudaDevAttrMaxGridDimZ, it->maxGridSize[2]},
        {cudaDevAttrMaxRegistersPerBlock, it->regsPerBlock},
        {cudaDevAttrMaxRegistersPerMultiprocessor, it->regsPerMultiprocessor},
        {cudaDevAttrMaxSharedMemoryPerBlock, (int)it->sharedMemPerBlock},
        {cudaDevAttrMaxSharedMemoryPerBlockOptin, (int)it->sharedMemPerBlockOptin},
        {cudaDevAttrMaxSharedMemoryPerMultiprocessor, (int)it->sharedMemPerMultiprocessor},
        {cudaDevAttrL2CacheSize, it->l2CacheSize},
        {cudaDevAttrGlobalMemoryBusWidth, it->memoryBusWidth},
        {cudaDevAttrCanMapHostMemory, it->canMapHostMemory},
        {cudaDevAttrCooperativeLaunch, it->cooperativeLaunch},
        {cudaDevAttrHostRegisterSupported, it->hostRegisterSupported},
        {cudaDevAttrIpcEventSupport, it->ipcEventSupported},
        {cudaDevAttrUnifiedAddressing, it->unifiedAddressing},
        {cudaDevAttrClockRate, 1000000},
        {cudaDevAttrMemoryClockRate, 1000000},
        {cudaDevAttrPciBusId, device + 1},
        {cudaDevAttrComputeMode, cudaComputeModeDefault},
        {cudaDevAttrIntegrated, 0},
        {cudaDevAttrManagedMemory, 0},
        {cudaDevAttrConcurrentManagedAccess, 0},
        {cudaDevAttrPageableMemoryAccess, 0},
        {cudaDevAttrMemoryPoolsSupported, 0},
        {CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED, 0},
        {CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED, 0},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (known[i][0] == attribute) {
            *value = known[i][1];
            return true;
        }
    return false;
}

__attribute__((constructor)) static void tell_the_driver(void)
{
    cuda_more_attributes = find_attribute;
}

static enum sim_result check_device(int device)
{
    return device >= 0 && device < sim_machine()->devices ? SIM_OK : SIM_INVALID_DEVICE;
}

/* The driver takes the peer's context, so this starts that device too. */
static enum sim_result enable_peer(int peer, unsigned flags)
{
    int own = model_thread.context;
    TRY(runtime_use_device(peer));
    model_thread.context = own;
    return THROUGH_DRIVER(cuCtxEnablePeerAccess, cuda_context_handle(peer), flags);
}

/* The vendor names the parameters in another style. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int device)
{
    cudaError_t error = RUNTIME_WITHOUT_CONTEXT(check_device(device));
    *properties = every_device;
    properties->totalGlobalMem = sim_machine()->device_memory;
    properties->pciBusID = device + 1;
    properties->uuid.bytes[0] = (char)(device + 1);
    return error;
}

/* Unlike the driver's, it returns an error for an unknown attribute: CuPy tries them all. */
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
    return RUNTIME_WITHOUT_CONTEXT(
        find_attribute((int)attribute, device, value) ? check_device(device) : SIM_INVALID_VALUE);
}

cudaError_t cudaDeviceGetPCIBusId(char *text, int size, int device)
{
    snprintf(text, (size_t)size, "0000:%02x:00.0", (unsigned)device + 1);
    return RUNTIME_WITHOUT_CONTEXT(check_device(device));
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
    cudaError_t error = RUNTIME_WITHOUT_CONTEXT(check_device(device) ?: check_device(peer));
    *can = device != peer && sim_machine()->peer_access;
    return error;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags)
{
    return RUNTIME(enable_peer(peer, flags));
}

cudaError_t cudaDeviceSynchronize(void)
{
    return RUNTIME(model_synchronize());
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
