/* From a framework's CUDA device number to the process-wide pool of that device. */
#ifndef MTP_ADAPTERS_DEVICE_POOL_H
#define MTP_ADAPTERS_DEVICE_POOL_H

#include <mtpool/mtpool.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    MTP_REMEMBERED_DEVICES = 128 /* all that PyTorch can number */
};

/* Fails as mtpool_get() does. */
mtpool *mtp_device_pool(int device);

#ifdef __cplusplus
}
#endif
#endif
