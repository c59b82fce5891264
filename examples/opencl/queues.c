/* Threads with a queue each share one small OpenCL pool. One kernel fills each buffer and another
 * verifies it, on the same queue or the next. Every buffer is freed while its kernels are still
 * queued, so any early reuse shows as wrong words. */
#include "backend.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    QUEUES = 4,
    BUFFERS_PER_QUEUE = 400,
    GROUP_SIZE = 64,
    EXIT_NO_DEVICE = 77
};

static const char *source =
    "kernel void fill(global uint *words, uint count, uint tag) {"
    "    for (uint i = get_global_id(0); i < count; i += get_global_size(0))"
    "        words[i] = tag + i;"
    "}"
    "kernel void verify(global uint *words, uint count, uint tag, global uint *tally) {"
    "    for (uint i = get_global_id(0); i < count; i += get_global_size(0))"
    "        if (words[i] != tag + i)"
    "            atomic_inc(&tally[1]);"
    "    if (get_global_id(0) == 0)"
    "        atomic_inc(&tally[0]);"
    "}";

struct tally {
    cl_uint buffers;
    cl_uint wrong_words;
};

struct worker {
    pthread_t thread;
    size_t index;
    cl_kernel fill, verify; /* setting a kernel's arguments is not thread-safe */
    size_t bytes;
};

static cl_command_queue queues[QUEUES];
static mtpool_stream *streams[QUEUES];
static mtpool *pool;

static void check_opencl(cl_int error)
{
    if (error == CL_SUCCESS)
        return;
    fprintf(stderr, "OpenCL error %d\n", error);
    exit(EXIT_FAILURE);
}

static void check_pool(int succeeded)
{
    if (succeeded)
        return;
    fprintf(stderr, "%s\n", mtpool_last_error());
    exit(EXIT_FAILURE);
}

static cl_device_id find_device(void)
{
    cl_platform_id platform;
    cl_device_id device;
    cl_device_svm_capabilities svm = 0;
    if (clGetPlatformIDs(1, &platform, NULL) == CL_SUCCESS &&
        clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL) == CL_SUCCESS &&
        clGetDeviceInfo(device, CL_DEVICE_SVM_CAPABILITIES, sizeof svm, &svm, NULL) == CL_SUCCESS &&
        svm)
        return device;
    fprintf(stderr, "no OpenCL device with shared virtual memory\n");
    exit(EXIT_NO_DEVICE);
}

static void launch(size_t queue, cl_kernel kernel, void *words, cl_uint count, cl_uint tag,
                   const cl_event *after, cl_event *done)
{
    const size_t items = GROUP_SIZE;
    check_opencl(clSetKernelArgSVMPointer(kernel, 0, words));
    check_opencl(clSetKernelArg(kernel, 1, sizeof count, &count));
    check_opencl(clSetKernelArg(kernel, 2, sizeof tag, &tag));
    check_opencl(clEnqueueNDRangeKernel(queues[queue], kernel, 1, NULL, &items, &items,
                                        after ? 1 : 0, after, done));
    check_opencl(clFlush(queues[queue]));
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    unsigned seed = (unsigned)worker->index;
    for (size_t i = 0; i < BUFFERS_PER_QUEUE; i++) {
        cl_uint count = 256U << (rand_r(&seed) % 12); /* 1 KiB to 2 MiB */
        cl_uint tag = (cl_uint)rand_r(&seed);
        size_t writer = worker->index;
        size_t reader = (writer + i % 2) % QUEUES;

        cl_uint *words = mtpool_alloc_async(streams[writer], count * sizeof *words);
        check_pool(words != NULL);
        cl_event filled;
        launch(writer, worker->fill, words, count, tag, NULL, &filled);
        launch(reader, worker->verify, words, count, tag, &filled, NULL);
        check_opencl(clReleaseEvent(filled));

        if (reader != writer)
            check_pool(mtpool_record_use(streams[reader], words) == MTPOOL_OK);
        check_pool(mtpool_free_async(streams[writer], words) == MTPOOL_OK);
        worker->bytes += count * sizeof *words;
    }
    return NULL;
}

/* Returns the bytes that the workers allocated. */
static size_t run_workers(cl_program program, cl_mem tally)
{
    struct worker workers[QUEUES];
    for (size_t i = 0; i < QUEUES; i++) {
        cl_int error;
        workers[i] = (struct worker){.index = i};
        workers[i].fill = clCreateKernel(program, "fill", &error);
        check_opencl(error);
        workers[i].verify = clCreateKernel(program, "verify", &error);
        check_opencl(error);
        check_opencl(clSetKernelArg(workers[i].verify, 3, sizeof tally, &tally));
        if (pthread_create(&workers[i].thread, NULL, work, &workers[i]) != 0)
            abort();
    }
    size_t bytes = 0;
    for (size_t i = 0; i < QUEUES; i++) {
        pthread_join(workers[i].thread, NULL);
        clReleaseKernel(workers[i].fill);
        clReleaseKernel(workers[i].verify);
        bytes += workers[i].bytes;
    }
    return bytes;
}

int main(void)
{
    cl_int error;
    cl_device_id id = find_device();
    cl_context context = clCreateContext(NULL, 1, &id, NULL, NULL, &error);
    check_opencl(error);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &error);
    check_opencl(error);
    check_opencl(clBuildProgram(program, 1, &id, NULL, NULL, NULL));
    struct tally tally = {0};
    cl_mem shared = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof tally, &tally, &error);
    check_opencl(error);
    for (size_t i = 0; i < QUEUES; i++) {
        queues[i] = clCreateCommandQueueWithProperties(context, id, NULL, &error);
        check_opencl(error);
    }

    struct opencl_device device = {context, queues, QUEUES};
    pool = opencl_pool_create(&device, "limit=32M");
    check_pool(pool != NULL);
    for (size_t i = 0; i < QUEUES; i++)
        check_pool((streams[i] = mtpool_stream_attach(pool, queues[i])) != NULL);

    size_t bytes = run_workers(program, shared);

    mtpool_stats stats;
    check_pool(mtpool_get_stats(pool, &stats, sizeof stats) == MTPOOL_OK);
    check_pool(mtpool_destroy(pool) == MTPOOL_OK); /* waits for every queue */
    check_opencl(
        clEnqueueReadBuffer(queues[0], shared, CL_TRUE, 0, sizeof tally, &tally, 0, NULL, NULL));
    printf("%u buffers verified, %u wrong words; %zu MiB passed through %zu MiB\n", tally.buffers,
           tally.wrong_words, bytes >> 20, stats.peak_reserved >> 20);

    for (size_t i = 0; i < QUEUES; i++)
        clReleaseCommandQueue(queues[i]);
    clReleaseMemObject(shared);
    clReleaseProgram(program);
    clReleaseContext(context);
    return tally.wrong_words ? EXIT_FAILURE : EXIT_SUCCESS;
}
