/* The driver shares only whole allocations, which here are chunks. So the handle of a block holds
 * the driver's handle of its chunk, and the block's place in that. The importer opens the chunk and
 * adds the offset.
 *
 * A handle has 64 bytes and no spare field. But most bytes of the driver's are zero, so leaving
 * those out makes the room. The result is no valid handle to the driver, which is as it should be:
 * a process without this library must fail to open it, rather than read the start of the chunk. */
#include "interposer/ipc.h"

#include "interposer/driver.h"
#include "interposer/lock.h"
#include "interposer/message.h"
#include "interposer/pool.h"

#include <stdlib.h>
#include <string.h>

enum {
    OFFSET_UNIT = 256
};

static const char magic[4] = {'M', 't', 'p', '1'};

struct __attribute__((packed)) block_handle {
    char magic[sizeof magic];
    uint32_t offset; /* in units */
    uint64_t size : 48;
    uint64_t serial : 48; /* gives a reused address a new handle */
    uint64_t nonzero;     /* a bit for each byte of the chunk's handle */
    char bytes[36];       /* the bytes that are not zero */
};

_Static_assert(sizeof(struct block_handle) == sizeof(CUipcMemHandle), "it fills the handle");

/* There is one for each open that has not been closed, the latest first. */
struct import {
    struct import *next;
    struct mtp_allocation allocation;
    uint64_t serial;
    CUcontext context;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct import *imports;

/* ---- Handles ---- */

static bool pack(const struct mtp_allocation *block, const CUipcMemHandle *chunk,
                 CUipcMemHandle *handle)
{
    const uint64_t low_48_bits = ((uint64_t)1 << 48) - 1;
    size_t offset = block->bounds.start - block->chunk_start;
    struct block_handle packed = {.offset = (uint32_t)(offset / OFFSET_UNIT),
                                  .size = block->bounds.size & low_48_bits,
                                  .serial = block->id & low_48_bits};
    memcpy(packed.magic, magic, sizeof magic);
    size_t count = 0;
    for (size_t i = 0; i < sizeof chunk->reserved; i++) {
        if (!chunk->reserved[i])
            continue;
        if (count == sizeof packed.bytes)
            return false;
        packed.nonzero |= (uint64_t)1 << i;
        packed.bytes[count++] = chunk->reserved[i];
    }
    if ((size_t)packed.offset * OFFSET_UNIT != offset)
        return false;
    memcpy(handle, &packed, sizeof packed);
    return true;
}

/* Returns false for a handle of the driver's own. */
static bool unpack(const CUipcMemHandle *handle, struct block_handle *packed, CUipcMemHandle *chunk)
{
    memcpy(packed, handle, sizeof *packed);
    if (memcmp(packed->magic, magic, sizeof magic) != 0 ||
        (size_t)__builtin_popcountll(packed->nonzero) > sizeof packed->bytes)
        return false;
    *chunk = (CUipcMemHandle){0};
    size_t count = 0;
    for (size_t i = 0; i < sizeof chunk->reserved; i++)
        if (packed->nonzero >> i & 1)
            chunk->reserved[i] = packed->bytes[count++];
    return true;
}

/* ---- Exporting ---- */

/* Like the driver, this takes any address in an allocation for its base. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    struct mtp_allocation block;
    enum mtp_ownership ownership = mtp_allocations_find(address, &block);
    if (ownership == MTP_NOT_OURS || !handle)
        return MTP_DRIVER(cuIpcGetMemHandle, handle, address);
    if (ownership == MTP_UNALLOCATED)
        return MTP_CUDA_ERROR_INVALID_VALUE;
    CUipcMemHandle chunk = {0};
    CUresult result = MTP_DRIVER(cuIpcGetMemHandle, &chunk, block.chunk_start);
    if (result != MTP_CUDA_SUCCESS)
        return result;
    if (!pack(&block, &chunk, handle)) {
        MTP_SAY_ONCE("this driver's IPC handles have no room for a block's offset; run programs "
                     "that share device memory without libmtpool-cuda.so");
        return MTP_CUDA_ERROR_NOT_SUPPORTED;
    }
    /* A process that lacks the library cannot say why it fails. */
    MTP_SAY_ONCE("a process that opens this one's IPC handles must preload libmtpool-cuda.so too");
    return MTP_CUDA_SUCCESS;
}

