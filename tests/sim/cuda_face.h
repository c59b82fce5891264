/* What the files of libcuda.so.1 share. */
#ifndef TESTS_SIM_CUDA_FACE_H
#define TESTS_SIM_CUDA_FACE_H

#include "sim/model.h"

#include <cuda.h>

#pragma GCC visibility push(hidden)

/* The runtime's codes have the same numbers. */
extern const struct cuda_code {
    CUresult code;
    const char *name;
} cuda_codes[SIM_RESULTS];

/* If set, answers for the attributes that no allocator needs. False for an unknown one. */
extern bool (*cuda_more_attributes)(int attribute, int device, int *value);

CUcontext cuda_context_handle(int context);
int cuda_context_number(CUcontext context);

#pragma GCC visibility pop

static inline CUresult answer(enum sim_result result)
{
    return cuda_codes[result].code;
}

static inline CUstreamCaptureStatus cuda_capture_status(struct model_capture_info info)
{
    if (!info.graph)
        return CU_STREAM_CAPTURE_STATUS_NONE;
    return info.ruined ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

#endif
