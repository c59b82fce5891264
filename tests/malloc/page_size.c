/* A simulated kernel with 64 KiB pages: this program answers the library's calls in libc's place.
 */
#include "ours.h"
#include "preload/glibc.h"
#include "support/checks.h"
#include "support/random.h"

#include <malloc.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE (64 * KIB)

static size_t pages_given_back;

static size_t whole_pages(size_t size)
{
    return (size + PAGE - 1) / PAGE * PAGE;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): libc's are reserved names */

int getpagesize(void)
{
    return PAGE;
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset)
{
    CHECK(!address && flags & MAP_ANONYMOUS);
    long base = syscall(SYS_mmap, NULL, whole_pages(size) + PAGE, protection, flags, file, offset);
    return base == -1 ? MAP_FAILED : (void *)whole_pages((size_t)base);
}

int munmap(void *address, size_t size)
{
    CHECK_EQ((uintptr_t)address % PAGE, 0);
    return (int)syscall(SYS_munmap, address, whole_pages(size));
}

/* A kernel would round the size up, and so wipe a neighbour. */
int madvise(void *address, size_t size, int advice)
{
    CHECK_EQ((uintptr_t)address % PAGE, 0);
    if (advice == MADV_DONTNEED) {
        CHECK_EQ(size % PAGE, 0);
        pages_given_back += size / PAGE;
    }
    return (int)syscall(SYS_madvise, address, size, advice);
}

/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void valloc_and_pvalloc_use_the_page_size(void)
{
    for (size_t size = 1; size < MIB; size *= 3) {
        void *blocks[] = {MUST(valloc(size)), MUST(pvalloc(size))};
        CHECK_EQ(((uintptr_t)blocks[0] | (uintptr_t)blocks[1]) % PAGE, 0);
        CHECK_GE(malloc_usable_size(blocks[1]), whole_pages(size));
    }
}

static void only_whole_pages_go_back(void)
{
    void *blocks[64] = {0};
    uint64_t random = random_seed(0);
    for (size_t step = 0; step < 2000; step++) {
        void **block = &blocks[random_below(&random, COUNT_OF(blocks))];
        free(*block);
        *block = MUST(malloc(random_size(&random, KIB, MIB)));
        if (step % 20 == 0)
            malloc_trim(0);
    }
    CHECK_GE(pages_given_back, 100);
}

TAP_MAIN(TAP_CASE(malloc_is_ours), TAP_CASE(valloc_and_pvalloc_use_the_page_size),
         TAP_CASE(only_whole_pages_go_back))
