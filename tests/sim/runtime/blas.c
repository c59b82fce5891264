/* cuBLAS, as far as a transformer needs it. A product is a kernel, which does nothing. The
 * signatures stop at the last argument that matters. */
#include "sim/runtime/runtime.h"

#include <stdlib.h>

enum {
    STATUS_SUCCESS = 0,
    STATUS_EXECUTION_FAILED = 13
};

struct handle {
    /* A call that is missing here takes the handle to the real library, which finds it blank. */
    char blank[4096];
    cudaStream_t stream;
};

struct heuristic {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int status;
    float waves;
    int reserved[4];
};

static int launch_on(cudaStream_t stream)
{
    return RUNTIME(model_launch(stream, 0)) ? STATUS_EXECUTION_FAILED : STATUS_SUCCESS;
}

int cublasCreate_v2(struct handle **handle)
{
    *handle = model_new(sizeof **handle);
    return STATUS_SUCCESS;
}

int cublasDestroy_v2(struct handle *handle)
{
    free(handle);
    return STATUS_SUCCESS;
}

int cublasSetStream_v2(struct handle *handle, cudaStream_t stream)
{
    handle->stream = stream;
    return STATUS_SUCCESS;
}

static int get_default_mode(const struct handle *handle, int *mode)
{
    (void)handle;
    *mode = 0;
    return STATUS_SUCCESS;
}

__attribute__((alias("get_default_mode"))) __typeof__(get_default_mode) cublasGetMathMode,
    cublasGetPointerMode_v2;

static int multiply(const struct handle *handle)
{
    return launch_on(handle->stream);
}

__attribute__((alias("multiply"))) __typeof__(multiply) cublasGemmEx, cublasGemmStridedBatchedEx,
    cublasDotEx, cublasSgemmEx, cublasSgemm_v2, cublasDgemm_v2, cublasCgemm_v2, cublasZgemm_v2,
    cublasSgemmStridedBatched, cublasDgemmStridedBatched, cublasCgemmStridedBatched,
    cublasZgemmStridedBatched, cublasSgemv_v2, cublasDgemv_v2, cublasCgemv_v2, cublasZgemv_v2,
    cublasSdot_v2, cublasDdot_v2;

#define IGNORED(name) __attribute__((unused)) const void *name

int cublasLtMatmulAlgoGetHeuristic(IGNORED(handle), IGNORED(operation), IGNORED(a_layout),
                                   IGNORED(b_layout), IGNORED(c_layout), IGNORED(d_layout),
                                   IGNORED(preference), int wanted, struct heuristic *results,
                                   int *count)
{
    *count = wanted > 0;
    if (*count)
        *results = (struct heuristic){.status = STATUS_SUCCESS};
    return STATUS_SUCCESS;
}

int cublasLtMatmul(IGNORED(handle), IGNORED(operation), IGNORED(alpha), IGNORED(a),
                   IGNORED(a_layout), IGNORED(b), IGNORED(b_layout), IGNORED(beta), IGNORED(c),
                   IGNORED(c_layout), IGNORED(d), IGNORED(d_layout), IGNORED(algorithm),
                   IGNORED(workspace), size_t workspace_bytes, cudaStream_t stream)
{
    (void)workspace_bytes;
    return launch_on(stream);
}
