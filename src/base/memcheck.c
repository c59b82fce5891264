#include "base/memcheck.h"

#include "base/nvtx.h"

#ifdef MTP_MEMCHECK
#include <valgrind/memcheck.h>

/* These are weak symbols, so that only the program has to be built with the sanitizer. */
void __asan_poison_memory_region(const volatile void *start, size_t size) __attribute__((weak));
void __asan_unpoison_memory_region(const volatile void *start, size_t size) __attribute__((weak));

/* Makes an NVTX call. It is true if the block belongs to a CUDA pool, in which case the tools for
 * host memory must not be told of it. */
#ifdef MTP_NVTX
#define TOLD_NVTX(call) (call)
#else
#define TOLD_NVTX(call) false
#endif

static void set_poison(uintptr_t start, size_t size, bool poisoned)
{
    if (__asan_poison_memory_region)
        (poisoned ? __asan_poison_memory_region : __asan_unpoison_memory_region)((void *)start,
                                                                                 size);
}

bool mtp_memcheck_begin(const void *owner)
{
    /* Of Valgrind's tools, only memcheck answers this request. Callgrind and the others should
     * measure the usual code paths. */
    char bits;
    if (!__asan_poison_memory_region && !VALGRIND_GET_VBITS(owner, &bits, 1))
        return false;
    VALGRIND_CREATE_MEMPOOL(owner, 0, false);
    return true;
}

void mtp_memcheck_end(const void *owner)
{
    VALGRIND_DESTROY_MEMPOOL(owner);
}

void mtp_memcheck_take_range(uintptr_t start, size_t size)
{
    VALGRIND_MAKE_MEM_NOACCESS(start, size);
    set_poison(start, size, true);
}

void mtp_memcheck_leave_range(uintptr_t start, size_t size)
{
    set_poison(start, size, false);
}

void mtp_memcheck_alloc(const void *owner, uintptr_t block, size_t size)
{
    if (TOLD_NVTX(mtp_nvtx_alloc(block, size)))
        return;
    VALGRIND_MEMPOOL_ALLOC(owner, block, size);
    set_poison(block, size, false);
}

/* The old size is not recorded, so the whole block counts as initialized from now on. */
void mtp_memcheck_resize(const void *owner, uintptr_t block, size_t size, size_t room)
{
    if (TOLD_NVTX(mtp_nvtx_resize(block, size)))
        return;
    VALGRIND_MEMPOOL_CHANGE(owner, block, block, size);
    VALGRIND_MAKE_MEM_DEFINED(block, size);
    set_poison(block, size, false);
    mtp_memcheck_take_range(block + size, room - size);
}

void mtp_memcheck_free(const void *owner, uintptr_t block, size_t room)
{
    if (TOLD_NVTX(mtp_nvtx_free(block)))
        return;
    VALGRIND_MEMPOOL_FREE(owner, block);
    set_poison(block, room, true);
}
#endif
