/* NVIDIA's real runtime, linked statically or not, on the simulated driver.
 *
 * The runtime fills its table of the driver's functions, and then gives up, since it needs private
 * calls that only the real driver has. So this checks what it has put in that table, and makes
 * through it the calls that cudaMalloc() and cudaFree() would. */
#include "interposer/program.h"
#include "sim/sim.h"

#include <cuda_runtime_api.h>
#include <string.h>

static struct lookup {
    char name[64];
    void **place;
} lookups[2048];
static size_t count;

static void note_lookup(const char *name, int version, void **place)
{
    (void)version;
    CHECK_LE(count, sizeof lookups / sizeof *lookups - 1);
    strncpy(lookups[count].name, name, sizeof lookups[count].name - 1);
    lookups[count++].place = place;
}

/* The last that the runtime has asked for under this name. */
static void *in_table(const char *name)
{
    for (size_t i = count; i-- > 0;)
        if (strcmp(lookups[i].name, name) == 0)
            return *lookups[i].place;
    tap_fail(__FILE__, __LINE__, "the runtime has not looked %s up", name);
}

#define THROUGH_TABLE(name, ...)                                                                   \
    CHECK_EQ(((__typeof__(name) *)in_table(#name))(__VA_ARGS__), CUDA_SUCCESS)

static void the_runtime_gets_our_functions(void)
{
    sim_machine()->serves_programs = true;
    sim_watch_lookups(note_lookup);
    void *unused;
    CHECK_NE(cudaMalloc(&unused, 1), cudaSuccess);

    const char *replaced[] = {"cuMemAlloc",
                              "cuMemFree",
                              "cuMemFreeAsync",
                              "cuMemHostAlloc",
                              "cuMemFreeHost",
                              "cuMemGetInfo",
                              "cuPointerGetAttributes",
                              "cuIpcGetMemHandle",
                              "cuIpcOpenMemHandle",
                              "cuDevicePrimaryCtxRetain",
                              "cuDevicePrimaryCtxRelease",
                              "cuDevicePrimaryCtxReset",
                              "cuCtxEnablePeerAccess",
                              "cuStreamBeginCapture",
                              "cuStreamEndCapture"};
    for (size_t i = 0; i < sizeof replaced / sizeof *replaced; i++)
        CHECK_EQ(is_in_drop_in(in_table(replaced[i])), is_preloaded());

    CUcontext context;
    THROUGH_TABLE(cuInit, 0);
    THROUGH_TABLE(cuDevicePrimaryCtxRetain, &context, 0);
    THROUGH_TABLE(cuCtxSetCurrent, context);
    for (int round = 0; round < 10; round++) {
        CUdeviceptr block;
        THROUGH_TABLE(cuMemAlloc, &block, 4 * MIB);
        THROUGH_TABLE(cuMemFree, block);
    }
    CHECK_EQ(sim_calls(SIM_ALLOC), is_preloaded() ? 1 : 10);
    THROUGH_TABLE(cuDevicePrimaryCtxReset, 0);
    CHECK_EQ(sim_device_bytes(0), 0);
}

TAP_MAIN(TAP_CASE(the_runtime_gets_our_functions))
