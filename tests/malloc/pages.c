/* Pages that the program never touched, huge pages, and pages that move. */
#include "suite.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

/* NOLINTBEGIN(clang-analyzer-unix.Malloc) */

#define PAGE ((size_t)getpagesize())
#define HUGE_PAGE (2 * MIB)

static size_t huge_bytes(void)
{
    return proc_field("/proc/self/smaps_rollup", "AnonHugePages:", 10) * KIB;
}

static void skip_without_huge_pages(void)
{
    const size_t size = 192 * MIB; /* the most that a case here fills */
    char *room = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(room, size, MADV_HUGEPAGE);
    memset(room, 1, size);
    if (huge_bytes() < size - 2 * HUGE_PAGE)
        tap_skip("the kernel has too few huge pages");
    munmap(room, size);
}

static void in_child(void (*check)(size_t), size_t size)
{
    pid_t child = fork();
    if (child == 0) {
        check(size);
        _exit(EXIT_SUCCESS);
    }
    check_exits_cleanly(child);
}

static void fill(size_t bytes, size_t size)
{
    for (size_t i = 0; i < bytes / size; i++)
        filled_block(size, 1);
}

static void check_sparse_after_dense(size_t size)
{
    fill(32 * MIB, 200);
    fill(32 * MIB, size);
    size_t before = resident_bytes();
    size_t count = 256 * MIB / size;
    for (size_t i = 0; i < count; i++) {
        char *block = i % 2 ? malloc(size) : calloc(1, size);
        CHECK(block);
        block[size - 1] = 1;
    }
    CHECK_LE(resident_bytes(), before + count * PAGE + 14 * MIB);
}

static void untouched_pages_cost_nothing_after_dense_ones(void)
{
    for (size_t size = 16 * KIB; size <= 16 * MIB; size *= 4)
        in_child(check_sparse_after_dense, size);
}

static void one_huge_sparse_block_wastes_a_bounded_amount(void)
{
    fill(32 * MIB, MIB);
    size_t before = resident_bytes();
    char *block = malloc(512 * MIB);
    CHECK(block);
    for (size_t at = 0; at < 512 * MIB; at += HUGE_PAGE)
        block[at] = 1;
    CHECK_LE(resident_bytes(), before + 40 * MIB);
}

static void check_dense_after_sparse(size_t size)
{
    for (size_t i = 0; i < 256; i++)
        *(char *)malloc(256 * KIB) = 1;
    fill(192 * MIB, size);
    CHECK_GE(huge_bytes(), 96 * MIB);
}

static void dense_memory_gets_huge_pages(void)
{
    skip_without_huge_pages();
    for (size_t size = 512; size <= 16 * MIB; size *= 32)
        in_child(check_dense_after_sparse, size);
}