/* ---- Importing ---- */

/* Opening a handle again gives the same allocation, and so the same identity. */
static void add_import(struct import *import)
{
    MTP_HOLD(&lock);
    import->allocation.id = mtp_new_buffer_id();
    for (const struct import *it = imports; it; it = it->next)
        if (it->allocation.bounds.start == import->allocation.bounds.start &&
            it->serial == import->serial)
            import->allocation.id = it->allocation.id;
    import->next = imports;
    imports = import;
}

/* The driver counts the opens of a chunk, so several of its blocks can be open at once. */
static CUresult open_block(CUdeviceptr *address, const struct block_handle *block,
                           CUipcMemHandle chunk, unsigned flags)
{
    struct import *import = calloc(1, sizeof *import);
    if (!import)
        return MTP_CUDA_ERROR_OUT_OF_MEMORY;
    CUdeviceptr start = 0;
    CUresult result = MTP_WITH_RETRY(MTP_DRIVER(cuIpcOpenMemHandle_v2, &start, chunk, flags));
    if (result != MTP_CUDA_SUCCESS) {
        free(import);
        return result;
    }
    *address = start + (size_t)block->offset * OFFSET_UNIT;
    import->allocation.bounds = (struct mtp_bounds){*address, block->size};
    import->allocation.chunk_start = start;
    import->serial = block->serial;
    MTP_DRIVER(cuCtxGetCurrent, &import->context);
    add_import(import);
    return MTP_CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    struct block_handle block;
    CUipcMemHandle chunk;
    return address && unpack(&handle, &block, &chunk)
               ? open_block(address, &block, chunk, flags)
               : MTP_WITH_RETRY(MTP_DRIVER(cuIpcOpenMemHandle, address, handle, flags));
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    struct block_handle block;
    CUipcMemHandle chunk;
    return address && unpack(&handle, &block, &chunk)
               ? open_block(address, &block, chunk, flags)
               : MTP_WITH_RETRY(MTP_DRIVER(cuIpcOpenMemHandle_v2, address, handle, flags));
}

/* Takes out the earliest open of the block at the address, which is the stale one if the exporter
 * has reused that. Also tells whether a chunk that we have opened starts there. */
static struct import *take_import(uintptr_t address, bool *is_chunk)
{
    MTP_HOLD(&lock);
    struct import **earliest = NULL;
    for (struct import **link = &imports; *link; link = &(*link)->next) {
        *is_chunk |= (*link)->allocation.chunk_start == address;
        if ((*link)->allocation.bounds.start == address)
            earliest = link;
    }
    struct import *import = earliest ? *earliest : NULL;
    if (import)
        *earliest = import->next;
    return import;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    bool is_chunk = false;
    struct import *import = mtp_is_forked_child() ? NULL : take_import(address, &is_chunk);
    if (!import)
        return is_chunk ? MTP_CUDA_ERROR_INVALID_VALUE : MTP_DRIVER(cuIpcCloseMemHandle, address);
    CUresult result = MTP_DRIVER(cuIpcCloseMemHandle, import->allocation.chunk_start);
    if (result == MTP_CUDA_SUCCESS)
        free(import);
    else
        add_import(import);
    return result;
}

static const struct import *find_import(uintptr_t address)
{
    const struct import *it = imports;
    while (it && address - it->allocation.bounds.start >= it->allocation.bounds.size)
        it = it->next;
    return it;
}

/* The addresses of a context that is ending may have passed to another allocation already. */
bool mtp_imports_find(uintptr_t address, struct mtp_allocation *copy)
{
    if (mtp_is_forked_child())
        return false;
    MTP_HOLD(&lock);
    for (const struct import *import; (import = find_import(address));) {
        struct mtp_context *context = mtp_context_find(import->context);
        *copy = import->allocation;
        if (!context || !mtp_await_writer(&context->lock, &lock))
            return true;
    }
    return false;
}

void mtp_imports_forget(CUcontext context)
{
    MTP_HOLD(&lock);
    for (struct import **link = &imports; *link;) {
        struct import *import = *link;
        if (import->context == context) {
            *link = import->next;
            free(import);
        } else {
            link = &import->next;
        }
    }
}
