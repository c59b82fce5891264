/* Double frees, which abort by default, and the other bad frees that check=on catches. */
#include "suite.h"

#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* NOLINTBEGIN(clang-analyzer-unix.Malloc) */

/* Writes the address on a line of its own first, for the check to look for in the message. */
static void *announced(void *volatile address)
{
    dprintf(STDERR_FILENO, "%jx\n", (uintmax_t)(uintptr_t)address);
    return address;
}

static void check_aborted(struct fresh *fresh, const char *cause)
{
    CHECK(WIFSIGNALED(fresh->status) && WTERMSIG(fresh->status) == SIGABRT);
    char *message = fresh->errors;
    const char *address = strsep(&message, "\n");
    CHECK_CONTAINS(message, address);
    CHECK_CONTAINS(message, cause);
}

/* ---- Double frees: every size, wherever the block has got to ---- */

enum {
    MOST_NEIGHBOURS = 6000
};

static void *neighbours[MOST_NEIGHBOURS];
static size_t neighbour_count;

static void free_there(void *block, size_t index)
{
    (void)index;
    free(block);
}

static void free_one_neighbour_in_each(size_t step)
{
    for (size_t i = 0; i < neighbour_count; i += step)
        free(neighbours[i]);
}

static void just_free(void *block)
{
    free(block);
}

static void free_and_bury(void *block)
{
    free(block);
    free_one_neighbour_in_each(2);
}

static void free_into_a_sleeping_threads_cache(void *block)
{
    sleeper_await(sleeper_start(free_there, block));
}

/* A few survivors keep the slab, but most of its pages go back. */
static void free_and_purge(void *block)
{
    free(block);
    for (size_t i = 0; i < neighbour_count; i++)
        if ((uintptr_t)neighbours[i] % (32 * KIB) >= 2 * KIB)
            free(neighbours[i]);
    malloc_trim(0);
}

static void free_all_and_trim(void *block)
{
    free(block);
    free_one_neighbour_in_each(1);
    malloc_trim(0);
}

/* A block away from the start of its page of the slab, among many of its size. */
static void *block_among_neighbours(size_t size)
{
    neighbour_count = 64 * MIB / size < MOST_NEIGHBOURS ? 64 * MIB / size + 2 : MOST_NEIGHBOURS;
    for (size_t i = 0; i < neighbour_count; i++)
        CHECK(neighbours[i] = malloc(size));
    size_t chosen = neighbour_count / 2;
    while (size <= 4 * KIB && (uintptr_t)neighbours[chosen] % (32 * KIB) < 16 * KIB)
        chosen++;
    void *block = neighbours[chosen];
    neighbours[chosen] = NULL;
    return block;
}

/* It is as a fresh process for check_aborted(), with the options of this one. */
static void check_aborts(size_t size, void (*first)(void *), void (*second)(void *))
{
    struct fresh child = {0};
    int errors = memfd_create("errors", MFD_CLOEXEC);
    pid_t id = fork();
    if (id == 0) {
        dup2(errors, STDERR_FILENO);
        void *block = announced(block_among_neighbours(size));
        first(block);
        second(block);
        _exit(EXIT_SUCCESS);
    }
    CHECK_EQ(waitpid(id, &child.status, 0), id);
    CHECK(pread(errors, child.errors, sizeof child.errors - 1, 0) >= 0);
    close(errors);
    if (!WIFSIGNALED(child.status))
        tap_fail(__FILE__, __LINE__, "a block of %zu bytes was freed twice", size);
    check_aborted(&child, "already freed");
}

static void just_realloc(void *block)
{
    /* Should the call not abort, the block must not be freed, since that would. */
    CHECK(realloc(block, 17));
}

static void a_double_free_aborts_at_every_size(void)
{
    static const char *const settings[] = {"", "alignment=8", "check=on", "cache=0",
                                           "profile=on,sample=64K"};
    static const size_t sizes[] = {8,        24,        1000,    4096,     4097,
                                   32 * KIB, 100 * KIB, 2 * MIB, 100 * MIB};
    static void (*const ways[])(void *) = {just_free, free_and_bury,
                                           free_into_a_sleeping_threads_cache, free_and_purge,
                                           free_all_and_trim};
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        struct fresh fresh = {.options = settings[i]};
        if (IN_FRESH_PROCESS(&fresh)) {
            for (size_t size = 0; size < COUNT_OF(sizes); size++) {
                for (size_t way = 0; way < COUNT_OF(ways); way++)
                    check_aborts(sizes[size], ways[way], just_free);
                check_aborts(sizes[size], just_free, just_realloc);
            }
            return;
        }
        if (fresh.status)
            tap_fail(__FILE__, __LINE__, "with \"%s\": %s", settings[i], fresh.errors);
    }
}

static void a_double_free_of_a_remapped_block_aborts(void)
{
    struct fresh fresh = {0};
    if (!IN_FRESH_PROCESS(&fresh)) {
        check_aborted(&fresh, "already freed");
        return;
    }
    void *volatile block = announced(realloc(malloc(5 * MIB), 100 * MIB));
    free(block);
    free(block);
}

/* ---- No false alarm ---- */

static void a_live_block_may_hold_the_mark_of_a_freed_one(void)
{
    for (int round = 0; round < 3; round++) {
        uint64_t *volatile block = malloc(64);
        free(block);
        uint64_t mark = *block;
        static void *others[4096];
        size_t count = 0;
        while ((others[count] = malloc(64)) != block)
            CHECK_LE(++count, COUNT_OF(others) - 1);
        CHECK_NE(*block, mark);
        *block = mark;
        CHECK(realloc(block, 60) == block && *block == mark);
        free(block);
    }
}

/* As is a block from a library that has glibc's malloc. */
static void somebody_elses_memory_is_left_alone_by_default(void)
{
    char *page = mmap(NULL, 4 * KIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *volatile pointer = page + 16;
    free(pointer);
    churn(0, 100, MIB);
}

/* ---- With check=on ---- */

#define BAD_FREE_CASE(name, misuse, cause)                                                         \
    static void name(void)                                                                         \
    {                                                                                              \
        struct fresh fresh = {.options = "check=on"};                                              \
        if (IN_FRESH_PROCESS(&fresh))                                                              \
            (misuse);                                                                              \
        else                                                                                       \
            check_aborted(&fresh, cause);                                                          \
    }

BAD_FREE_CASE(a_small_interior_free_aborts, free(announced((char *)filled_block(100, 0) + 16)),
              "inside")
BAD_FREE_CASE(a_large_interior_free_aborts, free(announced((char *)filled_block(5 * MIB, 0) + MIB)),
              "inside")
BAD_FREE_CASE(a_foreign_free_aborts, free(announced(&fresh)), "not")

/* NOLINTEND(clang-analyzer-unix.Malloc) */

const struct tap_case bad_free_cases[] = {
    TAP_CASE(a_double_free_aborts_at_every_size),
    TAP_CASE(a_double_free_of_a_remapped_block_aborts),
    TAP_CASE(a_live_block_may_hold_the_mark_of_a_freed_one),
    TAP_CASE(somebody_elses_memory_is_left_alone_by_default),
    TAP_CASE(a_small_interior_free_aborts),
    TAP_CASE(a_large_interior_free_aborts),
    TAP_CASE(a_foreign_free_aborts),
    {0},
};
