/* The calls of libcuda.so.1 with which a library copies on a stream of its own. */
#include "sim/cuda_face.h"

/* cuda.h names the parameters in another style. */
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    void *handle = NULL;
    enum sim_result result = model_stream_open(&handle, !(flags & CU_STREAM_NON_BLOCKING), 0);
    *stream = handle;
    return answer(result);
}

CUresult cuStreamDestroy(CUstream stream)
{
    return answer(model_stream_close(stream));
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    return answer(model_copy(stream, model_bytes((void *)to, size), model_bytes((void *)from, size),
                             MODEL_COPY_ASYNC));
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
