/* The virtual-memory calls of a CUDA place.
 *
 * The driver's cost grows with the number of handles, which favours large handles, but it can unmap
 * only whole handles. A commit is therefore made of pieces of several pages, each with one handle,
 * and the pool releases only whole pieces. A piece's handle is released as soon as it is mapped.
 * The mapping keeps the memory alive, so no handle has to be stored. */
#include "backend/cuda_api.h"
#include "backend/fence.h"
#include "base/error.h"
#include "base/tuning.h"

#define SHAREABLE_TYPE CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

enum {
    MOST_UNCHECKED_PIECES = 16
};

static CUmemAllocationProp page_properties(const struct mtp_device_place *place)
{
    return (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = place->pages_allow_export ? SHAREABLE_TYPE : 0,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = place->home},
        .allocFlags = {.gpuDirectRDMACapable = place->pages_allow_rdma},
    };
}

static mtpool_status map_and_release(CUdeviceptr start, size_t size,
                                     CUmemGenericAllocationHandle handle)
{
    mtpool_status status = CUDA_CALL(cuMemMap, start, size, 0, handle, 0);
    mtp_cuda.cuMemRelease(handle);
    return status;
}

static mtpool_status map_piece(const struct mtp_device_place *place, CUdeviceptr start, size_t size)
{
    CUmemAllocationProp properties = page_properties(place);
    CUmemGenericAllocationHandle handle;
    mtpool_status status = CUDA_CALL(cuMemCreate, &handle, size, &properties, 0);
    return status == MTPOOL_OK ? map_and_release(start, size, handle) : status;
}

static CUresult set_access(CUdeviceptr start, size_t size, int device)
{
    const CUmemAccessDesc access = {.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
                                    .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return mtp_cuda.cuMemSetAccess(start, size, &access, 1);
}

/* A device can have only a limited number of peers. A peer beyond that number gets no access, as
 * with plain memory. */
static mtpool_status grant_access(struct mtp_device_place *place, CUdeviceptr start, size_t size)
{
    CUresult result = set_access(start, size, place->home);
    for (mtp_device_set left = place->page_peers; left && result == CUDA_SUCCESS;) {
        int peer = mtp_next_device(&left);
        if ((result = set_access(start, size, peer)) == CUDA_ERROR_TOO_MANY_PEERS) {
            place->page_peers &= ~mtp_device_bit(peer);
            result = CUDA_SUCCESS;
        }
    }
    return mtp_cuda_check("cuMemSetAccess", result);
}

/* Fails a large commit at once if the device lacks the memory. Otherwise the commit would take all
 * the free memory from other users, piece by piece, before it failed. */
static mtpool_status check_free_memory(const struct mtp_device_place *place, size_t size)
{
    size_t available;
    size_t total;
    if (size <= MOST_UNCHECKED_PIECES * place->piece_size ||
        mtp_cuda.cuMemGetInfo(&available, &total) != CUDA_SUCCESS || size <= available)
        return MTPOOL_OK;
    return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "cuMemGetInfo: %zu bytes are free, %zu are needed",
                          available, size);
}

static mtpool_status map_pieces(struct mtp_device_place *place, CUdeviceptr start, size_t size)
{
    size_t mapped = 0;
    mtpool_status status = check_free_memory(place, size);
    while (status == MTPOOL_OK && mapped < size) {
        size_t piece = min_size(place->piece_size, size - mapped);
        status = map_piece(place, start + mapped, piece);
        if (status == MTPOOL_OK)
            mapped += piece;
    }
    if (status == MTPOOL_OK)
        status = grant_access(place, start, size);
    for (size_t at = 0; status != MTPOOL_OK && at < mapped; at += place->piece_size)
        mtp_cuda.cuMemUnmap(start + at, min_size(place->piece_size, mapped - at));
    return status;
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
    return mtp_device_leave(&visit, map_pieces(place, (uintptr_t)address, size));
}

static mtpool_status decommit(void *context, void *address, size_t size)
{
    struct mtp_device_place *place = context;
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status != MTPOOL_OK)
        return mtp_unless_exiting(status);
    return mtp_device_leave(&visit, CUDA_CALL(cuMemUnmap, (uintptr_t)address, size));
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

static mtpool_status export_piece(void *context, void *address, int *fd)
{
    struct mtp_device_place *place = context;
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status != MTPOOL_OK)
        return status;
    CUmemGenericAllocationHandle handle;
    status = CUDA_CALL(cuMemRetainAllocationHandle, &handle, address);
    if (status == MTPOOL_OK) {
        status = CUDA_CALL(cuMemExportToShareableHandle, fd, handle, SHAREABLE_TYPE, 0);
        mtp_cuda.cuMemRelease(handle);
    }
    return mtp_device_leave(&visit, status);
}

