/* Random programs that fill the simulated device to its last byte, over and over. They run with the
 * drop-in and without it, and in both cases every allocation that has room must succeed. */
#include "interposer/program.h"
#include "sim/sim.h"
#include "support/random.h"
#include "support/threads.h"

#include <string.h>

#define DEVICE_SIZE (512 * MIB)
#define PAGE (2 * MIB)

enum {
    MOST_BLOCKS = 64,
    THREADS = 4
};

struct program {
    uint64_t random;
    size_t room; /* the bytes that this program may still take from the driver */
    CUdeviceptr blocks[MOST_BLOCKS];
    size_t sizes[MOST_BLOCKS]; /* the latest in each slot, whether or not it is live */
};

static size_t bytes_taken_for(size_t size)
{
    return size > MIB ? (size + PAGE - 1) / PAGE * PAGE : size;
}

static size_t largest_that_fits(size_t room)
{
    if (room >= PAGE)
        return room / PAGE * PAGE;
    return room < MIB ? room : MIB;
}

/* Half of the sizes are repeats, so that the pool has something to reuse. Sizes are multiples of
 * the alignment, because the simulator charges less for a small block than a real driver could. */
static size_t choose_size(struct program *program)
{
    size_t size = program->sizes[random_below(&program->random, MOST_BLOCKS)];
    if (!size || random_below(&program->random, 2))
        size = random_size(&program->random, 1, DEVICE_SIZE / 256) * 256;
    return bytes_taken_for(size) <= program->room ? size : largest_that_fits(program->room);
}

/* Frees the block in a random slot, or allocates one there. With a stream, some frees use it. */
static void take_step(struct program *program, CUstream stream)
{
    size_t slot = random_below(&program->random, MOST_BLOCKS);
    CUdeviceptr block = program->blocks[slot];
    if (!block) {
        size_t size = program->sizes[slot] = choose_size(program);
        program->blocks[slot] = size ? must_alloc(size) : 0;
        program->room -= bytes_taken_for(size);
        return;
    }
    CUipcMemHandle handle;
    if (random_below(&program->random, 16) == 0)
        MUST_CALL(cuIpcGetMemHandle, &handle, block);
    if (stream && random_below(&program->random, 8) == 0) {
        MUST_CALL(cuMemFreeAsync, block, stream);
        MUST_CALL(cuStreamSynchronize, stream);
    } else {
        MUST_CALL(cuMemFree, block);
    }
    program->blocks[slot] = 0;
    program->room += bytes_taken_for(program->sizes[slot]);
}

/* Allocates every byte that is left, and frees it again. */
static void fill_the_rest(size_t room, bool uses_another_call)
{
    CUdeviceptr blocks[3]; /* one of whole pages, and two for what is less than a page */
    size_t count = 0;
    for (size_t size, pitch; (size = largest_that_fits(room)); room -= size, count++)
        if (uses_another_call && size >= PAGE)
            MUST_CALL(cuMemAllocPitch, &blocks[count], &pitch, MIB, size / MIB, 4);
        else
            blocks[count] = must_alloc(size);
    CUdeviceptr none;
    CHECK_EQ(driver.cuMemAlloc(&none, 256), CUDA_ERROR_OUT_OF_MEMORY);
    while (count)
        MUST_CALL(cuMemFree, blocks[--count]);
}

static void free_all(const struct program *program)
{
    for (size_t slot = 0; slot < MOST_BLOCKS; slot++)
        MUST_CALL(cuMemFree, program->blocks[slot]);
}

static CUcontext start_on_small_device(void)
{
    sim_machine()->device_memory = DEVICE_SIZE;
    return start_program();
}

static void a_program_can_have_every_byte(void)
{
    start_on_small_device();
    CUstream stream = new_stream();
    bool captures = strcmp(tap_variant(), "during-captures") == 0;
    for (uint64_t seed = 0; seed < 10; seed++) {
        struct program program = {.random = random_seed(seed), .room = DEVICE_SIZE};
        for (int round = 0; round < 20; round++) {
            for (size_t steps = random_below(&program.random, 100); steps > 0; steps--)
                take_step(&program, stream);
            if (captures)
                MUST_CALL(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
            take_step(&program, NULL);
            CHECK_EQ(free_bytes(), program.room);
            fill_the_rest(program.room, round % 2);
            CUgraph graph;
            if (captures)
                MUST_CALL(cuStreamEndCapture, stream, &graph);
        }
        free_all(&program);
    }
}

static void use_a_share(void *context, size_t index)
{
    MUST_CALL(cuCtxSetCurrent, context);
    CUstream stream = new_stream();
    struct program program = {.random = random_seed(index), .room = DEVICE_SIZE / THREADS};
    for (int step = 0; step < 3000; step++)
        take_step(&program, stream);
    free_all(&program);
}

static void threads_can_each_have_their_share(void)
{
    run_threads(THREADS, use_a_share, start_on_small_device());
    CHECK_EQ(free_bytes(), DEVICE_SIZE);
    fill_the_rest(DEVICE_SIZE, false);
}

TAP_MAIN(TAP_VARIANT(a_program_can_have_every_byte, "plainly"),
         TAP_VARIANT(a_program_can_have_every_byte, "during-captures"),
         TAP_CASE(threads_can_each_have_their_share))
