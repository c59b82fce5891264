/* Questions about an address. The driver answers for the chunk, and whatever differs for the block
 * is then put right. */
#include "interposer/driver.h"
#include "interposer/ipc.h"

#include <string.h>

static enum mtp_ownership find(uintptr_t address, struct mtp_allocation *block)
{
    enum mtp_ownership ownership = mtp_allocations_find(address, block);
    return ownership == MTP_NOT_OURS && mtp_imports_find(address, block) ? MTP_ALLOCATED
                                                                         : ownership;
}

/* Freed memory must look like any address that the driver does not know. */
static CUdeviceptr address_for_driver(CUdeviceptr address, enum mtp_ownership ownership)
{
    return ownership == MTP_UNALLOCATED ? 0 : address;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    struct mtp_allocation block;
    enum mtp_ownership ownership = find(address, &block);
    if (ownership == MTP_UNALLOCATED)
        return MTP_CUDA_ERROR_NOT_FOUND;
    CUresult result = MTP_DRIVER(cuMemGetAddressRange_v2, base, size, address);
    if (result != MTP_CUDA_SUCCESS || ownership == MTP_NOT_OURS)
        return result;
    if (base)
        *base = block.bounds.start;
    if (size)
        *size = block.bounds.size;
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

static void correct(void *value, unsigned attribute, const struct mtp_allocation *block)
{
    if (attribute == MTP_CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
        memcpy(value, &block->bounds.start, sizeof block->bounds.start);
    else if (attribute == MTP_CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        memcpy(value, &block->bounds.size, sizeof block->bounds.size);
    else if (attribute == MTP_CU_POINTER_ATTRIBUTE_BUFFER_ID)
        memcpy(value, &block->id, sizeof block->id);
    /* cuda.h calls this a boolean without giving its width. Its first byte holds it at any width.
     */
    else if (attribute == MTP_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && block->pool)
        *(unsigned char *)value = block->synchronizes_memory_operations;
}

CUresult cuPointerGetAttribute(void *value, unsigned attribute, CUdeviceptr address)
{
    struct mtp_allocation block;
    enum mtp_ownership ownership = find(address, &block);
    CUresult result =
        MTP_DRIVER(cuPointerGetAttribute, value, attribute, address_for_driver(address, ownership));
    if (result == MTP_CUDA_SUCCESS && ownership == MTP_ALLOCATED)
        correct(value, attribute, &block);
    return result;
}

CUresult cuPointerGetAttributes(unsigned count, unsigned *attributes, void **values,
                                CUdeviceptr address)
{
    struct mtp_allocation block;
    enum mtp_ownership ownership = find(address, &block);
    CUresult result = MTP_DRIVER(cuPointerGetAttributes, count, attributes, values,
                                 address_for_driver(address, ownership));
    for (unsigned i = 0; i < count && result == MTP_CUDA_SUCCESS && ownership == MTP_ALLOCATED; i++)
        correct(values[i], attributes[i], &block);
    return result;
}

/* The driver keeps the setting for the whole chunk. It only makes copies wait more, so the chunk
 * keeps it once any of its blocks has asked for it. */
CUresult cuPointerSetAttribute(const void *value, unsigned attribute, CUdeviceptr address)
{
    struct mtp_allocation block;
    enum mtp_ownership ownership = mtp_allocations_find(address, &block);
    if (ownership != MTP_ALLOCATED || attribute != MTP_CU_POINTER_ATTRIBUTE_SYNC_MEMOPS || !value)
        return MTP_DRIVER(cuPointerSetAttribute, value, attribute,
                          address_for_driver(address, ownership));
    bool is_set = *(const unsigned char *)value != 0;
    CUresult result =
        is_set ? MTP_DRIVER(cuPointerSetAttribute, value, attribute, address) : MTP_CUDA_SUCCESS;
    if (result == MTP_CUDA_SUCCESS)
        mtp_allocations_set_synchronous(address, is_set);
    return result;
}
