/* What a program may expect of the driver's allocation calls. Every case must pass with the drop-in
 * and without it, on the simulated driver and on a GPU. */
#include "interposer/program.h"
#include "support/process.h"
#include "support/random.h"
#include "support/threads.h"

#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

/* Checks of free memory allow this much for the driver's own allocations. */
#define DRIVER_NOISE (64 * MIB)

static const size_t sizes[] = {1, 700, 40 * KIB + 1, MIB, MIB + 1, 5 * MIB + 3, 20 * MIB};
#define SIZE_COUNT (sizeof sizes / sizeof *sizes)

/* A fill that a real device is still busy with when the next call comes. */
static void queue_long_fill(CUdeviceptr block, size_t size, unsigned char byte, CUstream stream)
{
    for (int round = 0; round < 50; round++)
        MUST_CALL(cuMemsetD8Async, block, round == 49 ? byte : 0, size, stream);
}

static void require_two_devices(void)
{
    int count;
    MUST_CALL(cuDeviceGetCount, &count);
    if (count < 2)
        tap_skip("there is only one device");
}

/* ---- Blocks ---- */

static void blocks_are_aligned_and_do_not_overlap(void)
{
    start_program();
    CUdeviceptr blocks[3 * SIZE_COUNT];
    for (size_t i = 0; i < 3 * SIZE_COUNT; i++) {
        size_t size = sizes[i % SIZE_COUNT];
        blocks[i] = must_alloc(size);
        CHECK_EQ(blocks[i] % (size > MIB ? 2 * MIB : 256), 0);
        fill(blocks[i], size, (unsigned char)(i + 1));
    }
    for (size_t i = 0; i < 3 * SIZE_COUNT; i++) {
        check_filled(blocks[i], sizes[i % SIZE_COUNT], (unsigned char)(i + 1));
        MUST_CALL(cuMemFree, blocks[i]);
    }
}

