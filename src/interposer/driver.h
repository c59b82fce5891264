/* The driver's own functions. Calling one by its plain name would reach our replacement. */
#ifndef MTP_INTERPOSER_DRIVER_H
#define MTP_INTERPOSER_DRIVER_H

#include "interposer/cuda_api.h"

#include <stdbool.h>

#define MTP_CALL_NUMBER(symbol, ...) MTP_CALL_##symbol,

/* clang-format off */
enum mtp_call {
    MTP_REPLACED_CALLS(MTP_CALL_NUMBER)
    MTP_RETRIED_CALLS(MTP_CALL_NUMBER)
    MTP_USED_CALLS(MTP_CALL_NUMBER)
    MTP_CALL_COUNT,
    MTP_FIRST_RETRIED_CALL = MTP_CALL_cuMemAllocPitch_v2
};
/* clang-format on */

typedef void *mtp_dlsym_fn(void *library, const char *symbol);

/* Returns the dlsym() that ours replaces. */
mtp_dlsym_fn *mtp_next_dlsym(void);

/* Whether the process has loaded the driver. This never loads it. */
bool mtp_driver_is_loaded(void);

/* Returns NULL if the driver lacks the function, or if there is no driver. */
void *mtp_driver_function(enum mtp_call call);

/* Calls the driver's function of that name, or gives "not supported" if there is none. */
#define MTP_DRIVER(symbol, ...)                                                                    \
    ({                                                                                             \
        __typeof__(symbol) *driver_function = mtp_driver_function(MTP_CALL_##symbol);              \
        driver_function ? driver_function(__VA_ARGS__) : (CUresult)MTP_CUDA_ERROR_NOT_SUPPORTED;   \
    })

#endif
