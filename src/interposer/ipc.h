/* Sharing pooled blocks with other processes. */
#ifndef MTP_INTERPOSER_IPC_H
#define MTP_INTERPOSER_IPC_H

#include "interposer/allocations.h"
#include "interposer/cuda_api.h"

/* Describes the block around the address, if it is one that another process has shared. */
bool mtp_imports_find(uintptr_t address, struct mtp_allocation *copy);

/* The context has ended, which has closed what it had opened. */
void mtp_imports_forget(CUcontext context);

#endif
