/* Every function of the malloc family, and glibc's behaviour at the edges. */
#include "suite.h"

#include "ours.h"

#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <unistd.h>

/* NOLINTBEGIN(clang-analyzer-unix.Malloc,clang-analyzer-optin.portability.UnixAPI) */

#define CHECK_REFUSED(call, error)                                                                 \
    do {                                                                                           \
        errno = 0;                                                                                 \
        CHECK((call) == NULL);                                                                     \
        CHECK_EQ(errno, error);                                                                    \
    } while (0)

static const size_t sizes[] = {1, 16, 17, 1000, 4096, 33000, 300000, MIB, 9 * MIB + 1};

/* Hides a size from the compiler, which would refuse the impossible ones. */
static size_t opaque(size_t size)
{
    volatile size_t hidden = size;
    return hidden;
}

static void check_block(void *block, size_t size, size_t alignment)
{
    CHECK(block);
    CHECK_EQ((uintptr_t)block % alignment, 0);
    size_t usable = malloc_usable_size(block);
    CHECK_GE(usable, size);
    ((char *)block)[0] = ((char *)block)[usable - 1] = 1;
}

static void check_and_free(void *block, size_t size, size_t alignment)
{
    check_block(block, size, alignment);
    free(block);
}

static void the_whole_family_is_replaced(void)
{
    skip_if_static();
    char names[] = "malloc free calloc realloc reallocarray aligned_alloc posix_memalign memalign "
                   "valloc pvalloc malloc_usable_size free_sized free_aligned_sized malloc_trim "
                   "mallinfo2 mallopt malloc_info malloc_stats"
#ifdef __GLIBC__
                   " __libc_malloc __libc_free __libc_calloc __libc_realloc __libc_memalign"
                   " __libc_valloc __libc_pvalloc cfree"
#endif
        ;
    for (char *rest = names, *name; (name = strsep(&rest, " "));)
        if (!is_ours(name))
            tap_fail(__FILE__, __LINE__, "%s is not ours", name);
}

static void a_c_program_loads_no_libstdcxx(void)
{
    CHECK(!dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD));
}

static void every_usable_byte_is_the_callers(void)
{
    void *blocks[3000];
    uint64_t random = random_seed(0);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        size_t size = i < 2000 ? i + 1 : random_size(&random, KIB, MIB / 2);
        blocks[i] = malloc(size);
        check_block(blocks[i], size, _Alignof(max_align_t));
        memset(blocks[i], (int)i, malloc_usable_size(blocks[i]));
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        CHECK(holds_only(blocks[i], malloc_usable_size(blocks[i]), (int)i));
        free(blocks[i]);
    }
    CHECK_EQ(malloc_usable_size(NULL), 0);
}

static void size_zero_gives_distinct_blocks(void)
{
    void *blocks[] = {
        malloc(0),       malloc(0), calloc(0, 8),         calloc(8, 0), realloc(NULL, 0),
        memalign(64, 0), valloc(0), aligned_alloc(64, 0), pvalloc(0),   reallocarray(NULL, 0, 0)};
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        CHECK(blocks[i]);
        for (size_t j = 0; j < i; j++)
            CHECK(blocks[i] != blocks[j]);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        free(blocks[i]);
}

static void realloc_to_zero_does_as_libc_does(void)
{
    size_t before = mallinfo2().uordblks;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
#ifdef __GLIBC__
        CHECK(realloc(malloc(sizes[i]), 0) == NULL);
        CHECK(reallocarray(malloc(sizes[i]), 0, 8) == NULL);
#else
        check_and_free(realloc(malloc(sizes[i]), 0), 0, 16);
        check_and_free(reallocarray(malloc(sizes[i]), 0, 8), 0, 16);
#endif
    }
    CHECK_EQ(mallinfo2().uordblks, before);
}

