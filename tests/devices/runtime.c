/* The simulated runtime moves data in order, and notices what checks under a framework rely on. */
#include "devices/places.h"

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <sys/socket.h>

#define CHECK_CUDA(call) CHECK_EQ(call, 0)
#define CHECK_MISUSE(body) CHECK_EQ(exit_status_of(body), SIM_EXIT_MISUSE)

static char *block;
static char *other_block;
static cudaStream_t stream;
static cudaStream_t side;

static void set_up(void)
{
    CHECK_CUDA(cudaMalloc((void **)&block, MIB));
    CHECK_CUDA(cudaMalloc((void **)&other_block, MIB));
    CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK_CUDA(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
}

static void fill(char *to, int byte, cudaStream_t on)
{
    CHECK_CUDA(cudaMemsetAsync(to, byte, MIB, on));
}

static void copy(char *to, const char *from, cudaStream_t on)
{
    CHECK_CUDA(cudaMemcpyAsync(to, from, MIB, cudaMemcpyDefault, on));
}

static int last_byte(const char *of, cudaStream_t on)
{
    char byte = -1;
    CHECK_CUDA(cudaMemcpyAsync(&byte, of + MIB - 1, 1, cudaMemcpyDeviceToHost, on));
    return byte;
}

static void follow(cudaStream_t waiter, cudaStream_t leader)
{
    cudaEvent_t event;
    CHECK_CUDA(cudaEventCreate(&event));
    CHECK_CUDA(cudaEventRecord(event, leader));
    CHECK_CUDA(cudaStreamWaitEvent(waiter, event, 0));
    CHECK_CUDA(cudaEventDestroy(event));
}

static void pinned_memory_is_read_late_and_pageable_at_once(void)
{
    static char pageable[1 << 20];
    char *pinned;
    set_up();
    CHECK_CUDA(cudaMallocHost((void **)&pinned, MIB));
    copy(block, memset(pinned, 1, MIB), stream);
    copy(other_block, memset(pageable, 1, MIB), stream);
    pinned[MIB - 1] = pageable[MIB - 1] = 2;
    CHECK_EQ(last_byte(block, stream), 2);
    CHECK_EQ(last_byte(other_block, stream), 1);
}

static void write_under_a_reader(void)
{
    set_up();
    copy(other_block, block, stream);
    fill(block, 1, side);
}

static void only_readers_may_share(void)
{
    CHECK_MISUSE(write_under_a_reader);
    set_up();
    copy(other_block, block, stream);
    CHECK_EQ(last_byte(block, side), 0);
}

static void interleaved_rows_do_not_race(void)
{
    char rows[9] = "";
    set_up();
    CHECK_CUDA(cudaMemset2DAsync(block, 4, 'a', 2, 2, stream));
    CHECK_CUDA(cudaMemset2DAsync(block + 2, 4, 'b', 2, 2, side));
    CHECK_CUDA(cudaDeviceSynchronize());
    CHECK_CUDA(cudaMemcpy2D(rows, 2, block + 1, 4, 2, 2, cudaMemcpyDeviceToHost));
    CHECK(strcmp(rows, "abab") == 0);
}

static cudaGraphExec_t capture_on_two_streams(void)
{
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    set_up();
    CHECK_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    follow(side, stream);
    copy(other_block, block, side);
    follow(stream, side);
    fill(block, 0, stream);
    CHECK_CUDA(cudaStreamEndCapture(stream, &graph));
    CHECK_CUDA(cudaGraphInstantiate(&executable, graph, 0));
    CHECK_CUDA(cudaGraphDestroy(graph));
    return executable;
}

static void replay_after_a_free(void)
{
    cudaGraphExec_t executable = capture_on_two_streams();
    CHECK_CUDA(cudaFree(block));
    CHECK_CUDA(cudaMalloc((void **)&block, MIB));
    cudaGraphLaunch(executable, stream);
}

static void race_between_branches(void)
{
    set_up();
    CHECK_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    follow(side, stream);
    copy(other_block, block, side);
    fill(block, 0, stream);
}

static void graphs_replay_their_copies(void)
{
    CHECK_MISUSE(replay_after_a_free);
    CHECK_MISUSE(race_between_branches);
    cudaGraphExec_t executable = capture_on_two_streams();
    fill(block, 7, stream);
    CHECK_CUDA(cudaGraphLaunch(executable, stream));
    CHECK_EQ(last_byte(other_block, stream), 7);
    CHECK_EQ(last_byte(block, stream), 0);
}

static void a_side_stream_must_join_back(void)
{
    set_up();
    CHECK_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    follow(side, stream);
    fill(block, 1, side);
    CHECK_EQ(cudaStreamEndCapture(stream, &(cudaGraph_t){NULL}), cudaErrorStreamCaptureUnjoined);
}

static void *allocate(void *unused)
{
    cudaMalloc(&(void *){NULL}, MIB);
    return unused;
}

static bool allocation_ruins(enum cudaStreamCaptureMode mode, bool on_another_thread)
{
    CHECK_CUDA(cudaStreamBeginCapture(stream, mode));
    if (on_another_thread) {
        pthread_t thread;
        CHECK_EQ(pthread_create(&thread, NULL, allocate, NULL), 0);
        CHECK_EQ(pthread_join(thread, NULL), 0);
    } else {
        allocate(NULL);
    }
    return cudaStreamEndCapture(stream, &(cudaGraph_t){NULL}) == cudaErrorStreamCaptureInvalidated;
}

static void modes_say_who_may_allocate(void)
{
    set_up();
    CHECK(allocation_ruins(cudaStreamCaptureModeGlobal, true));
    CHECK(allocation_ruins(cudaStreamCaptureModeThreadLocal, false));
    CHECK(!allocation_ruins(cudaStreamCaptureModeThreadLocal, true));
    CHECK(!allocation_ruins(cudaStreamCaptureModeRelaxed, false));
    cudaThreadExchangeStreamCaptureMode(
        &(enum cudaStreamCaptureMode){cudaStreamCaptureModeRelaxed});
    CHECK(!allocation_ruins(cudaStreamCaptureModeGlobal, false));
}

/* Neither side may have started the driver before the fork. */
static void run_two_processes(void (*owner)(int channel), void (*guest)(int channel))
{
    int ends[2];
    CHECK_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    fflush(stdout);
    pid_t child = fork();
    CHECK(child >= 0);
    close(ends[child == 0]);
    set_up();
    if (child == 0) {
        guest(ends[0]);
        _exit(0);
    }
    owner(ends[1]);
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}

static void wait_for_the_guest_to_leave(int channel)
{
    CHECK_EQ(read(channel, &(char){0}, 1), 0);
}

struct offer {
    cudaIpcMemHandle_t memory;
    cudaIpcEventHandle_t filled;
};

static void offer_unfinished_work(int channel)
{
    struct offer offer;
    cudaEvent_t filled;
    CHECK_CUDA(cudaEventCreateWithFlags(&filled, cudaEventInterprocess | cudaEventDisableTiming));
    fill(block, 5, stream);
    CHECK_CUDA(cudaEventRecord(filled, stream));
    CHECK_CUDA(cudaIpcGetMemHandle(&offer.memory, block));
    CHECK_CUDA(cudaIpcGetEventHandle(&offer.filled, filled));
    CHECK_EQ(write(channel, &offer, sizeof offer), sizeof offer);
    wait_for_the_guest_to_leave(channel);
    CHECK_EQ(last_byte(block, stream), 6);
}

static void take_the_offer(int channel)
{
    struct offer offer;
    cudaEvent_t filled;
    CHECK_EQ(read(channel, &offer, sizeof offer), sizeof offer);
    CHECK_CUDA(cudaIpcOpenMemHandle((void **)&block, offer.memory, cudaIpcMemLazyEnablePeerAccess));
    CHECK_CUDA(cudaIpcOpenEventHandle(&filled, offer.filled));
    CHECK_EQ(last_byte(block, stream), 0);
    CHECK_CUDA(cudaStreamWaitEvent(stream, filled, 0));
    CHECK_EQ(last_byte(block, stream), 5);
    fill(block, 6, stream);
    CHECK_CUDA(cudaIpcCloseMemHandle(block));
}

static void processes_share_memory_and_events(void)
{
    run_two_processes(offer_unfinished_work, take_the_offer);
}

static void map_as_block(CUmemGenericAllocationHandle handle)
{
    CUdeviceptr address;
    CUmemAccessDesc access = {.location.type = CU_MEM_LOCATION_TYPE_DEVICE,
                              .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CHECK_CUDA(cuMemAddressReserve(&address, SIM_PAGE, 0, 0, 0));
    CHECK_CUDA(cuMemMap(address, SIM_PAGE, 0, handle, 0));
    CHECK_CUDA(cuMemSetAccess(address, SIM_PAGE, &access, 1));
    CHECK_CUDA(cuMemRelease(handle));
    block = (char *)address;
}

static void pass_descriptor(int channel, int *descriptor, bool sending)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = "";
    struct cmsghdr *header = (void *)control;
    *header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    memcpy(CMSG_DATA(header), descriptor, sizeof(int));
    CHECK_EQ(sending ? sendmsg(channel, &message, 0) : recvmsg(channel, &message, 0), 1);
    memcpy(descriptor, CMSG_DATA(header), sizeof(int));
}

static void export_and_let_go(int channel)
{
    const CUmemAllocationHandleType type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .requestedHandleTypes = type,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemGenericAllocationHandle handle;
    int descriptor;
    CHECK_CUDA(cuMemCreate(&handle, SIM_PAGE, &properties, 0));
    CHECK_CUDA(cuMemExportToShareableHandle(&descriptor, handle, type, 0));
    map_as_block(handle);
    CHECK_EQ(cudaIpcGetMemHandle(&(cudaIpcMemHandle_t){0}, block), cudaErrorInvalidValue);
    fill(block, 9, stream);
    CHECK_CUDA(cudaStreamSynchronize(stream));
    CHECK_CUDA(cuMemUnmap((CUdeviceptr)block, SIM_PAGE));
    pass_descriptor(channel, &descriptor, true);
    wait_for_the_guest_to_leave(channel);
}

static void import(int channel)
{
    int descriptor = -1;
    pass_descriptor(channel, &descriptor, false);
    CUmemGenericAllocationHandle handle;
    CHECK_CUDA(cuMemImportFromShareableHandle(&handle, (void *)(intptr_t)descriptor,
                                              CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    close(descriptor);
    map_as_block(handle);
    CHECK_EQ(last_byte(block, stream), 9);
}

static void exported_memory_outlives_its_handle(void)
{
    run_two_processes(export_and_let_go, import);
}

static void allocate_from_the_drivers_pool(void)
{
    cudaMallocAsync((void **)&block, MIB, NULL);
}

static void what_is_not_simulated_is_loud(void)
{
    CHECK_MISUSE(allocate_from_the_drivers_pool);
}

TAP_MAIN(TAP_CASE(pinned_memory_is_read_late_and_pageable_at_once),
         TAP_CASE(only_readers_may_share), TAP_CASE(interleaved_rows_do_not_race),
         TAP_CASE(graphs_replay_their_copies), TAP_CASE(a_side_stream_must_join_back),
         TAP_CASE(modes_say_who_may_allocate), TAP_CASE(processes_share_memory_and_events),
         TAP_CASE(exported_memory_outlives_its_handle), TAP_CASE(what_is_not_simulated_is_loud))