/* Maps existing memory at `start`, and releases the handle. */
static mtpool_status map_again(struct mtp_device_place *place, CUdeviceptr start, size_t size,
                               CUmemGenericAllocationHandle handle)
{
    mtpool_status status = map_and_release(start, size, handle);
    if (status == MTPOOL_OK && (status = grant_access(place, start, size)) != MTPOOL_OK)
        mtp_cuda.cuMemUnmap(start, size);
    return status;
}

static mtpool_status import_piece(void *context, void *address, size_t size, int fd)
{
    struct mtp_device_place *place = context;
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status != MTPOOL_OK)
        return status;
    CUmemGenericAllocationHandle handle;
    status =
        CUDA_CALL(cuMemImportFromShareableHandle, &handle, (void *)(intptr_t)fd, SHAREABLE_TYPE);
    if (status == MTPOOL_OK)
        status = map_again(place, (uintptr_t)address, size, handle);
    return mtp_device_leave(&visit, status);
}

static mtpool_status alias_piece(void *context, void *from, void *to, size_t size)
{
    struct mtp_device_place *place = context;
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status != MTPOOL_OK)
        return status;
    CUmemGenericAllocationHandle handle;
    status = CUDA_CALL(cuMemRetainAllocationHandle, &handle, from);
    if (status == MTPOOL_OK)
        status = map_again(place, (uintptr_t)to, size, handle);
    return mtp_device_leave(&visit, status);
}

/* Copies use a non-blocking stream of their own, so that they do not delay the program's work. */
static mtpool_status find_copy_stream(struct mtp_device_place *place, void **stream)
{
    if ((*stream = atomic_load(&place->copy_stream)))
        return MTPOOL_OK;
    CUstream created;
    mtpool_status status = CUDA_CALL(cuStreamCreate, &created, CU_STREAM_NON_BLOCKING);
    if (status != MTPOOL_OK)
        return status;
    /* Private pools share their parent's place, so another pool may have created the stream
     * meanwhile. */
    if (atomic_compare_exchange_strong(&place->copy_stream, stream, created))
        *stream = created;
    else
        mtp_cuda.cuStreamDestroy(created);
    return MTPOOL_OK;
}

static mtpool_status copy(void *context, void *to, const void *from, size_t size, void **fence)
{
    struct mtp_device_place *place = context;
    struct mtp_visit visit;
    mtpool_status status = mtp_device_enter(place, place->home, &visit);
    if (status != MTPOOL_OK)
        return status;
    void *stream;
    if ((status = find_copy_stream(place, &stream)) == MTPOOL_OK)
        status = CUDA_CALL(cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, size, stream);
    status = mtp_device_leave(&visit, status);
    return status == MTPOOL_OK && fence
               ? mtp_fence_record_on(place, mtp_device_bit(place->home), stream, fence)
               : status;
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

mtpool_status mtp_cuda_open_virtual(struct mtp_device_place *place, bool peers,
                                    mtpool_backend *backend)
{
    int supported = 0;
    mtpool_status status = CUDA_CALL(cuDeviceGetAttribute, &supported,
                                     CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED,
                                     mtp_cuda.devices[place->home]);
    if (status != MTPOOL_OK || !supported)
        return status;

    /* Pages can be used for RDMA, or exported to another process, only if that was requested when
     * they were created. */
    place->pages_allow_rdma =
        mtp_cuda_supports(place->home, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    place->pages_allow_export =
        mtp_cuda.cuMemRetainAllocationHandle &&
        mtp_cuda_supports(place->home,
                          CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    CUmemAllocationProp properties = page_properties(place);
    status = CUDA_CALL(cuMemGetAllocationGranularity, &place->page_size, &properties,
                       CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    size_t available;
    size_t total;
    if (status != MTPOOL_OK || (status = CUDA_CALL(cuMemGetInfo, &available, &total)) != MTPOOL_OK)
        return status;
    place->piece_size = align_up(total / MTP_PIECES_PER_DEVICE, place->page_size);
    place->page_peers = peers ? peers_of(place) : 0;
    backend->piece_size = place->piece_size;
    backend->export_piece = place->pages_allow_export ? export_piece : NULL;
    backend->import_piece = place->pages_allow_export ? import_piece : NULL;
    backend->alias_piece = mtp_cuda.cuMemRetainAllocationHandle ? alias_piece : NULL;
    backend->granularity = place->page_size;
    backend->reserve = reserve;
    backend->commit = commit;
    backend->decommit = decommit;
    backend->unreserve = unreserve;
    backend->copy = copy;
    return MTPOOL_OK;
}

void mtp_cuda_close_virtual(struct mtp_device_place *place)
{
    struct mtp_visit visit;
    void *stream = atomic_load(&place->copy_stream);
    if (stream && mtp_device_enter(place, place->home, &visit) == MTPOOL_OK) {
        mtp_cuda.cuStreamDestroy(stream);
        mtp_device_leave(&visit, MTPOOL_OK);
    }
}