static void decay_keeps_the_huge_pages_of_slabs_that_are_mostly_in_use(void)
{
    struct fresh fresh = {.options = "decay=20ms,background=on"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    static char *blocks[32768];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = filled_block(2 * KIB, 1);
    size_t before = huge_bytes();
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        if ((uintptr_t)blocks[i] % (32 * KIB) < 4 * KIB)
            free(blocks[i]);
    usleep(200 * 1000);
    CHECK_GE(huge_bytes(), before / 2);
}

/* Otherwise transparent_hugepage=always would give them. */
static bool is_advised_against_huge_pages(const void *block)
{
    FILE *file = fopen("/proc/self/smaps", "re");
    CHECK(file);
    char line[512];
    bool is_inside = false;
    while (fgets(line, sizeof line, file) && !(is_inside && strstr(line, "VmFlags:"))) {
        char *rest;
        uintptr_t start = strtoull(line, &rest, 16);
        if (*rest == '-')
            is_inside = (uintptr_t)block - start < strtoull(rest + 1, NULL, 16) - start;
    }
    fclose(file);
    return is_inside && strstr(line, " nh");
}

static void new_memory_is_advised_against_huge_pages(void)
{
    skip_without_huge_pages();
    CHECK(is_advised_against_huge_pages(malloc(100)));
    char *large = malloc(64 * MIB);
    CHECK(is_advised_against_huge_pages(large + 32 * MIB));
}

static void check_calloc_of_reused_memory(size_t size)
{
    static char *blocks[4096];
    size_t count = 64 * MIB / size;
    size_t before = resident_bytes();
    for (size_t round = 0; round < 3; round++) {
        for (size_t i = 0; i < count; i++) {
            CHECK(blocks[i] = calloc(1, size));
            CHECK(!blocks[i][0] && !blocks[i][size / 2]);
            blocks[i][size / 2] = 1;
        }
        CHECK_LE(resident_bytes(), before + 3 * count * PAGE / 2 + 4 * MIB);
        for (size_t i = 0; i < count; i++)
            free(blocks[i]);
    }
}

static void calloc_leaves_reused_pages_untouched(void)
{
    struct fresh fresh = {.options = "decay=never"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    for (size_t size = 16 * KIB; size <= 64 * MIB; size *= 8)
        in_child(check_calloc_of_reused_memory, size);
}

static void calloc_does_not_read_all_of_an_untouched_block(void)
{
    struct fresh fresh = {.options = "decay=never,huge_pages=off"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    free(malloc(64 * MIB));
    size_t before = page_faults();
    CHECK(calloc(1, 64 * MIB));
    CHECK_LE(page_faults(), before + 64 * MIB / PAGE / 8);
}

/* Any one byte may be all that a page has. */
static void calloc_finds_every_stray_byte(void)
{
    struct fresh fresh = {.options = "decay=never"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    uint64_t random = random_seed(0);
    for (size_t step = 0; step < 1500; step++) {
        size_t size = random_size(&random, 4 * KIB, 3 * MIB);
        char *block = calloc(1, size);
        CHECK(block && holds_only(block, size, 0));
        if (step % 64 == 0)
            mlock(block + size / 2, 1);
        for (size_t strays = random_below(&random, 12); strays; strays--)
            block[random_below(&random, size)] = 1;
        block[size - 1 - random_below(&random, 70)] = block[random_below(&random, 70)] = 1;
        free(block);
    }
}

static void calloc_of_dense_memory_does_not_fault_again(void)
{
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    size_t before = 0;
    for (size_t round = 0; round < 40; round++) {
        before = round == 8 ? page_faults() : before;
        char *block = calloc(4, MIB);
        CHECK(block);
        free(memset(block, 1, 4 * MIB));
    }
    CHECK_LE(page_faults() - before, 4 * MIB / PAGE);
}

static bool is_part_of_a_huge_page(const void *address)
{
    enum {
        FRAME_BITS = 55,
        FLAG_THP = 22
    };
    int map = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    int frames = open("/proc/kpageflags", O_RDONLY | O_CLOEXEC);
    uint64_t entry = 0;
    uint64_t flags = 0;
    if (pread(map, &entry, sizeof entry, (off_t)((uintptr_t)address / PAGE * sizeof entry)) <= 0 ||
        !(entry %= UINT64_C(1) << FRAME_BITS) ||
        pread(frames, &flags, sizeof flags, (off_t)(entry * sizeof flags)) <= 0)
        tap_skip("the flags of pages cannot be read");
    close(map);
    close(frames);
    return flags >> FLAG_THP & 1;
}

enum {
    NODES = 400000,
    NODE_SIZE = 160,
    NODES_PER_SURVIVOR = 500
};

static char *nodes[NODES];

static void make_nodes(void)
{
    for (size_t i = 0; i < NODES; i++)
        nodes[i] = filled_block(NODE_SIZE, 9);
}

static void leave_survivors_and_trim(void)
{
    for (size_t i = 0; i < NODES; i++)
        if (i % NODES_PER_SURVIVOR)
            free(nodes[i]);
    CHECK_EQ(malloc_trim(0), 1);
}

static void a_huge_page_that_partly_goes_back_is_split(void)
{
    skip_without_huge_pages();
    make_nodes();
    CHECK(is_part_of_a_huge_page(nodes[NODES / 2]));
    leave_survivors_and_trim();
    size_t still_huge = 0;
    for (size_t i = 0; i < NODES; i += NODES_PER_SURVIVOR)
        still_huge += is_part_of_a_huge_page(nodes[i]);
    /* The kernel declines to split a page that it is busy with. */
    CHECK_LE(still_huge, NODES / NODES_PER_SURVIVOR / 8);
    CHECK(is_advised_against_huge_pages(nodes[NODES / 2]));
}

static void malloc_trim_gives_back_the_pages_between_survivors(void)
{
    size_t before = resident_bytes() + sizeof nodes;
    make_nodes();
    leave_survivors_and_trim();
    CHECK_LE(resident_bytes(), before + NODES / NODES_PER_SURVIVOR * (PAGE + PAGE / 4) + 3 * MIB);
    CHECK_EQ(malloc_trim(0), 0);
    for (size_t i = 0; i < NODES; i += NODES_PER_SURVIVOR)
        CHECK(holds_only(nodes[i], NODE_SIZE, 9));
}

static void trim_or_churn(void *working, size_t index)
{
    while (index == 0 && *(_Atomic int *)working)
        malloc_trim(0);
    for (uint64_t round = 0; index > 0 && round < 300; round++)
        churn(round, 1000, 16 * KIB);
    *(_Atomic int *)working -= index > 0;
}

static void malloc_trim_wipes_no_live_block(void)
{
    _Atomic int working = 3;
    run_threads(4, trim_or_churn, (void *)&working);
}

static void realloc_leaves_untouched_pages_alone(void)
{
    char *block = malloc(64 * MIB);
    CHECK(block);
    for (size_t at = 0; at < 64 * MIB; at += MIB)
        block[at] = (char)(at / MIB);
    /* The program's own advice splits the kernel's mapping. */
    CHECK(!madvise(block + 9 * MIB + PAGE, 5 * PAGE, MADV_DONTDUMP));
    size_t before = resident_bytes();
    char *moved = realloc(block, GIB);
    CHECK(moved && moved != block);
    for (size_t at = 0; at < 64 * MIB; at += MIB)
        CHECK(moved[at] == (char)(at / MIB) && !moved[at + 1]);
    CHECK_LE(resident_bytes(), before + 4 * MIB);
}

static void realloc_never_holds_two_copies_of_locked_pages(void)
{
    char *block = filled_block(48 * MIB, 5);
    if (mlock(block + 8 * MIB, 4 * PAGE) != 0)
        tap_skip("memory cannot be locked here");
    size_t before = resident_bytes();
    CHECK(block = realloc(block, GIB));
    CHECK(holds_only(block, 48 * MIB, 5));
    CHECK_LE(proc_field("/proc/self/status", "VmHWM:", 10) * KIB, before + 16 * MIB);
}

static void realloc_gives_a_tail_back(void)
{
    char *block = filled_block(32 * MIB, 3);
    size_t before = resident_bytes();
    CHECK(realloc(block, 24 * MIB) == block);
    CHECK_LE(resident_bytes(), before - 7 * MIB);
    CHECK(holds_only(block, 24 * MIB, 3));
}

static void churn_and_sleep(void *context, size_t index)
{
    (void)context;
    churn(index, 50, 64 * KIB);
    sleep_ms(100);
}

/* Real-time programs touch one large block, free it, and then count on having no page faults. */
static void turning_trimming_off_keeps_the_pages(void)
{
    struct fresh fresh = {.options = "decay=10ms,huge_pages=on"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        CHECK_EQ(fresh.status, 0);
        return;
    }
    CHECK(mallopt(M_MMAP_MAX, 0) && mallopt(M_ARENA_MAX, 1) && mallopt(M_TRIM_THRESHOLD, -1));
    size_t before = resident_bytes();
    free(memset(malloc(128 * MIB), 0, 128 * MIB));
    run_threads(2, churn_and_sleep, NULL);
    CHECK_EVENTUALLY(thread_count() == 1);
    size_t faults = page_faults();
    for (size_t i = 0; i < 100000; i++)
        nodes[0] = filled_block(200, 1);
    char *block = calloc(16, MIB);
    free(memset(realloc(memset(block, 1, 16 * MIB), 40 * MIB), 1, 40 * MIB));
    CHECK_LE(page_faults() - faults, 200); /* for metadata */
    CHECK_GE(resident_bytes(), before + 128 * MIB);

    CHECK(mallopt(M_TRIM_THRESHOLD, 128 * 1024));
    provoke_background_thread();
    CHECK_EVENTUALLY(resident_bytes() < before + 64 * MIB);
}

static void equal_large_blocks_start_in_different_lines_of_a_page(void)
{
    for (size_t size = 64 * KIB; size <= 16 * MIB; size *= 4) {
        uint64_t lines = 0;
        for (size_t i = 0; i < 64; i++)
            lines |= UINT64_C(1) << (uintptr_t)malloc(size) / 64 % 64;
        CHECK_GE(__builtin_popcountll(lines), 4);
    }
}

/* NOLINTEND(clang-analyzer-unix.Malloc) */

const struct tap_case page_cases[] = {
    TAP_CASE(untouched_pages_cost_nothing_after_dense_ones),
    TAP_CASE(one_huge_sparse_block_wastes_a_bounded_amount),
    TAP_CASE(dense_memory_gets_huge_pages),
    TAP_CASE(decay_keeps_the_huge_pages_of_slabs_that_are_mostly_in_use),
    TAP_CASE(new_memory_is_advised_against_huge_pages),
    TAP_CASE(calloc_leaves_reused_pages_untouched),
    TAP_CASE(calloc_does_not_read_all_of_an_untouched_block),
    TAP_CASE(calloc_finds_every_stray_byte),
    TAP_CASE(calloc_of_dense_memory_does_not_fault_again),
    TAP_CASE(a_huge_page_that_partly_goes_back_is_split),
    TAP_CASE(malloc_trim_gives_back_the_pages_between_survivors),
    TAP_CASE(malloc_trim_wipes_no_live_block),
    TAP_CASE(realloc_leaves_untouched_pages_alone),
    TAP_CASE(realloc_never_holds_two_copies_of_locked_pages),
    TAP_CASE(realloc_gives_a_tail_back),
    TAP_CASE(turning_trimming_off_keeps_the_pages),
    TAP_CASE(equal_large_blocks_start_in_different_lines_of_a_page),
    {0},
};
