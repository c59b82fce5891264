#include "backend.h"

#include <mtpool/backend.h>

enum {
    ALIGNMENT = 128 /* that of long16, the widest OpenCL type */
};

static mtpool_status status_of(cl_int error)
{
    return error == CL_SUCCESS ? MTPOOL_OK : MTPOOL_DRIVER_ERROR;
}

static mtpool_status svm_alloc(void *context, size_t size, void **base)
{
    const struct opencl_device *device = context;
    *base = clSVMAlloc(device->context, CL_MEM_READ_WRITE, size, ALIGNMENT);
    return *base ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
}

/* clSVMFree does not wait for queued commands, but the pool has synchronized. */
static mtpool_status svm_free(void *context, void *base, size_t size)
{
    (void)size;
    const struct opencl_device *device = context;
    clSVMFree(device->context, base);
    return MTPOOL_OK;
}

static mtpool_status finish_queues(void *context)
{
    const struct opencl_device *device = context;
    cl_int error = CL_SUCCESS;
    for (size_t i = 0; i < device->queue_count && error == CL_SUCCESS; i++)
        error = clFinish(device->queues[i]);
    return status_of(error);
}

static mtpool_status record_marker(void *context, void *queue, void **fence)
{
    (void)context;
    cl_event marker;
    cl_int error = clEnqueueMarkerWithWaitList(queue, 0, NULL, &marker);
    if (error != CL_SUCCESS)
        return status_of(error);

    /* The pool only polls, and a marker that is never submitted never completes. */
    error = clFlush(queue);
    if (error == CL_SUCCESS)
        *fence = marker;
    else
        clReleaseEvent(marker);
    return status_of(error);
}

/* A negative state is a failed command, which must not pass for finished work. */
static mtpool_status query_marker(void *context, void *fence)
{
    (void)context;
    cl_int state;
    cl_int error =
        clGetEventInfo(fence, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
    if (error != CL_SUCCESS || state < 0)
        return MTPOOL_DRIVER_ERROR;
    return state == CL_COMPLETE ? MTPOOL_OK : MTPOOL_NOT_READY;
}

static void release_marker(void *context, void *fence)
{
    (void)context;
    clReleaseEvent(fence);
}

/* Reuse on one stream relies on its order, and synchronize on knowing the queue. */
static mtpool_status check_queue(void *context, void *queue)
{
    const struct opencl_device *device = context;
    for (size_t i = 0; i < device->queue_count; i++) {
        cl_command_queue_properties properties;
        if (device->queues[i] == queue &&
            clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties,
                                  NULL) == CL_SUCCESS &&
            !(properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE))
            return MTPOOL_OK;
    }
    return MTPOOL_INVALID_ARGUMENT;
}

mtpool *opencl_pool_create(struct opencl_device *device, const char *options)
{
    static const mtpool_backend backend = {
        .struct_size = sizeof backend,
        .name = "opencl",
        .alignment = ALIGNMENT,
        .alloc = svm_alloc,
        .free = svm_free,
        .synchronize = finish_queues,
        .fence_record = record_marker,
        .fence_query = query_marker,
        .fence_destroy = release_marker,
        .stream_check = check_queue,
    };
    return mtpool_create_custom(&backend, device, options);
}
