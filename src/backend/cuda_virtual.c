/* CUDA's virtual memory.
 *
 * The driver unmaps only whole mappings, and a pool may decommit any page, so each page is a
 * mapping of its own. Its handle is released at once: the mapping keeps the memory, and nothing
 * needs to be remembered. */
#include "backend/cuda_api.h"
#include "base/error.h"

enum {
    FEW_PAGES = 16
};

static CUmemAllocationProp page_properties(const struct mtp_device_place *place)
{
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = place->home},
        .allocFlags = {.gpuDirectRDMACapable = place->pages_allow_rdma},
    };
}

static mtpool_status map_page(const struct mtp_device_place *place, CUdeviceptr page)
{
    CUmemAllocationProp properties = page_properties(place);
    CUmemGenericAllocationHandle handle;
    mtpool_status status = CUDA_CALL(cuMemCreate, &handle, place->page_size, &properties, 0);
    if (status != MTPOOL_OK)
        return status;
    status = CUDA_CALL(cuMemMap, page, place->page_size, 0, handle, 0);
    mtp_cuda.cuMemRelease(handle);
    return status;
}

/* Goes on past a failure, to give back all it can. */
static void unmap_pages(const struct mtp_device_place *place, CUdeviceptr start, size_t size)
{
    for (size_t done = 0; done < size; done += place->page_size)
        mtp_cuda.cuMemUnmap(start + done, place->page_size);
}

static mtpool_status grant_access(const struct mtp_device_place *place, CUdeviceptr start,
                                  size_t size)
{
    CUmemAccessDesc access[MTP_MAX_DEVICES];
    size_t count = 0;
    for (mtp_device_set left = place->page_access; left;)
        access[count++] = (CUmemAccessDesc){
            .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = mtp_next_device(&left)},
            .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
    return CUDA_CALL(cuMemSetAccess, start, size, access, count);
}

/* Page by page, a hopeless commit would take the whole device from everybody before it failed. */
static mtpool_status refuse_hopeless(const struct mtp_device_place *place, size_t size)
{
    size_t available;
    size_t total;
    if (size <= FEW_PAGES * place->page_size ||
        mtp_cuda.cuMemGetInfo(&available, &total) != CUDA_SUCCESS || size <= available)
        return MTPOOL_OK;
    return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "cuMemGetInfo: %zu bytes are free, %zu are needed",
                          available, size);
}

static mtpool_status map_pages(const struct mtp_device_place *place, CUdeviceptr start, size_t size)
{
    size_t mapped = 0;
    mtpool_status status = refuse_hopeless(place, size);
    while (status == MTPOOL_OK && mapped < size) {
        status = map_page(place, start + mapped);
        if (status == MTPOOL_OK)
            mapped += place->page_size;
    }
    if (status == MTPOOL_OK)
        status = grant_access(place, start, size);
    if (status != MTPOOL_OK)
        unmap_pages(place, start, mapped);
    return status;
}

/* After a failure the pool goes on using the whole range, so the pages that went are put back.
 * Where they cannot be, it is safer to lose a page than to hand out addresses without one. */
static mtpool_status unmap_all_or_none(const struct mtp_device_place *place, CUdeviceptr start,
                                       size_t size)
{
    for (size_t done = 0; done < size; done += place->page_size) {
        CUresult result = mtp_cuda.cuMemUnmap(start + done, place->page_size);
        if (result == CUDA_SUCCESS)
            continue;
        if (done == 0 || map_pages(place, start, done) == MTPOOL_OK)
            return mtp_cuda_check("cuMemUnmap", result);
        unmap_pages(place, start + done, size - done);
        break;
    }
    return MTPOOL_OK;
}

static mtpool_status reserve(void *context, size_t size, void **base)
{
    struct mtp_device_place *place = context;
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status != MTPOOL_OK)
        return status;
    CUdeviceptr start = 0;
    status = CUDA_CALL(cuMemAddressReserve, &start, size, place->page_size, 0, 0);
    *base = (void *)(uintptr_t)start;
    return mtp_device_leave(&visit, status);
}

static mtpool_status commit(void *context, void *address, size_t size)
{
    struct mtp_device_place *place = context;
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status != MTPOOL_OK)
        return status;
    return mtp_device_leave(&visit, map_pages(place, (uintptr_t)address, size));
}

static mtpool_status decommit(void *context, void *address, size_t size)
{
    struct mtp_device_place *place = context;
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status != MTPOOL_OK)
        return mtp_unless_exiting(status);
    return mtp_device_leave(&visit, unmap_all_or_none(place, (uintptr_t)address, size));
}

static mtpool_status unreserve(void *context, void *base, size_t size)
{
    struct mtp_device_place *place = context;
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status != MTPOOL_OK)
        return mtp_unless_exiting(status);
    return mtp_device_leave(&visit, CUDA_CALL(cuMemAddressFree, (uintptr_t)base, size));
}

static mtp_device_set peers_of(const struct mtp_device_place *place)
{
    mtp_device_set peers = 0;
    for (int device = 0; device < place->device_count; device++) {
        int can_reach = 0;
        if (device != place->home)
            mtp_cuda.cuDeviceCanAccessPeer(&can_reach, mtp_cuda.devices[device],
                                           mtp_cuda.devices[place->home]);
        if (can_reach)
            peers |= mtp_device_bit(device);
    }
    return peers;
}

/* A NIC can register only pages that were made for it. A driver that does not know the attribute
 * does not know the flag either. */
static bool supports_rdma(const struct mtp_device_place *place)
{
    int supported = 0;
    CUresult result = mtp_cuda.cuDeviceGetAttribute(
        &supported, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
        mtp_cuda.devices[place->home]);
    return result == CUDA_SUCCESS && supported;
}

mtpool_status mtp_cuda_open_virtual(struct mtp_device_place *place, bool peers,
                                    mtpool_backend *backend)
{
    int supported = 0;
    mtpool_status status = CUDA_CALL(cuDeviceGetAttribute, &supported,
                                     CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED,
                                     mtp_cuda.devices[place->home]);
    if (status != MTPOOL_OK || !supported)
        return status;

    place->pages_allow_rdma = supports_rdma(place);
    CUmemAllocationProp properties = page_properties(place);
    status = CUDA_CALL(cuMemGetAllocationGranularity, &place->page_size, &properties,
                       CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    if (status != MTPOOL_OK)
        return status;
    place->page_access = mtp_device_bit(place->home) | (peers ? peers_of(place) : 0);
    backend->granularity = place->page_size;
    backend->reserve = reserve;
    backend->commit = commit;
    backend->decommit = decommit;
    backend->unreserve = unreserve;
    return MTPOOL_OK;
}
