/* With no simulated library: a missing driver, the toolkit's stub, and a runtime with no device. */
#include "support/checks.h"

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

static void check_unavailable(const char *vendor, const char *reason)
{
    const char *endings[] = {"", ":0", "-pinned"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        char place[32];
        snprintf(place, sizeof place, "%s%s", vendor, endings[i]);
        CHECK_NULL(mtpool_get(place), MTPOOL_UNAVAILABLE, reason);
        CHECK_NULL(mtpool_create(place, "limit=90%"), MTPOOL_UNAVAILABLE, reason);
    }
    MUST(mtpool_alloc(MUST(mtpool_get("host")), KIB));
}

static void check_missing(const char *vendor, const char *library)
{
    if (dlopen(library, RTLD_LAZY))
        tap_skip("this machine has the driver");
    check_unavailable(vendor, library);
}

static void no_cuda_driver_or_toolkit(void)
{
    if (*CUDA_HOME)
        check_missing("cuda", "libcuda.so.1");
    else
        check_unavailable("cuda", "--with-cuda");
}

static void the_cuda_stub(void)
{
    if (!*CUDA_HOME || !dlopen(CUDA_HOME "/lib64/stubs/libcuda.so", RTLD_LAZY))
        tap_skip("there is no CUDA Toolkit with a stub");
    check_unavailable("cuda", "stub");
}

static void no_ascend_driver(void)
{
    if (dlopen("libascendcl.so", RTLD_LAZY))
        tap_skip("this machine has the driver");
    check_missing("ascend", "libacl_rt.so");
}

static void no_mlu_driver(void)
{
    check_missing("mlu", "libcnrt.so");
}

/* With AMD's own library installed, this also shows that it has every function we ask for. */
static void no_hip_device(void)
{
    if (access("/dev/kfd", F_OK) == 0)
        tap_skip("this machine may have an AMD device");
    check_unavailable("hip", dlopen("libamdhip64.so", RTLD_LAZY) ? "hipGetDeviceCount" : "no HIP");
}

TAP_MAIN(TAP_CASE(no_cuda_driver_or_toolkit), TAP_CASE(the_cuda_stub), TAP_CASE(no_ascend_driver),
         TAP_CASE(no_mlu_driver), TAP_CASE(no_hip_device))