static void bad_requests_get_the_drivers_errors(void)
{
    CUcontext context = start_program();
    CUdeviceptr block;
    void *pinned;
    CHECK_EQ(driver.cuMemAlloc(&block, 0), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQ(driver.cuMemAlloc(&block, (size_t)1 << 45), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_NE(driver.cuMemAlloc(&block, SIZE_MAX), CUDA_SUCCESS);
    CHECK_EQ(driver.cuMemHostAlloc(&pinned, 100, 1024), CUDA_ERROR_INVALID_VALUE);
    MUST_CALL(cuCtxSetCurrent, NULL);
    CHECK_EQ(driver.cuMemAlloc(&block, 100), CUDA_ERROR_INVALID_CONTEXT);
    MUST_CALL(cuCtxSetCurrent, context);
    MUST_CALL(cuMemFree, must_alloc(100));
}

/* The drop-in keeps a freed block allocated in the driver, which would accept a second free of it.
 * So the drop-in must detect a double free itself. */
static void a_bad_free_is_refused_and_harms_nothing(void)
{
    start_program();
    CUdeviceptr first = must_alloc(100 * KIB);
    CUdeviceptr kept = must_alloc(100 * KIB);
    void *pinned = must_alloc_pinned(100 * KIB);
    fill(kept, 100 * KIB, 7);
    MUST_CALL(cuMemFree, first);
    CHECK_EQ(driver.cuMemFree(first), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQ(driver.cuMemFree(kept + 512), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQ(driver.cuMemFreeHost((void *)kept), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQ(driver.cuMemFree((uintptr_t)pinned), CUDA_ERROR_INVALID_VALUE);
    MUST_CALL(cuMemFree, 0);
    check_filled(kept, 100 * KIB, 7);
    MUST_CALL(cuMemFree, kept);
    MUST_CALL(cuMemFreeHost, pinned);
    CHECK_EQ(driver.cuMemFreeHost(pinned), CUDA_ERROR_INVALID_VALUE);
}

static void pinned_memory_keeps_its_flags(void)
{
    start_program();
    void *blocks[8];
    for (unsigned flags = 0; flags < 8; flags++)
        MUST_CALL(cuMemHostAlloc, &blocks[flags], 1000, flags);
    MUST_CALL(cuMemFreeHost, blocks[0]);
    MUST_CALL(cuMemAllocHost, &blocks[0], 1000);
    for (unsigned flags = 0; flags < 8; flags++) {
        unsigned found;
        MUST_CALL(cuMemHostGetFlags, &found, (char *)blocks[flags] + 10);
        /* With unified addressing a real driver may add this flag itself. */
        CHECK_EQ(found & ~(CU_MEMHOSTALLOC_DEVICEMAP & ~flags), flags);
        memset(blocks[flags], 1, 1000);
        MUST_CALL(cuMemFreeHost, blocks[flags]);
    }
}

/* ---- A free waits ---- */

static void a_free_waits_for_the_device(void)
{
    start_program();
    CUstream stream = new_stream();
    CUdeviceptr source = must_alloc(32 * MIB);
    volatile unsigned char *result = must_alloc_pinned(1);
    for (unsigned char round = 1; round <= 4; round++) {
        CUdeviceptr unrelated = must_alloc(round * MIB);
        void *unrelated_pinned = must_alloc_pinned(round * MIB);
        queue_long_fill(source, 32 * MIB, round, stream);
        MUST_CALL(cuMemcpyAsync, (uintptr_t)result, source, 1, stream);
        if (round % 2)
            MUST_CALL(cuMemFree, unrelated);
        else
            MUST_CALL(cuMemFreeHost, unrelated_pinned);
        CHECK_EQ(*result, round);
    }
}

static void a_stream_ordered_free_keeps_the_block_from_others(void)
{
    start_program();
    CUstream stream = new_stream();
    for (int round = 0; round < 4; round++) {
        CUdeviceptr block = must_alloc(4 * MIB);
        queue_long_fill(block, 4 * MIB, 1, stream);
        MUST_CALL(cuMemFreeAsync, block, stream);
        CUdeviceptr next = must_alloc(4 * MIB);
        fill(next, 4 * MIB, 2);
        MUST_CALL(cuStreamSynchronize, stream);
        check_filled(next, 4 * MIB, 2);
    }
}

/* ---- Graph capture ---- */

static void alloc_and_free_in_thread(void *context, size_t index)
{
    (void)index;
    MUST_CALL(cuCtxSetCurrent, context);
    for (size_t i = 0; i < SIZE_COUNT; i++) {
        MUST_CALL(cuMemFree, must_alloc(sizes[i]));
        MUST_CALL(cuMemFreeHost, must_alloc_pinned(sizes[i]));
    }
}

static void a_capture_survives_the_calls_that_its_mode_allows(void)
{
    CUcontext context = start_program();
    CUstream stream = new_stream();
    CUdeviceptr block = must_alloc(MIB);
    for (int is_relaxed = 0; is_relaxed < 2; is_relaxed++) {
        MUST_CALL(cuStreamBeginCapture, stream,
                  is_relaxed ? CU_STREAM_CAPTURE_MODE_RELAXED
                             : CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
        MUST_CALL(cuMemsetD8Async, block, 1, MIB, stream);
        if (is_relaxed)
            alloc_and_free_in_thread(context, 0);
        else
            run_threads(1, alloc_and_free_in_thread, context);
        CUgraph graph;
        MUST_CALL(cuStreamEndCapture, stream, &graph);
        MUST_CALL(cuGraphDestroy, graph);
    }
}

static void a_free_during_a_global_capture_fails_and_the_block_stays_live(void)
{
    start_program();
    CUstream stream = new_stream();
    CUdeviceptr block = must_alloc(MIB);
    MUST_CALL(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    CHECK_EQ(driver.cuMemFree(block), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CUgraph graph;
    CHECK_EQ(driver.cuStreamEndCapture(stream, &graph), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    MUST_CALL(cuMemFree, block);
}

/* ---- Ranges and attributes ---- */

static uint64_t attribute_of(CUdeviceptr address, CUpointer_attribute attribute)
{
    uint64_t value = 0;
    MUST_CALL(cuPointerGetAttribute, &value, attribute, address);
    return value;
}

static bool is_importer;

/* Checks the base and size that the driver reports for a block, and returns its buffer ID. */
static uint64_t check_range(CUdeviceptr block, size_t size)
{
    CUdeviceptr last = block + size - 1;
    CUdeviceptr base;
    size_t length;
    MUST_CALL(cuMemGetAddressRange, &base, NULL, last);
    MUST_CALL(cuMemGetAddressRange, NULL, &length, last);
    CHECK_EQ(base, block);
    /* The size of an opened handle may be rounded up, and a real driver may round any size. */
    CHECK(length >= size && (length == size || !is_preloaded() || is_importer));

    CUpointer_attribute attributes[] = {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                        CU_POINTER_ATTRIBUTE_BUFFER_ID};
    uint64_t values[3];
    MUST_CALL(cuPointerGetAttributes, 3, attributes, (void *[]){values, values + 1, values + 2},
              last);
    CHECK_EQ(values[0], base);
    CHECK_EQ(values[1], length);
    for (size_t i = 0; i < 3; i++)
        CHECK_EQ(attribute_of(block, attributes[i]), values[i]);
    return values[2];
}

static void ranges_and_attributes_describe_the_block(void)
{
    CUcontext context = start_program();
    uint64_t ids[2 * SIZE_COUNT];
    must_alloc(700);
    for (size_t i = 0; i < 2 * SIZE_COUNT; i++) {
        CUdeviceptr block = must_alloc(sizes[i / 2]);
        ids[i] = check_range(block, sizes[i / 2]);
        for (size_t earlier = 0; earlier < i; earlier++)
            CHECK_NE(ids[earlier], ids[i]);
        CHECK_EQ(attribute_of(block, CU_POINTER_ATTRIBUTE_CONTEXT), (uintptr_t)context);
        CHECK_EQ(attribute_of(block, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), CU_MEMORYTYPE_DEVICE);
        MUST_CALL(cuMemFree, block);
    }
    must_alloc_pinned(700);
    CUdeviceptr pinned = (uintptr_t)must_alloc_pinned(700);
    check_range(pinned, 700);
    CHECK_EQ(attribute_of(pinned, CU_POINTER_ATTRIBUTE_MEMORY_TYPE), CU_MEMORYTYPE_HOST);
}

static void a_freed_block_is_unknown(void)
{
    start_program();
    CUdeviceptr block = must_alloc(4 * MIB);
    MUST_CALL(cuMemFree, block);
    CUdeviceptr base;
    CUipcMemHandle handle;
    unsigned type = 1;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    CHECK_EQ(driver.cuMemGetAddressRange(&base, NULL, block), CUDA_ERROR_NOT_FOUND);
    CHECK_EQ(driver.cuPointerGetAttribute(&type, attribute, block), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQ(driver.cuIpcGetMemHandle(&handle, block), CUDA_ERROR_INVALID_VALUE);
    MUST_CALL(cuPointerGetAttributes, 1, &attribute, (void *[]){&type}, block);
    CHECK_EQ(type, 0);
}

static void each_block_has_its_own_setting_for_synchronous_copies(void)
{
    start_program();
    const CUpointer_attribute setting = CU_POINTER_ATTRIBUTE_SYNC_MEMOPS;
    CUdeviceptr first = must_alloc(700);
    CUdeviceptr second = must_alloc(700);
    MUST_CALL(cuPointerSetAttribute, &(unsigned){1}, setting, first);
    CHECK_EQ(attribute_of(second, setting), 0);
    MUST_CALL(cuPointerSetAttribute, &(unsigned){0}, setting, second);
    CHECK_EQ(attribute_of(first, setting), 1);
    MUST_CALL(cuMemFree, first);
    CHECK_EQ(attribute_of(must_alloc(700), setting), 0);
}

/* ---- Other processes ---- */

struct offer {
    CUipcMemHandle handle;
    size_t size;
    unsigned char byte;
};

/* Runs in the importing process. It opens each offered block, checks its contents, and refills it
 * with `byte + 1`. */
static int import_offers(void)
{
    is_importer = true;
    start_program();
    struct offer offers[8];
    CUdeviceptr blocks[8];
    size_t count = fread(offers, sizeof *offers, 8, stdin);
    for (size_t i = 0; i < count; i++)
        if (driver.cuIpcOpenMemHandle(&blocks[i], offers[i].handle,
                                      CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) != CUDA_SUCCESS)
            return 3;
    for (size_t i = 0; i < count; i++) {
        uint64_t id = check_range(blocks[i], offers[i].size);
        CUdeviceptr again;
        MUST_CALL(cuIpcOpenMemHandle, &again, offers[i].handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        CHECK_EQ(again, blocks[i]);
        CHECK_EQ(check_range(again, offers[i].size), id);
        MUST_CALL(cuIpcCloseMemHandle, again);
        check_filled(blocks[i], offers[i].size, offers[i].byte);
        fill(blocks[i], offers[i].size, (unsigned char)(offers[i].byte + 1));
        MUST_CALL(cuIpcCloseMemHandle, blocks[i]);
    }
    return 0;
}

/* Returns the importer's exit status. */
static int send_offers(const struct offer *offers, size_t count, bool keeps_preload)
{
    int ends[2];
    CHECK(pipe(ends) == 0);
    CHECK_EQ(write(ends[1], offers, count * sizeof *offers), count * sizeof *offers);
    close(ends[1]);
    pid_t child = fork();
    if (child == 0) {
        dup2(ends[0], STDIN_FILENO);
        if (!keeps_preload)
            unsetenv("LD_PRELOAD");
        execl("/proc/self/exe", "rules", "--import", (char *)NULL);
        _exit(127);
    }
    close(ends[0]);
    int status = wait_for_child(child);
    CHECK(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static struct offer offer_of(CUdeviceptr block, size_t size, unsigned char byte)
{
    struct offer offer = {.size = size, .byte = byte};
    fill(block, size, byte);
    MUST_CALL(cuIpcGetMemHandle, &offer.handle, block);
    return offer;
}

static void another_process_opens_exactly_the_block(void)
{
    start_program();
    static const size_t shared[] = {700, 700, 100 * KIB, 100 * KIB, 2 * MIB, 2 * MIB};
    struct offer offers[6];
    CUdeviceptr blocks[6];
    MUST_CALL(cuMemFree, must_alloc(6 * MIB));
    for (size_t i = 0; i < 6; i++) {
        blocks[i] = must_alloc(shared[i]);
        offers[i] = offer_of(blocks[i], shared[i], (unsigned char)(10 * i));
    }
    CHECK_EQ(send_offers(offers, 6, strcmp(tap_variant(), "same-preload") == 0), 0);
    for (size_t i = 0; i < 6; i++)
        check_filled(blocks[i], shared[i], (unsigned char)(10 * i + 1));
}

/* The drop-in never reuses an exported block, so an address repeats only after the block has gone
 * back to the driver. That must happen before the rounds have filled the simulated device twice. A
 * real driver need not repeat an address at all. */
static void a_reused_address_gets_a_new_handle(void)
{
    enum {
        MOST_ROUNDS = 512
    };
    start_program();
    CUdeviceptr blocks[MOST_ROUNDS];
    CUipcMemHandle handles[MOST_ROUNDS];
    for (size_t round = 0; round < MOST_ROUNDS; round++) {
        blocks[round] = must_alloc(4 * MIB);
        MUST_CALL(cuIpcGetMemHandle, &handles[round], blocks[round]);
        MUST_CALL(cuMemFree, blocks[round]);
        bool is_reused = false;
        for (size_t earlier = 0; earlier < round; earlier++) {
            CHECK(memcmp(&handles[earlier], &handles[round], sizeof *handles) != 0);
            is_reused |= blocks[earlier] == blocks[round];
        }
        if (is_reused)
            return;
    }
    CHECK(!driver.is_simulated);
    tap_skip("the driver reused no address");
}

static void a_forked_child_gets_errors(void)
{
    start_program();
    CUdeviceptr block = must_alloc(700);
    MUST_CALL(cuMemFree, must_alloc(700));
    pid_t child = fork();
    if (child == 0) {
        CUdeviceptr other;
        CHECK_EQ(driver.cuMemAlloc(&other, 700), CUDA_ERROR_NOT_INITIALIZED);
        CHECK_EQ(driver.cuMemFree(block), CUDA_ERROR_NOT_INITIALIZED);
        _exit(0);
    }
    check_exits_cleanly(child);
    MUST_CALL(cuMemFree, block);
}

/* ---- Devices and contexts ---- */

static void a_block_belongs_to_the_current_device(void)
{
    CUcontext contexts[2] = {start_program()};
    require_two_devices();
    contexts[1] = use_device(1);
    for (unsigned round = 0; round < 4; round++) {
        MUST_CALL(cuCtxSetCurrent, contexts[round % 2]);
        CUdeviceptr block = must_alloc(4 * MIB);
        CHECK_EQ(attribute_of(block, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL), round % 2);
        CUcontext current = contexts[1 - round % 2];
        MUST_CALL(cuCtxSetCurrent, current);
        MUST_CALL(cuMemFree, block);
        MUST_CALL(cuCtxGetCurrent, &current);
        CHECK(current == contexts[1 - round % 2]);
    }
}

static void a_free_waits_for_a_peer_that_writes_the_block(void)
{
    CUcontext owner = start_program();
    require_two_devices();
    int are_peers;
    MUST_CALL(cuDeviceCanAccessPeer, &are_peers, 1, 0);
    if (!are_peers)
        tap_skip("the devices are not peers");
    CUdeviceptr block = must_alloc(4 * MIB);
    CUcontext peer = use_device(1);
    MUST_CALL(cuCtxEnablePeerAccess, owner, 0);
    queue_long_fill(block, 4 * MIB, 1, new_stream());

    MUST_CALL(cuCtxSetCurrent, owner);
    MUST_CALL(cuMemFree, block);
    block = must_alloc(4 * MIB);
    fill(block, 4 * MIB, 2);
    MUST_CALL(cuCtxSetCurrent, peer);
    MUST_CALL(cuCtxSynchronize);
    check_filled(block, 4 * MIB, 2);
}

static void a_free_of_pinned_memory_waits_for_every_device(void)
{
    CUcontext owner = start_program();
    require_two_devices();
    void *pinned = must_alloc_pinned(4 * MIB);
    CUcontext other = use_device(1);
    CUstream stream = new_stream();
    CUdeviceptr source = must_alloc(4 * MIB);
    queue_long_fill(source, 4 * MIB, 1, stream);
    MUST_CALL(cuMemcpyAsync, (uintptr_t)pinned, source, 4 * MIB, stream);

    MUST_CALL(cuCtxSetCurrent, owner);
    MUST_CALL(cuMemFreeHost, pinned);
    pinned = memset(must_alloc_pinned(4 * MIB), 2, 4 * MIB);
    MUST_CALL(cuCtxSetCurrent, other);
    MUST_CALL(cuCtxSynchronize);
    CHECK(!memchr(pinned, 1, 4 * MIB));
}

/* Uses the current context, and leaves it with live and with freed blocks of both kinds. */
static CUdeviceptr use_and_leave_blocks(void)
{
    CUcontext context;
    MUST_CALL(cuCtxGetCurrent, &context);
    CUdeviceptr block = 0;
    for (size_t i = 0; i < 2 * SIZE_COUNT; i++) {
        size_t size = sizes[i / 2];
        block = must_alloc(size);
        void *pinned = memset(must_alloc_pinned(size), 9, size);
        MUST_CALL(cuMemcpyAsync, block, (uintptr_t)pinned, size, NULL);
        check_filled(block, size, 9);
        CHECK_EQ(attribute_of(block, CU_POINTER_ATTRIBUTE_CONTEXT), (uintptr_t)context);
        if (i % 2 == 0) {
            MUST_CALL(cuMemFree, block);
            MUST_CALL(cuMemFreeHost, pinned);
        }
    }
    must_alloc(2 * DRIVER_NOISE);
    return block;
}

static void a_created_context_has_its_own_memory(void)
{
    CUcontext primary = start_program();
    CUdeviceptr kept = must_alloc(700);
    fill(kept, 700, 3);
    size_t before = free_bytes();
    for (int round = 0; round < 3; round++) {
        CUcontext created;
        MUST_CALL(create_context, &created, 0, 0);
        use_and_leave_blocks();
        MUST_CALL(cuCtxDestroy, created);
        MUST_CALL(cuCtxSetCurrent, primary);
        CHECK_GE(free_bytes() + DRIVER_NOISE, before);
        check_filled(kept, 700, 3);
    }
}

static void the_end_of_the_primary_context_frees_everything(void)
{
    start_program();
    size_t before = free_bytes();
    for (int round = 0; round < 3; round++) {
        CUdeviceptr block = use_and_leave_blocks();
        if (strcmp(tap_variant(), "reset") == 0)
            MUST_CALL(cuDevicePrimaryCtxReset, 0);
        else
            MUST_CALL(cuDevicePrimaryCtxRelease, 0);
        CUdeviceptr none;
        CHECK_NE(driver.cuMemAlloc(&none, 700), CUDA_SUCCESS);
        use_device(0);
        CHECK_GE(free_bytes() + DRIVER_NOISE, before);
        CHECK_EQ(driver.cuMemFree(block), CUDA_ERROR_INVALID_VALUE);
    }
}

static void a_release_that_is_not_the_last_frees_nothing(void)
{
    start_program();
    CUdeviceptr block = use_and_leave_blocks();
    use_device(0);
    MUST_CALL(cuDevicePrimaryCtxRelease, 0);
    check_range(block, sizes[SIZE_COUNT - 1]);
    MUST_CALL(cuMemFree, block);
}

/* ---- A full device ---- */

static void fill_the_device_and_free_it(void)
{
    static CUdeviceptr blocks[1024];
    size_t before = free_bytes();
    size_t size = before / 256 / (2 * MIB) * (2 * MIB);
    size_t count = 0;
    CUresult result;
    while ((result = driver.cuMemAlloc(&blocks[count], size)) == CUDA_SUCCESS)
        CHECK_LE(++count, 1023);
    CHECK_EQ(result, CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_GE((count + 1) * size + DRIVER_NOISE, before);
    CHECK_LE(free_bytes(), size + DRIVER_NOISE);
    while (count)
        MUST_CALL(cuMemFree, blocks[--count]);
    CHECK_GE(free_bytes() + DRIVER_NOISE, before);
}

static void what_is_reported_free_can_be_allocated(void)
{
    start_program();
    fill_the_device_and_free_it();
    must_alloc(2 * MIB);
    must_alloc(700);
    MUST_CALL(cuMemFree, must_alloc(free_bytes() - DRIVER_NOISE));
    must_alloc(2 * MIB);
    must_alloc(free_bytes() - DRIVER_NOISE);
}

static void freed_memory_serves_the_drivers_other_calls(void)
{
    start_program();
    size_t half = free_bytes() / 2 / (2 * MIB) * (2 * MIB);
    fill_the_device_and_free_it();
    CUdeviceptr rows;
    size_t pitch;
    MUST_CALL(cuMemAllocPitch, &rows, &pitch, MIB, half / MIB, 4);
    MUST_CALL(cuMemFree, rows);

    fill_the_device_and_free_it();
    const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
    CUmemGenericAllocationHandle pages;
    MUST_CALL(cuMemCreate, &pages, half, &properties, 0);
    MUST_CALL(cuMemRelease, pages);

    fill_the_device_and_free_it();
    CUcontext created;
    MUST_CALL(create_context, &created, 0, 0);
    must_alloc(half);
}

/* ---- Threads ---- */

static void churn(void *context, size_t index)
{
    MUST_CALL(cuCtxSetCurrent, context);
    uint64_t random = random_seed(index);
    CUstream stream = new_stream();
    for (int round = 0; round < 300; round++) {
        size_t size = random_size(&random, 1, 6 * MIB);
        size_t used = size < 4 * KIB ? size : 4 * KIB;
        unsigned char byte = (unsigned char)(index + 1);
        CUdeviceptr block = must_alloc(size);
        unsigned char *copy = must_alloc_pinned(used);
        MUST_CALL(cuMemsetD8Async, block + size - used, byte, used, stream);
        MUST_CALL(cuMemcpyAsync, (uintptr_t)copy, block + size - used, used, stream);
        if (random_below(&random, 4) == 0) {
            MUST_CALL(cuMemFreeAsync, block, stream);
            MUST_CALL(cuStreamSynchronize, stream);
        } else {
            MUST_CALL(cuMemFree, block);
        }
        CHECK(copy[0] == byte && copy[used - 1] == byte);
        MUST_CALL(cuMemFreeHost, copy);
    }
}

static void churn_or_capture(void *context, size_t index)
{
    if (index > 0) {
        churn(context, index);
        return;
    }
    MUST_CALL(cuCtxSetCurrent, context);
    CUstream stream = new_stream();
    for (int round = 0; round < 300; round++) {
        CUgraph graph;
        MUST_CALL(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
        sched_yield();
        MUST_CALL(cuStreamEndCapture, stream, &graph);
        MUST_CALL(cuGraphDestroy, graph);
        use_device(0);
        MUST_CALL(cuDevicePrimaryCtxRelease, 0);
        sched_yield();
    }
}

static void threads_allocate_and_capture_at_once(void)
{
    run_threads(5, churn_or_capture, start_program());
}

struct retainer {
    _Atomic bool has_started;
    _Atomic bool must_stop;
};

static void retain_and_release_the_context(void *context, size_t index)
{
    (void)index;
    struct retainer *retainer = context;
    while (!retainer->must_stop) {
        use_device(0);
        MUST_CALL(cuDevicePrimaryCtxRelease, 0);
        retainer->has_started = true;
    }
}

/* Each block takes two thirds of the device, so cuMemAllocPitch() needs the memory of the block
 * that was just freed. */
static void freed_memory_is_available_while_a_thread_releases_the_context(void)
{
    start_program();
    struct retainer retainer = {0};
    struct sleeper *thread = sleeper_start(retain_and_release_the_context, &retainer);
    CHECK_EVENTUALLY(retainer.has_started);
    size_t mebibytes = free_bytes() / 3 / MIB * 2;
    for (int round = 0; round < 300; round++) {
        CUdeviceptr rows;
        size_t pitch;
        MUST_CALL(cuMemFree, must_alloc(mebibytes * MIB));
        MUST_CALL(cuMemAllocPitch, &rows, &pitch, MIB, mebibytes, 4);
        MUST_CALL(cuMemFree, rows);
    }
    retainer.must_stop = true;
    sleeper_join(thread);
}

int main(int argc, char **argv)
{
    static const struct tap_case cases[] = {
        TAP_CASE(blocks_are_aligned_and_do_not_overlap),
        TAP_CASE(bad_requests_get_the_drivers_errors),
        TAP_CASE(a_bad_free_is_refused_and_harms_nothing),
        TAP_CASE(pinned_memory_keeps_its_flags),
        TAP_CASE(a_free_waits_for_the_device),
        TAP_CASE(a_stream_ordered_free_keeps_the_block_from_others),
        TAP_CASE(a_capture_survives_the_calls_that_its_mode_allows),
        TAP_CASE(a_free_during_a_global_capture_fails_and_the_block_stays_live),
        TAP_CASE(ranges_and_attributes_describe_the_block),
        TAP_CASE(a_freed_block_is_unknown),
        TAP_CASE(each_block_has_its_own_setting_for_synchronous_copies),
        TAP_VARIANT(another_process_opens_exactly_the_block, "same-preload"),
        TAP_VARIANT(another_process_opens_exactly_the_block, "without-the-library"),
        TAP_CASE(a_reused_address_gets_a_new_handle),
        TAP_CASE(a_forked_child_gets_errors),
        TAP_CASE(a_block_belongs_to_the_current_device),
        TAP_CASE(a_free_waits_for_a_peer_that_writes_the_block),
        TAP_CASE(a_free_of_pinned_memory_waits_for_every_device),
        TAP_CASE(a_created_context_has_its_own_memory),
        TAP_VARIANT(the_end_of_the_primary_context_frees_everything, "reset"),
        TAP_VARIANT(the_end_of_the_primary_context_frees_everything, "release"),
        TAP_CASE(a_release_that_is_not_the_last_frees_nothing),
        TAP_CASE(what_is_reported_free_can_be_allocated),
        TAP_CASE(freed_memory_serves_the_drivers_other_calls),
        TAP_CASE(threads_allocate_and_capture_at_once),
        TAP_CASE(freed_memory_is_available_while_a_thread_releases_the_context),
    };
    if (argc == 2 && strcmp(argv[1], "--import") == 0)
        return import_offers();
    return tap_main(cases, sizeof cases / sizeof *cases, argc, argv);
}