static void impossible_sizes_set_enomem(void)
{
    const size_t impossible[] = {
        SIZE_MAX,    SIZE_MAX - 8,   SIZE_MAX - 5000, SIZE_MAX - 3 * MIB, (size_t)PTRDIFF_MAX + 1,
        PTRDIFF_MAX, (size_t)1 << 60};
    for (size_t i = 0; i < COUNT_OF(impossible); i++) {
        size_t size = opaque(impossible[i]);
        CHECK_REFUSED(malloc(size), ENOMEM);
        CHECK_REFUSED(calloc(1, size), ENOMEM);
        CHECK_REFUSED(realloc(NULL, size), ENOMEM);
        CHECK_REFUSED(memalign(MIB, size), ENOMEM);
        CHECK_REFUSED(aligned_alloc(64, size), ENOMEM);
        CHECK_REFUSED(valloc(size), ENOMEM);
        CHECK_REFUSED(pvalloc(size), ENOMEM);
        void *untouched = &size;
        CHECK_EQ(posix_memalign(&untouched, 64, size), ENOMEM);
        CHECK(untouched == &size);
    }
}

static void products_that_overflow_set_enomem(void)
{
    size_t wraps_to_two = opaque(SIZE_MAX / 2 + 2);
    CHECK_REFUSED(calloc(wraps_to_two, 2), ENOMEM);
    CHECK_REFUSED(calloc(2, wraps_to_two), ENOMEM);
    CHECK_REFUSED(reallocarray(NULL, wraps_to_two, 2), ENOMEM);
}

static void a_failed_realloc_keeps_the_block(void)
{
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        void *volatile block = filled_block(sizes[i], 7);
        CHECK_REFUSED(realloc(block, opaque(SIZE_MAX - 8)), ENOMEM);
        CHECK_REFUSED(realloc(block, opaque((size_t)1 << 60)), ENOMEM);
        CHECK_REFUSED(reallocarray(block, opaque(SIZE_MAX / 2 + 1), 2), ENOMEM);
        free(filled_block(sizes[i], 8));
        CHECK(holds_only(block, sizes[i], 7));
        free(block);
    }
}

enum {
    ERRNO_BLOCKS = 20000
};

static void free_watching_errno(void *context, size_t index)
{
    (void)index;
    void **blocks = context;
    errno = EILSEQ;
    free(NULL);
    for (size_t i = 0; i < ERRNO_BLOCKS; i++) {
        free(blocks[i]);
        CHECK_EQ(errno, EILSEQ);
    }
}

/* On a new thread too, whose first free has a cache to set up. */
static void free_leaves_errno_alone(void)
{
    static void *blocks[ERRNO_BLOCKS];
    uint64_t random = random_seed(0);
    for (int elsewhere = 0; elsewhere < 2; elsewhere++) {
        for (size_t i = 0; i < ERRNO_BLOCKS; i++)
            blocks[i] = malloc(random_size(&random, 1, i % 200 ? 4 * KIB : 64 * MIB));
        if (elsewhere)
            run_threads(1, free_watching_errno, blocks);
        else
            free_watching_errno(blocks, 0);
    }
}

static void alignments_up_to_a_gibibyte_hold(void)
{
    for (size_t alignment = sizeof(void *); alignment <= GIB; alignment *= 2) {
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            void *blocks[] = {memalign(alignment, sizes[i]), aligned_alloc(alignment, sizes[i]),
                              NULL};
            CHECK_EQ(posix_memalign(&blocks[2], alignment, sizes[i]), 0);
            for (size_t j = 0; j < COUNT_OF(blocks); j++)
                check_and_free(blocks[j], sizes[i], alignment);
        }
    }
    CHECK_LE(resident_bytes(), 256 * MIB);
}

static void odd_alignments_follow_glibc(void)
{
    const size_t invalid[] = {0, 1, sizeof(void *) / 2, 24, 4097, SIZE_MAX};
    void *block = NULL;
    for (size_t i = 0; i < COUNT_OF(invalid); i++)
        CHECK_EQ(posix_memalign(&block, invalid[i], 100), EINVAL);
    CHECK(block == NULL);
    CHECK_EQ(posix_memalign(&block, (size_t)1 << 62, 100), ENOMEM);

    check_and_free(memalign(opaque(0), 100), 100, _Alignof(max_align_t));
    check_and_free(memalign(1, 100), 100, _Alignof(max_align_t));
    check_and_free(memalign(opaque(3000), 100), 100, 4096);
    CHECK_REFUSED(memalign(opaque(SIZE_MAX), 100), EINVAL);
}

