/* The replacements for the calls that ask about an address or share it. The driver answers for the
 * allocation, and we correct whatever differs for the block that the allocation holds now. */
#include "interposer/allocations.h"
#include "interposer/driver.h"

#include <string.h>

/* A freed block must look like any address that the driver does not know, so the driver is asked
 * about address 0 instead. */
static CUdeviceptr address_for_driver(CUdeviceptr address, enum mtp_ownership ownership)
{
    return ownership == MTP_UNALLOCATED ? 0 : address;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    struct mtp_allocation block;
    enum mtp_ownership ownership = mtp_allocations_find(address, &block);
    if (ownership == MTP_UNALLOCATED)
        return MTP_CUDA_ERROR_NOT_FOUND;
    CUresult result = MTP_DRIVER(cuMemGetAddressRange_v2, base, size, address);
    if (result != MTP_CUDA_SUCCESS || ownership == MTP_NOT_OURS)
        return result;
    if (size)
        *size = block.block_size;
    return result;
}

CUresult cuMemHostGetFlags(unsigned *flags, void *address)
{
    struct mtp_allocation block;
    enum mtp_ownership ownership = mtp_allocations_find((uintptr_t)address, &block);
    if (ownership == MTP_UNALLOCATED)
        return MTP_CUDA_ERROR_INVALID_VALUE;
    CUresult result = MTP_DRIVER(cuMemHostGetFlags, flags, address);
    if (result == MTP_CUDA_SUCCESS && ownership == MTP_ALLOCATED)
        *flags = block.host_flags;
    return result;
}

static void correct_attribute(void *value, unsigned attribute, const struct mtp_allocation *block)
{
    if (attribute == MTP_CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        memcpy(value, &block->block_size, sizeof block->block_size);
    else if (attribute == MTP_CU_POINTER_ATTRIBUTE_BUFFER_ID)
        memcpy(value, &block->buffer_id, sizeof block->buffer_id);
}

CUresult cuPointerGetAttribute(void *value, unsigned attribute, CUdeviceptr address)
{
    struct mtp_allocation block;
    enum mtp_ownership ownership = mtp_allocations_find(address, &block);
    CUresult result =
        MTP_DRIVER(cuPointerGetAttribute, value, attribute, address_for_driver(address, ownership));
    if (result == MTP_CUDA_SUCCESS && ownership == MTP_ALLOCATED)
        correct_attribute(value, attribute, &block);
    return result;
}

CUresult cuPointerGetAttributes(unsigned count, unsigned *attributes, void **values,
                                CUdeviceptr address)
{
    struct mtp_allocation block;
    enum mtp_ownership ownership = mtp_allocations_find(address, &block);
    CUresult result = MTP_DRIVER(cuPointerGetAttributes, count, attributes, values,
                                 address_for_driver(address, ownership));
    for (unsigned i = 0; i < count && result == MTP_CUDA_SUCCESS && ownership == MTP_ALLOCATED; i++)
        correct_attribute(values[i], attributes[i], &block);
    return result;
}

/* For a call that makes the driver remember something about an allocation, which a later block must
 * not inherit. Returns the address to give to the driver. */
static CUdeviceptr keep_from_reuse(CUdeviceptr address)
{
    struct mtp_allocation block;
    enum mtp_ownership ownership = mtp_allocations_find(address, &block);
    if (ownership == MTP_ALLOCATED)
        mtp_allocations_forbid_reuse(address);
    return address_for_driver(address, ownership);
}

CUresult cuPointerSetAttribute(const void *value, unsigned attribute, CUdeviceptr address)
{
    return MTP_DRIVER(cuPointerSetAttribute, value, attribute, keep_from_reuse(address));
}

/* The handle is the driver's own, so any process can open it. The driver promises that a new
 * allocation gets a new handle, and importers that cache their mappings rely on that. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    return MTP_DRIVER(cuIpcGetMemHandle, handle, keep_from_reuse(address));
}
