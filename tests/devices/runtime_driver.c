/* The rules of the simulated driver that frameworks need: per-thread streams, order through events,
 * exported memory and peers. */
#include "devices/places.h"

#include <cuda.h>
#include <pthread.h>

#define CHECK_CUDA(call) CHECK_EQ(call, CUDA_SUCCESS)
#define CHECK_MISUSE(body) CHECK_EQ(exit_status_of(body), SIM_EXIT_MISUSE)

enum {
    HANDLE_SIZE = 10 * SIM_PAGE
};

static CUdeviceptr memory;

static void allocate(void)
{
    sim_set_device(0);
    CHECK_CUDA(cuMemAlloc(&memory, MIB));
}

static void *launch_on_own_stream(void *unused)
{
    sim_set_device(0);
    sim_launch(CU_STREAM_PER_THREAD, (void *)memory, MIB);
    return unused;
}

static void launch_on_another_thread(void)
{
    pthread_t thread;
    CHECK_EQ(pthread_create(&thread, NULL, launch_on_own_stream, NULL), 0);
    CHECK_EQ(pthread_join(thread, NULL), 0);
}

static void reuse_on_two_threads(void)
{
    allocate();
    launch_on_another_thread();
    launch_on_own_stream(NULL);
}

static void each_thread_has_its_own_stream(void)
{
    CHECK_MISUSE(reuse_on_two_threads);
    allocate();
    launch_on_another_thread();
    sim_launch(NULL, (void *)memory, MIB); /* the default stream orders the two */
    launch_on_own_stream(NULL);
    CHECK_CUDA(cuStreamSynchronize(CU_STREAM_PER_THREAD));
    CHECK(!sim_is_busy((void *)memory, MIB));
}

static void follow_an_event(bool launch_after_it)
{
    allocate();
    void *first = sim_stream_create(0);
    void *second = sim_stream_create(0);
    CUevent event;
    CHECK_CUDA(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    sim_launch(first, (void *)memory, MIB);
    CHECK_CUDA(cuEventRecord(event, first));
    if (launch_after_it)
        sim_launch(first, (void *)memory, MIB);
    CHECK_CUDA(cuStreamWaitEvent(second, event, 0));
    sim_launch(second, (void *)memory, MIB);
}

static void follow_too_early_an_event(void)
{
    follow_an_event(true);
}

static void an_event_orders_only_earlier_work(void)
{
    CHECK_MISUSE(follow_too_early_an_event);
    follow_an_event(false);
}

static CUmemGenericAllocationHandle create_and_map(CUmemAllocationHandleType type)
{
    sim_set_device(0);
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes = type,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemGenericAllocationHandle handle;
    CHECK_CUDA(cuMemCreate(&handle, HANDLE_SIZE, &properties, 0));
    CHECK_CUDA(cuMemAddressReserve(&memory, HANDLE_SIZE, 0, 0, 0));
    CHECK_CUDA(cuMemMap(memory, HANDLE_SIZE, 0, handle, 0));
    return handle;
}

static void unmap_a_part(void)
{
    create_and_map(CU_MEM_HANDLE_TYPE_NONE);
    cuMemUnmap(memory, SIM_PAGE);
}

static void a_handle_lives_while_mapped_or_retained(void)
{
    CHECK_MISUSE(unmap_a_part);
    CUmemGenericAllocationHandle handle = create_and_map(CU_MEM_HANDLE_TYPE_NONE);
    CHECK_CUDA(cuMemRelease(handle));
    CUmemGenericAllocationHandle retained;
    CHECK_CUDA(cuMemRetainAllocationHandle(&retained, (char *)memory + SIM_PAGE + 1));
    CHECK_EQ(retained, handle);
    CHECK_CUDA(cuMemUnmap(memory, HANDLE_SIZE));
    CHECK_EQ(sim_live_handles(), 1);
    CHECK_CUDA(cuMemRelease(retained));
    CHECK_EQ(sim_live_handles() + sim_device_bytes(0), 0);
}

static void only_memory_made_for_it_is_exported(void)
{
    const CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    int descriptor;
    CUmemGenericAllocationHandle handle = create_and_map(CU_MEM_HANDLE_TYPE_NONE);
    CHECK_EQ(cuMemExportToShareableHandle(&descriptor, handle, type, 0), CUDA_ERROR_INVALID_VALUE);
    CHECK_CUDA(cuMemExportToShareableHandle(&descriptor, create_and_map(type), type, 0));
    CHECK_CUDA(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)descriptor, type));
    CHECK_EQ(sim_device_bytes(0), 2 * HANDLE_SIZE);
    CHECK_CUDA(cuMemRelease(handle));
    close(descriptor);
    CHECK_EQ(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)descriptor, type),
             CUDA_ERROR_INVALID_VALUE);
    CHECK_EQ(cuIpcGetMemHandle(&(CUipcMemHandle){0}, memory), CUDA_ERROR_INVALID_VALUE);
}

static CUresult grant(int device)
{
    CUmemAccessDesc access = {.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device},
                              .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cuMemSetAccess(memory, HANDLE_SIZE, &access, 1);
}

static void peers_are_added_up_to_the_limit(void)
{
    sim_machine()->devices = 3;
    sim_machine()->max_peers = 1;
    create_and_map(CU_MEM_HANDLE_TYPE_NONE);
    CHECK_CUDA(grant(0));
    CHECK(!sim_can_reach(1, (void *)memory, 1));
    CHECK_CUDA(grant(1));
    CHECK_EQ(grant(2), CUDA_ERROR_TOO_MANY_PEERS);
    for (int device = 0; device < 3; device++)
        CHECK_EQ(sim_can_reach(device, (void *)memory, HANDLE_SIZE), device < 2);
}

TAP_MAIN(TAP_CASE(each_thread_has_its_own_stream), TAP_CASE(an_event_orders_only_earlier_work),
         TAP_CASE(a_handle_lives_while_mapped_or_retained),
         TAP_CASE(only_memory_made_for_it_is_exported), TAP_CASE(peers_are_added_up_to_the_limit))
