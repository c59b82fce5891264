/* The memory calls of libcuda.so.1. */
#include "sim/cuda_face.h"

#include <string.h>

/* cuda.h names the parameters in another style. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

CUresult cuMemAlloc(CUdeviceptr *base, size_t size)
{
    void *memory = NULL;
    enum sim_result result = model_alloc(&memory, size);
    *base = (uintptr_t)memory;
    return answer(result);
}

CUresult cuMemFree(CUdeviceptr base)
{
    return answer(model_free((void *)base));
}

CUresult cuMemHostAlloc(void **base, size_t size, unsigned flags)
{
    if (flags >
        (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED))
        return CUDA_ERROR_INVALID_VALUE;
    enum sim_result result = model_alloc_pinned(base, size, flags & CU_MEMHOSTALLOC_PORTABLE);
    return answer(result == SIM_OK ? model_set_host_flags(*base, flags) : result);
}

CUresult cuMemFreeHost(void *base)
{
    return answer(model_free_pinned(base));
}

CUresult cuMemHostRegister(void *base, size_t size, unsigned flags)
{
    REQUIRE(flags & CU_MEMHOSTREGISTER_PORTABLE, "memory for one context is not simulated");
    return sim_machine()->registers_host_memory ? answer(model_register(base, size))
                                                : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemHostUnregister(void *base)
{
    return answer(model_unregister(base));
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    return answer(model_memory_info(available, total));
}

static int device_of(const CUmemLocation *location)
{
    REQUIRE(location->type == CU_MEM_LOCATION_TYPE_DEVICE && location->id >= 0 &&
                location->id < sim_machine()->devices,
            "the location is no device");
    return location->id;
}

static int device_for(const CUmemAllocationProp *properties)
{
    REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED && !properties->win32HandleMetaData,
            "bad allocation properties");
    return device_of(&properties->location);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option)
{
    (void)option;
    device_for(properties);
    *granularity = SIM_PAGE;
    return sim_machine()->virtual_memory ? answer(model_query()) : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemAddressReserve(CUdeviceptr *base, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags)
{
    (void)hint;
    REQUIRE(flags == 0, "cuMemAddressReserve takes no flags");
    void *range = NULL;
    enum sim_result result = model_reserve(&range, size, alignment);
    *base = (uintptr_t)range;
    return answer(result);
}

CUresult cuMemAddressFree(CUdeviceptr base, size_t size)
{
    return answer(model_unreserve((void *)base, size));
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags)
{
    REQUIRE(flags == 0, "cuMemCreate takes no flags");
    if (properties->requestedHandleTypes > CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return CUDA_ERROR_NOT_SUPPORTED;
    struct model_page_traits traits = {
        .size = size,
        .device = device_for(properties),
        .rdma = properties->allocFlags.gpuDirectRDMACapable,
        .exportable = properties->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
    };
    struct model_page *page = NULL;
    enum sim_result result = model_page_create(&page, traits);
    *handle = (uintptr_t)page;
    return answer(result);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    return answer(model_page_release((struct model_page *)handle));
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    REQUIRE(offset == 0 && flags == 0, "cuMemMap takes no offset and no flags");
    return answer(model_map((void *)address, size, (struct model_page *)handle));
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
    return answer(model_unmap((void *)address, size));
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count)
{
    unsigned granted = 0;
    unsigned revoked = 0;
    for (size_t i = 0; i < count; i++) {
        bool writable = access[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        *(writable ? &granted : &revoked) |= 1U << device_of(&access[i].location);
    }
    return answer(model_set_access((void *)address, size, granted, revoked));
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    struct model_page *page = NULL;
    enum sim_result result = model_page_retain(&page, address);
    *handle = (uintptr_t)page;
    return answer(result);
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                CUmemGenericAllocationHandle handle)
{
    struct model_page_traits traits = {0};
    enum sim_result result = model_page_describe((struct model_page *)handle, &traits);
    *properties = (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = traits.exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = traits.device},
        .allocFlags.gpuDirectRDMACapable = traits.rdma,
    };
    return answer(result);
}

CUresult cuMemExportToShareableHandle(void *descriptor, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    REQUIRE(flags == 0, "cuMemExportToShareableHandle takes no flags");
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return CUDA_ERROR_NOT_SUPPORTED;
    return answer(model_page_export((struct model_page *)handle, descriptor));
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor,
                                        CUmemAllocationHandleType type)
{
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return CUDA_ERROR_NOT_SUPPORTED;
    struct model_page *page = NULL;
    enum sim_result result = model_page_import(&page, (int)(intptr_t)descriptor);
    *handle = (uintptr_t)page;
    return answer(result);
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    struct model_extent extent = {0};
    enum sim_result result = model_locate((void *)address, &extent);
    if (result == SIM_OK && extent.device == MODEL_PAGEABLE)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = extent.start;
    if (size)
        *size = extent.size;
    return answer(result);
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr base)
{
    struct model_ticket ticket = {0};
    enum sim_result result = model_share((void *)base, &ticket);
    *handle = (CUipcMemHandle){0};
    memcpy(handle, &ticket, sizeof ticket);
    return answer(result);
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *base, CUipcMemHandle handle, unsigned flags)
{
    REQUIRE(flags <= CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, "cuIpcOpenMemHandle with flags %u", flags);
    struct model_ticket ticket;
    memcpy(&ticket, &handle, sizeof ticket);
    void *memory = NULL;
    enum sim_result result = model_open_shared(&memory, ticket);
    *base = (uintptr_t)memory;
    return answer(result);
}

CUresult cuIpcCloseMemHandle(CUdeviceptr base)
{
    return answer(model_close_shared((void *)base));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
