/* The calls that allocate and free. */
#ifndef MTP_INTERPOSER_MEMORY_H
#define MTP_INTERPOSER_MEMORY_H

#include "interposer/cuda_api.h"

/* These call the driver's cuMemAlloc() and cuMemHostAlloc(). If the driver runs out, the pools give
 * their idle memory back and the call is repeated. */
CUresult mtp_alloc_unpooled(CUdeviceptr *address, size_t size);
CUresult mtp_host_alloc_unpooled(void **address, size_t size, unsigned flags);

/* Leaves all later allocations to the driver. */
void mtp_stop_pooling(void);

#endif
