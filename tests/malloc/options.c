/* MTPOOL_MALLOC. */
#include "suite.h"

#include <errno.h>
#include <malloc.h>
#include <string.h>

/* NOLINTBEGIN(clang-analyzer-unix.Malloc) */

static void options_apply_in_silence(void)
{
    struct fresh fresh = {.options = " Limit = 64MiB, check=on,"};
    if (IN_FRESH_PROCESS(&fresh)) {
        CHECK(malloc(100 * MIB) == NULL);
        CHECK_EQ(errno, ENOMEM);
        churn(0, 5000, MIB);
        return;
    }
    check_passed_in_silence(&fresh);
}

/* libc has not yet set `environ` here. */
static void allocate_before_libc_starts(int argc, char **argv)
{
    if (is_fresh_run_of("options_apply_to_the_earliest_call", argc, argv))
        free(filled_block(100, 1));
}

RUN_FIRST(allocate_before_libc_starts);

static void options_apply_to_the_earliest_call(void)
{
    struct fresh fresh = {.options = "limit=64M"};
    if (IN_FRESH_PROCESS(&fresh))
        CHECK(malloc(100 * MIB) == NULL);
    else
        check_passed(&fresh);
}

static void use_every_call(void *context, size_t index)
{
    (void)context;
    uint64_t random = random_seed(index);
    for (size_t step = 0; step < 150; step++) {
        size_t size = random_size(&random, 1, MIB / 2);
        size_t alignment = (size_t)8 << random_below(&random, 16);
        void *aligned = aligned_alloc(alignment, size);
        CHECK(aligned && (uintptr_t)aligned % alignment == 0);
        free(memset(aligned, 1, size));

        char *block = calloc(1, size);
        CHECK(block && (uintptr_t)block % 16 == 0 && holds_only(block, size, 0));
        size_t resized = random_size(&random, 1, MIB / 2);
        CHECK(block = realloc(memset(block, 2, size), resized));
        CHECK(holds_only(block, resized < size ? resized : size, 2));
        free(memset(block, 3, malloc_usable_size(block)));
    }
}

static void it_is_a_malloc_under_every_option(void)
{
    static const char *const settings[] = {
        "check=on",         "cache=0",       "virtual=off",  "huge_pages=off",
        "alignment=1",      "alignment=4K",  "padding=32",   "direct_above=100",
        "direct_above=64K", "decay=0ms",     "decay=never",  "background=on",
        "background=off",   "min_chunk=64K", "max_alloc=1M", "reserve=32M,limit=32M",
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        struct fresh fresh = {.options = settings[i]};
        if (IN_FRESH_PROCESS(&fresh)) {
            run_threads(2, use_every_call, NULL);
            return;
        }
        check_passed_in_silence(&fresh);
    }
}

static void alignment_8_gives_blocks_of_8_bytes(void)
{
    struct fresh fresh = {.options = "alignment=8"};
    if (!IN_FRESH_PROCESS(&fresh)) {
        check_passed(&fresh);
        CHECK_EQ(malloc_usable_size(malloc(8)), 16);
        return;
    }
    static uint64_t *blocks[20000];
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        CHECK(blocks[i] = malloc(sizeof **blocks));
        CHECK_EQ(malloc_usable_size(blocks[i]), 8);
        *blocks[i] = i;
        void *aligned[] = {malloc(9), memalign(16, 1), aligned_alloc(16, 8)};
        for (size_t j = 0; j < COUNT_OF(aligned); j++)
            CHECK(aligned[j] && (uintptr_t)aligned[j] % 16 == 0);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        CHECK_EQ(*blocks[i], i);
        free(blocks[i]);
    }
    churn(0, 20000, 64);
}

static void a_bad_option_prints_one_line_and_the_defaults_apply(void)
{
    static const char *const bad[][2] = {
        {"limit=64M,colour=blue", "colour"},
        {"limit=64M,decay=soon", "soon"},
        {"limit=64M,reserve=128M", "reserve"},
        {"limit=64M,trace=/dev/null/trace", "/dev/null/trace"},
    };
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        struct fresh fresh = {.options = bad[i][0]};
        if (IN_FRESH_PROCESS(&fresh)) {
            CHECK(malloc(100 * MIB));
            return;
        }
        check_passed(&fresh);
        CHECK_CONTAINS(fresh.errors, bad[i][1]);
        CHECK_CONTAINS(fresh.errors, bad[i][0]);
        CHECK(strchr(fresh.errors, '\n') == fresh.errors + strlen(fresh.errors) - 1);
    }
}

/* NOLINTEND(clang-analyzer-unix.Malloc) */

const struct tap_case option_cases[] = {
    TAP_CASE(options_apply_in_silence),
    TAP_CASE(options_apply_to_the_earliest_call),
    TAP_CASE(it_is_a_malloc_under_every_option),
    TAP_CASE(alignment_8_gives_blocks_of_8_bytes),
    TAP_CASE(a_bad_option_prints_one_line_and_the_defaults_apply),
    {0},
};