static void page_functions_use_the_systems_page_size(void)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        void *blocks[] = {valloc(sizes[i]), valloc(sizes[i]), pvalloc(sizes[i])};
        check_and_free(blocks[0], sizes[i], page);
        check_and_free(blocks[1], sizes[i], page);
        check_and_free(blocks[2], (sizes[i] + page - 1) / page * page, page);
    }
}

static void sized_frees_free(void)
{
    CHECK(free_sized && free_aligned_sized);
    size_t before = mallinfo2().uordblks;
    free_sized(NULL, 0);
    free_aligned_sized(NULL, 64, 0);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        free_sized(malloc(sizes[i]), sizes[i]);
        free_sized(realloc(malloc(2 * sizes[i]), sizes[i]), sizes[i]);
        free_aligned_sized(aligned_alloc(4096, sizes[i]), 4096, sizes[i]);
    }
    CHECK_EQ(mallinfo2().uordblks, before);
    churn(0, 2000, MIB);
}

static void libc_aliases_share_the_heap(void)
{
#ifndef __GLIBC__
    tap_skip("these names are glibc's");
#endif
    void *(*libc_malloc)(size_t) = dlsym(RTLD_DEFAULT, "__libc_malloc");
    void *(*libc_realloc)(void *, size_t) = dlsym(RTLD_DEFAULT, "__libc_realloc");
    void (*libc_free)(void *) = dlsym(RTLD_DEFAULT, "__libc_free");
    size_t before = mallinfo2().uordblks;
    check_and_free(libc_realloc(libc_malloc(100), 5000), 5000, 16);
    libc_free(strdup("allocated inside glibc"));
    CHECK_EQ(mallinfo2().uordblks, before);
}

/* Dirty, trimmed and new pages come to lie side by side. */
static void calloc_zeroes_memory_that_was_used(void)
{
    void *blocks[32] = {0};
    uint64_t random = random_seed(0);
    for (size_t step = 1; step <= 3000; step++) {
        void **block = &blocks[random_below(&random, COUNT_OF(blocks))];
        size_t size = random_size(&random, 1, 4 * MIB);
        free(*block);
        CHECK(*block = calloc(size, 1));
        CHECK(holds_only(*block, size, 0));
        if (step % 3 == 0)
            CHECK(*block = realloc(*block, random_size(&random, 1, 4 * MIB)));
        memset(*block, 0xff, malloc_usable_size(*block));
        if (step % 200 == 0)
            malloc_trim(0);
    }
}

static void calloc_leaves_new_pages_untouched(void)
{
    size_t before = resident_bytes();
    char *large = calloc(512, MIB);
    CHECK(large && large[0] == 0 && large[512 * MIB - 1] == 0);
    for (size_t i = 0; i < 64; i++)
        CHECK(calloc(4, MIB));
    CHECK_LE(resident_bytes(), before + 32 * MIB);
}

static void realloc_keeps_contents(void)
{
    struct {
        void *block;
        size_t size;
    } slots[16] = {{0}};
    uint64_t random = random_seed(0);
    for (size_t step = 0; step < 4000; step++) {
        size_t i = random_below(&random, COUNT_OF(slots));
        size_t size = random_size(&random, 1, 4 * MIB);
        void *block =
            step % 2 ? realloc(slots[i].block, size) : reallocarray(slots[i].block, size, 1);
        CHECK(block && malloc_usable_size(block) >= size);
        CHECK(holds_only(block, size < slots[i].size ? size : slots[i].size, (int)i + 1));
        slots[i].block = memset(block, (int)i + 1, size);
        slots[i].size = size;
    }
}

/* Two blocks grow by turns, so that each is in the other's way. Moving at every step would come to
 * thousands of times their size. */
