/* The CUDA 13 runtime on the simulated driver, for real PyTorch and CuPy without a GPU.
 *
 *     make sim-runtime
 *     tests/sim/with-runtime.sh BUILD_DIR python program.py
 *
 * One preloaded libcuda.so.1 holds the driver, the runtime, and what PyTorch needs of cuBLAS and
 * NCCL, all on one model. It exports sim.h too: ctypes.CDLL("libcuda.so.1").sim_stream_hold.
 * CuPy needs `import simulated_cupy` first. settings.c lists the environment's variables.
 *
 * Copies and fills move real data, in stream order and in replays, unless they are larger than
 * copy_limit (64 MiB). Kernels do nothing and touch nothing, so their results are whatever the
 * memory held. A loop that a result must end, as in transformers' generate(), needs a bound on the
 * host. Only torch.cuda._sleep takes time, a nanosecond for each cycle.
 *
 * The runtime differs from the driver's face where programs rely on it:
 * - A free waits for the device.
 * - What ruins a capture returns its error code, as does a call during exit.
 * - A graph's memory may be freed. A replay after that is the misuse.
 *
 * Each process has a machine of its own: they share memory and events, but not the free bytes. As
 * on a device, a child forked after the first call can make none.
 *
 * stubs.c lists every call that merely succeeds, and those that end the process as not simulated.
 * Any other reaches the vendor's library, which finds no driver that it can use and says so. */
#ifndef TESTS_SIM_RUNTIME_RUNTIME_H
#define TESTS_SIM_RUNTIME_RUNTIME_H

#include "sim/cuda_face.h"

#include <cuda_runtime_api.h>

#if CUDART_VERSION < 13000
#error "the simulated runtime needs the headers of CUDA 13"
#endif

#pragma GCC visibility push(hidden)

/* None of these locks once the driver runs and the thread's device has been used. */
enum sim_result runtime_start(void);
enum sim_result runtime_use_device(int device);
enum sim_result runtime_enter(void);
cudaError_t runtime_leave(enum sim_result result);

void *runtime_find_in_driver(const char *symbol);
enum sim_result runtime_result_of(CUresult code);

#pragma GCC visibility pop

/* Like the real runtime, this one finds the driver's calls for memory, contexts and captures with
 * dlsym(). So a library that replaces those sees what the program does. */
#define SYMBOL_OF(name) #name
#define THROUGH_DRIVER(name, ...)                                                                  \
    ({                                                                                             \
        static __typeof__(name) *_Atomic found;                                                    \
        if (!found)                                                                                \
            found = runtime_find_in_driver(SYMBOL_OF(name));                                       \
        runtime_result_of(found(__VA_ARGS__));                                                     \
    })

/* Makes a call of the model as the runtime does: with a context current, remembering any error. */
#define RUNTIME(call) runtime_leave(runtime_enter() ?: (call))
/* The same for a call that creates no context. */
#define RUNTIME_WITHOUT_CONTEXT(call) runtime_leave(runtime_start() ?: (call))

#endif
