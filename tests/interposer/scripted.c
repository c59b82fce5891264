/* A CUDA program on the simulated driver that does what its input says, one command to a line:
 *
 *     a ID BYTES    allocates, and prints the error if that fails
 *     p ID BYTES    the same for pinned memory, which is never freed
 *     f ID          frees
 *     d DEVICE      changes the device
 *     r             resets device 0
 *     c, e          begins a capture in relaxed mode, and ends it
 *     i             prints the process's id and the free MiB
 *
 * So it also replays a trace. At the end it prints the driver's peak and its calls. The argument is
 * the size of a device in MiB. */
#include "interposer/program.h"
#include "sim/sim.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static CUdeviceptr blocks[1 << 20];

static __attribute__((noinline)) void allocate_block(CUdeviceptr *block, size_t size, bool pinned)
{
    CUresult result =
        pinned ? driver.cuMemHostAlloc((void **)block, size, 0) : driver.cuMemAlloc(block, size);
    if (result != CUDA_SUCCESS)
        printf("error %d for %zu bytes\n", result, size);
}

static void obey(const char *line)
{
    static CUstream stream;
    char *rest;
    size_t number = strtoul(line + 1, &rest, 10);
    CUgraph graph;
    CHECK_LE(number, sizeof blocks / sizeof *blocks - 1);
    if (*line == 'a' || *line == 'p') {
        size_t size = strtoul(rest, NULL, 10);
        allocate_block(&blocks[number], size ? size : 1, *line == 'p');
    } else if (*line == 'f') {
        MUST_CALL(cuMemFree, blocks[number]);
    } else if (*line == 'd') {
        use_device((CUdevice)number);
    } else if (*line == 'r') {
        MUST_CALL(cuDevicePrimaryCtxReset, 0);
        use_device(0);
    } else if (*line == 'c') {
        MUST_CALL(cuStreamBeginCapture, stream = new_stream(), CU_STREAM_CAPTURE_MODE_RELAXED);
    } else if (*line == 'e') {
        MUST_CALL(cuStreamEndCapture, stream, &graph);
    } else if (*line == 'i') {
        printf("%d %zu\n", getpid(), free_bytes() / MIB);
    }
}

int main(int argc, char **argv)
{
    if (argc == 2)
        sim_machine()->device_memory = strtoul(argv[1], NULL, 10) * MIB;
    start_program();
    setlinebuf(stdout);
    for (char line[256]; fgets(line, sizeof line, stdin);)
        obey(line);
    printf("peak MiB  %zu\nheld MiB  %zu\ndriver calls  %zu\n", sim_peak_device_bytes(0) / MIB,
           sim_device_bytes(0) / MIB, sim_calls(SIM_ALLOC) + sim_calls(SIM_FREE));
    return 0;
}
