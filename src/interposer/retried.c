/* The replacements for the calls in which the driver takes memory for itself. Each is forwarded,
 * and if it runs out of memory, it is repeated after the pools have given their idle memory back.
 */
#include "interposer/driver.h"
#include "interposer/pool.h"

#define ARGUMENT(name) name

#define DEFINE(symbol, name, version, variant, count)                                              \
    CUresult symbol(MTP_LIST_##count(MTP_WORD))                                                    \
    {                                                                                              \
        return MTP_WITH_RETRY(MTP_DRIVER(symbol, MTP_LIST_##count(ARGUMENT)));                     \
    }

MTP_RETRIED_CALLS(DEFINE)

/* These two take a struct by value, so they cannot be defined by the macro. */
CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    return MTP_WITH_RETRY(MTP_DRIVER(cuIpcOpenMemHandle, address, handle, flags));
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    return MTP_WITH_RETRY(MTP_DRIVER(cuIpcOpenMemHandle_v2, address, handle, flags));
}
