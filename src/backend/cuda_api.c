#include "backend/cuda_api.h"

#include "backend/cuda_codes.h"

struct mtp_cuda_api mtp_cuda;

mtpool_status mtp_cuda_check(const char *call, CUresult result)
{
    if (result == CUDA_SUCCESS)
        return MTPOOL_OK;
    const char *name = NULL; /* the toolkit's stub library does not set it */
    mtp_cuda.cuGetErrorName(result, &name);
    return mtp_note_cuda_code(call, result, name);
}

bool mtp_cuda_supports(int device, CUdevice_attribute feature)
{
    int supported = 0;
    CUresult result = mtp_cuda.cuDeviceGetAttribute(&supported, feature, mtp_cuda.devices[device]);
    return result == CUDA_SUCCESS && supported;
}
