/* A back end for OpenCL's shared virtual memory. Its native streams are in-order command queues. */
#ifndef EXAMPLES_OPENCL_BACKEND_H
#define EXAMPLES_OPENCL_BACKEND_H

#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>

#include <mtpool/mtpool.h>

/* OpenCL cannot wait for a whole device, so the back end is told of every queue. */
struct opencl_device {
    cl_context context;
    const cl_command_queue *queues;
    size_t queue_count;
};

/* The device must outlive the pool. */
mtpool *opencl_pool_create(struct opencl_device *device, const char *options);

#endif
