#include "device.h"

#include "common/common.h"

#include <mtpool/backend.h>

#define FIRST_ADDRESS ((uintptr_t)1 << 40)
#define ADDRESS_SPACE ((size_t)1 << 46)
#define PAGE (2 * MIB)

static _Thread_local uint64_t fences_recorded;

static mtpool_status take_addresses(void *context, size_t size, void **base)
{
    struct device *device = context;
    size_t whole_pages = (size + PAGE - 1) / PAGE * PAGE;
    size_t offset = atomic_fetch_add(&device->used, whole_pages);
    if (offset + whole_pages > ADDRESS_SPACE)
        return MTPOOL_OUT_OF_MEMORY;
    *base = (void *)(FIRST_ADDRESS + offset);
    return MTPOOL_OK;
}

static mtpool_status accept_range(void *context, void *base, size_t size)
{
    (void)context, (void)base, (void)size;
    return MTPOOL_OK;
}

static mtpool_status synchronize(void *context)
{
    (void)context;
    return MTPOOL_OK;
}

static mtpool_status record_fence(void *context, void *native_stream, void **fence)
{
    (void)context;
    fences_recorded++;
    *fence = native_stream;
    return MTPOOL_OK;
}

static mtpool_status query_fence(void *context, void *fence)
{
    (void)context, (void)fence;
    return MTPOOL_OK;
}

static void destroy_fence(void *context, void *fence)
{
    (void)context, (void)fence;
}

mtpool *device_create_pool(struct device *device, bool virtual_memory, bool streams,
                           const char *options)
{
    mtpool_backend backend = {
        .struct_size = sizeof backend,
        .name = "benchmark",
        .alignment = 256,
        .alloc = take_addresses,
        .free = accept_range,
    };
    if (streams) {
        backend.synchronize = synchronize;
        backend.fence_record = record_fence;
        backend.fence_query = query_fence;
        backend.fence_destroy = destroy_fence;
    }
    if (virtual_memory) {
        backend.granularity = PAGE;
        backend.reserve = take_addresses;
        backend.commit = backend.decommit = backend.unreserve = accept_range;
    }
    atomic_init(&device->used, 0);
    return mtpool_create_custom(&backend, device, options);
}

uint64_t device_fences_recorded(void)
{
    return fences_recorded;
}
