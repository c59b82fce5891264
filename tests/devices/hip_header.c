/* Our declarations of HIP agree with AMD's header. */
#include "support/checks.h"

#if __has_include(<hip/hip_runtime_api.h>)

#include "backend/cuda_codes.h"
#include "backend/hip_api.h"

#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#define CHECK_TYPE(name, type) CHECK(__builtin_types_compatible_p(__typeof__(name), type));

static void functions_have_amds_types(void)
{
    MTP_HIP_FUNCTIONS(CHECK_TYPE)
}

static void constants_have_amds_values(void)
{
    CHECK_EQ(MTP_HIP_ERROR_NOT_READY, hipErrorNotReady);
    CHECK_EQ(MTP_HIP_HOST_MALLOC_PORTABLE, hipHostMallocPortable);
    CHECK_EQ(MTP_HIP_EVENT_DISABLE_TIMING, hipEventDisableTiming);
    CHECK_EQ(MTP_HIP_STREAM_NON_BLOCKING, hipStreamNonBlocking);
    CHECK_EQ(MTP_HIP_CAPTURE_STATUS_NONE, hipStreamCaptureStatusNone);
    CHECK_EQ(MTP_HIP_CAPTURE_MODE_RELAXED, hipStreamCaptureModeRelaxed);
    CHECK_EQ(hipStreamPerThread, 2);
}

static void codes_mean_what_cudas_do(void)
{
    CHECK_EQ(hipSuccess, 0);
    CHECK_EQ(mtp_note_cuda_code("", hipErrorOutOfMemory, NULL), MTPOOL_OUT_OF_MEMORY);
    CHECK_EQ(mtp_note_cuda_code("", hipErrorDeinitialized, NULL), MTPOOL_UNAVAILABLE);
    CHECK_EQ(mtp_note_cuda_code("", hipErrorNoDevice, NULL), MTPOOL_UNAVAILABLE);
    CHECK_EQ(mtp_note_cuda_code("", hipErrorIllegalAddress, NULL), MTPOOL_DRIVER_ERROR);
    CHECK_EQ(mtp_note_cuda_code("", hipErrorStreamCaptureImplicit, NULL), MTPOOL_NOT_READY);
}

TAP_MAIN(TAP_CASE(functions_have_amds_types), TAP_CASE(constants_have_amds_values),
         TAP_CASE(codes_mean_what_cudas_do))

#else

static void amds_header(void)
{
    tap_skip("there is no hip/hip_runtime_api.h; install libamdhip64-dev");
}

TAP_MAIN(TAP_CASE(amds_header))

#endif
