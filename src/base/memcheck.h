/* Telling Valgrind and AddressSanitizer which bytes of host memory the program may touch. The
 * calls for blocks also serve CUDA pools, whose chunks are declared through base/nvtx.h. Without
 * --enable-memcheck no pool is watched, and none of this is compiled. */
#ifndef MTP_BASE_MEMCHECK_H
#define MTP_BASE_MEMCHECK_H

#include "base/compiler.h"

enum {
    /* Added to every watched block, so that an overrun does not land in the next one. */
    MTP_RED_ZONE = 16
};

/* Every call below goes through this. */
#ifdef MTP_MEMCHECK
#define MTP_IF_MEMCHECK(condition, call) ((condition) ? (void)(call) : (void)0)
#else
#define MTP_IF_MEMCHECK(condition, call) ((void)sizeof((condition) ? (call, 0) : 0))
#endif

/* False unless the process runs under one of the tools. `owner` names the pool to them. */
bool mtp_memcheck_begin(const void *owner);
void mtp_memcheck_end(const void *owner);

/* Host memory that has come from the back end, or is about to go back. */
void mtp_memcheck_take_range(uintptr_t start, size_t size);
void mtp_memcheck_leave_range(uintptr_t start, size_t size);

void mtp_memcheck_alloc(const void *owner, uintptr_t block, size_t size);
/* `room` is the block's whole extent. */
void mtp_memcheck_resize(const void *owner, uintptr_t block, size_t size, size_t room);
void mtp_memcheck_free(const void *owner, uintptr_t block, size_t room);

#endif
