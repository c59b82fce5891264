/* The drop-in's declarations agree with NVIDIA's headers. A function of another type would not
 * compile here. */
#include "support/tap.h"

#if __has_include(<cudaTypedefs.h>)
/* This makes the headers declare every version of each function, under its own symbol. */
#define __CUDA_API_VERSION_INTERNAL
#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>
#endif

#if CUDA_VERSION >= 13000
#include "interposer/cuda_api.h"

#include <cudaTypedefs.h>

/* The name of the type says from which version on cuGetProcAddress() gives that function. */
#define CHECK_TYPE(symbol, name, version, variant)                                                 \
    CHECK(__builtin_types_compatible_p(__typeof__(&(symbol)), PFN_##name##_v##version##variant));
#define ZERO(name) 0
#define CHECK_COUNT(symbol, name, version, variant, count)                                         \
    CHECK_TYPE(symbol, name, version, variant)                                                     \
    CHECK_EQ(sizeof(symbol(MTP_LIST_##count(ZERO))), sizeof(CUresult));

static void functions_have_nvidias_types_and_versions(void)
{
    MTP_REPLACED_CALLS(CHECK_TYPE)
    MTP_RETRIED_CALLS(CHECK_COUNT)
}

#define CHECK_VALUE(name) CHECK_EQ(MTP_##name, name)

static void constants_have_nvidias_values(void)
{
    CHECK_VALUE(CUDA_SUCCESS);
    CHECK_VALUE(CUDA_ERROR_INVALID_VALUE);
    CHECK_VALUE(CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_VALUE(CUDA_ERROR_NOT_FOUND);
    CHECK_VALUE(CUDA_ERROR_NOT_READY);
    CHECK_VALUE(CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
    CHECK_VALUE(CUDA_ERROR_NOT_SUPPORTED);
    CHECK_VALUE(CU_EVENT_DISABLE_TIMING);
    CHECK_VALUE(CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    CHECK_VALUE(CU_MEMHOSTALLOC_PORTABLE);
    CHECK_VALUE(CU_MEMHOSTALLOC_DEVICEMAP);
    CHECK_VALUE(CU_POINTER_ATTRIBUTE_BUFFER_ID);
    CHECK_VALUE(CU_POINTER_ATTRIBUTE_RANGE_SIZE);
    CHECK_VALUE(CU_STREAM_CAPTURE_STATUS_NONE);
    CHECK_VALUE(CU_STREAM_PER_THREAD);
    CHECK_EQ(sizeof(CUipcMemHandle), 64);
}

TAP_MAIN(TAP_CASE(functions_have_nvidias_types_and_versions),
         TAP_CASE(constants_have_nvidias_values))

#else

static void declarations_agree_with_nvidias(void)
{
    tap_skip("there are no headers of CUDA 13");
}

TAP_MAIN(TAP_CASE(declarations_agree_with_nvidias))

#endif
