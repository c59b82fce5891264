/* The pair for cupy.cuda.CFunctionAllocator. `param` is a pool, or NULL for the device's own. */
#include "adapters/device_pool.h"

static mtpool *pool_of(void *param, int device)
{
    return param ? param : mtp_device_pool(device);
}

/* CuPy neither checks for NULL nor catches exceptions, so the Python side has to look. */
void *mtpool_cupy_malloc(void *param, size_t size, int device)
{
    mtpool *pool = pool_of(param, device);
    return pool ? mtpool_alloc(pool, size) : NULL;
}

/* CuPy names no stream, and drops an array while kernels that use it are still queued. */
void mtpool_cupy_free(void *param, void *block, int device)
{
    mtpool_free_deferred(pool_of(param, device), block);
}
