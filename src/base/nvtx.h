/* Tells Compute Sanitizer which bytes of a CUDA pool's chunks are live blocks, through NVTX's
 * memory extension. In NVTX's terms a chunk is a heap, and a block is a region. This is compiled
 * with --enable-memcheck, if the CUDA Toolkit has that extension. */
#ifndef MTP_BASE_NVTX_H
#define MTP_BASE_NVTX_H

#include "base/compiler.h"

/* Makes `call` if `condition` holds. Calls from other files must be wrapped in this, because the
 * functions exist only in builds with NVTX. */
#ifdef MTP_NVTX
#define MTP_IF_NVTX(condition, call) ((condition) ? (void)(call) : (void)0)
#else
#define MTP_IF_NVTX(condition, call) ((void)sizeof((condition) ? (call, 0) : 0))
#endif

/* Returns false unless the process runs under a tool that takes NVTX calls. Compute Sanitizer
 * accepts them only after CUDA has been initialized. */
bool mtp_nvtx_begin(void);

/* Removing a chunk also removes any blocks that are left in it. */
void mtp_nvtx_add_chunk(uintptr_t base, size_t size);
void mtp_nvtx_remove_chunk(uintptr_t base);

/* These declare a change to a block. They do nothing and return false if the block is not in a
 * declared chunk. */
bool mtp_nvtx_alloc(uintptr_t block, size_t size);
bool mtp_nvtx_resize(uintptr_t block, size_t size);
bool mtp_nvtx_free(uintptr_t block);

/* A replayed graph runs kernels on blocks that have been freed, which the tool would report. The
 * part of a chunk that belongs to a graph pool is therefore "opened": it is declared as one live
 * region, and the blocks in it are not declared. */
void mtp_nvtx_open_range(uintptr_t start, size_t size);
void mtp_nvtx_close_range(uintptr_t start);

#endif
