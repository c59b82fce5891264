/* The calls that allocate and free. */
#ifndef MTP_INTERPOSER_MEMORY_H
#define MTP_INTERPOSER_MEMORY_H

#include "interposer/cuda_api.h"

/* The driver's cuMemAlloc() and cuMemHostAlloc(), for which the pools make room if need be. */
CUresult mtp_alloc_unpooled(CUdeviceptr *address, size_t size);
CUresult mtp_host_alloc_unpooled(void **address, size_t size, unsigned flags);

/* Leaves all later allocations to the driver. */
void mtp_stop_pooling(void);

#endif