static void growing_step_by_step_is_linear(void)
{
    const size_t step = 4 * KIB;
    const size_t end = 48 * MIB;
    char *blocks[2] = {0};
    size_t moved = 0;
    for (size_t size = 0; size < end; size += step) {
        for (size_t i = 0; i < COUNT_OF(blocks); i++) {
            uintptr_t old = (uintptr_t)blocks[i];
            CHECK(blocks[i] = realloc(blocks[i], size + step));
            moved += (uintptr_t)blocks[i] == old ? 0 : size;
            memset(blocks[i] + size, (int)i + 1, step);
        }
        CHECK_LE(moved, 16 * COUNT_OF(blocks) * end);
    }
    CHECK(holds_only(blocks[0], end, 1) && holds_only(blocks[1], end, 2));
}

static void realloc_resizes_a_large_block_in_place(void)
{
    char *block = malloc(40 * MIB);
    uintptr_t address = (uintptr_t)block;
    CHECK(block = realloc(block, MIB));
    CHECK_LE(malloc_usable_size(block), 2 * MIB);
    CHECK(block = realloc(block, 30 * MIB));
    CHECK_EQ((uintptr_t)block, address);
}

static void mallinfo2_follows_the_live_bytes(void)
{
    struct mallinfo2 before = mallinfo2();
    void *block = malloc(20 * MIB);
    struct mallinfo2 during = mallinfo2();
    CHECK_EQ(during.uordblks - before.uordblks, malloc_usable_size(block));
    CHECK_GE(during.arena + during.hblkhd, during.uordblks);
    free(block);
    CHECK_EQ(mallinfo2().uordblks, before.uordblks);
}

static void malloc_info_describes_our_heap(void)
{
    char text[1024] = "";
    FILE *file = fmemopen(text, sizeof text, "w");
    CHECK(file && malloc(20 * MIB) && malloc_info(0, file) == 0);
    CHECK(malloc_info(1, file) == -1 && errno == EINVAL);
    fclose(file);
    const char *key = "<system type=\"current\" size=\"";
    CHECK_CONTAINS(text, key);
    CHECK_GE(strtoull(strstr(text, key) + strlen(key), NULL, 10), 20 * MIB);
}

static void malloc_stats_reports_on_stderr(void)
{
    struct fresh fresh = {0};
    if (IN_FRESH_PROCESS(&fresh)) {
        malloc_stats();
        return;
    }
    CHECK_EQ(fresh.status, 0);
    CHECK_CONTAINS(fresh.errors, "malloc");
}

/* NOLINTEND(clang-analyzer-unix.Malloc,clang-analyzer-optin.portability.UnixAPI) */

const struct tap_case interface_cases[] = {
    TAP_CASE(the_whole_family_is_replaced),
    TAP_CASE(a_c_program_loads_no_libstdcxx),
    TAP_CASE(every_usable_byte_is_the_callers),
    TAP_CASE(size_zero_gives_distinct_blocks),
    TAP_CASE(realloc_to_zero_does_as_libc_does),
    TAP_CASE(impossible_sizes_set_enomem),
    TAP_CASE(products_that_overflow_set_enomem),
    TAP_CASE(a_failed_realloc_keeps_the_block),
    TAP_CASE(free_leaves_errno_alone),
    TAP_CASE(alignments_up_to_a_gibibyte_hold),
    TAP_CASE(odd_alignments_follow_glibc),
    TAP_CASE(page_functions_use_the_systems_page_size),
    TAP_CASE(sized_frees_free),
    TAP_CASE(libc_aliases_share_the_heap),
    TAP_CASE(calloc_zeroes_memory_that_was_used),
    TAP_CASE(calloc_leaves_new_pages_untouched),
    TAP_CASE(realloc_keeps_contents),
    TAP_CASE(growing_step_by_step_is_linear),
    TAP_CASE(realloc_resizes_a_large_block_in_place),
    TAP_CASE(mallinfo2_follows_the_live_bytes),
    TAP_CASE(malloc_info_describes_our_heap),
    TAP_CASE(malloc_stats_reports_on_stderr),
    {0},
};
