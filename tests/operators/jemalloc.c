/* jemalloc's interface, against its manual. unmodified.sh runs it under the drop-in with several
 * options and, to keep the cases honest, under jemalloc itself. */
#include "support/checks.h"

#include <errno.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LG_ALIGN(bits) (bits)
#define ZERO 0x40
#define TCACHE_NONE (1 << 8)
#define ARENA_0 (1 << 20)

#define PRELOADED __attribute__((weak))
PRELOADED void *mallocx(size_t size, int flags);
PRELOADED void *rallocx(void *block, size_t size, int flags);
PRELOADED size_t xallocx(void *block, size_t size, size_t extra, int flags);
PRELOADED size_t sallocx(const void *block, int flags);
PRELOADED void dallocx(void *block, int flags);
PRELOADED void sdallocx(void *block, size_t size, int flags);
PRELOADED size_t nallocx(size_t size, int flags);
PRELOADED int mallctl(const char *name, void *old, size_t *old_size, void *new, size_t new_size);
PRELOADED int mallctlnametomib(const char *name, size_t *mib, size_t *length);
PRELOADED int mallctlbymib(const size_t *mib, size_t length, void *old, size_t *old_size, void *new,
                           size_t new_size);
PRELOADED void malloc_stats_print(void (*write)(void *, const char *), void *context,
                                  const char *options);

static size_t figure(const char *name)
{
    CHECK_EQ(mallctl("epoch", NULL, NULL, &(uint64_t){1}, sizeof(uint64_t)), 0);
    size_t value;
    CHECK_EQ(mallctl(name, &value, &(size_t){sizeof value}, NULL, 0), 0);
    return value;
}

static bool holds_only(const char *bytes, size_t from, size_t until, char byte)
{
    return from >= until ||
           (bytes[from] == byte && !memcmp(bytes + from, bytes + from + 1, until - from - 1));
}

static void both_families_share_one_heap(void)
{
    size_t before = figure("stats.allocated");
    for (size_t size = 1; size < 4 * MIB; size += size / 16 + 1) {
        free(mallocx(size, TCACHE_NONE | ARENA_0));
        sdallocx(malloc(size), size, 0);
        dallocx(realloc(mallocx(size, 0), 2 * size), 0);
    }
    CHECK_EQ(mallctl("thread.tcache.flush", NULL, NULL, NULL, 0), 0);
    CHECK_LE(figure("stats.allocated"), before + MIB);
}

static void nallocx_foretells_the_size(void)
{
    for (size_t size = 1; size < 3 * MIB; size += size / 64 + 1) {
        void *plain = malloc(size);
        CHECK_GE(malloc_usable_size(plain), nallocx(size, 0));
        free(plain);
        for (int bits = 0; bits <= 21; bits += 3) {
            void *block = mallocx(size, LG_ALIGN(bits));
            CHECK(block && (uintptr_t)block % ((size_t)1 << bits) == 0);
            CHECK_GE(sallocx(block, 0), size);
            CHECK_EQ(sallocx(block, 0), nallocx(size, LG_ALIGN(bits)));
            sdallocx(block, size, LG_ALIGN(bits));
        }
    }
    CHECK(!nallocx(SIZE_MAX, 0) && !mallocx(SIZE_MAX, 0));
    CHECK(!nallocx(1, LG_ALIGN(63)) && !mallocx(1, LG_ALIGN(63)));
}

static void zero_covers_the_real_size(void)
{
    for (size_t size = 1; size < 2 * MIB; size += size / 4 + 1) {
        char *block = mallocx(size, 0);
        dallocx(memset(block, 1, sallocx(block, 0)), 0);
        block = mallocx(size, ZERO);
        CHECK(holds_only(block, 0, sallocx(block, 0), 0));
        dallocx(block, 0);
    }
}

static void rallocx_keeps_zeroes_and_aligns(void)
{
    for (int bits = 0; bits <= 16; bits += 8) {
        char *block = mallocx(1, 0);
        for (size_t step = 0, size = 1; step < 80; step++) {
            size_t old_size = sallocx(block, 0);
            memset(block, 1, old_size);
            size = step < 40 ? size + size / 2 + 1 : size * 2 / 3 + 1;
            block = rallocx(block, size, ZERO | LG_ALIGN(bits));
            CHECK(block && (uintptr_t)block % ((size_t)1 << bits) == 0);
            CHECK_GE(sallocx(block, 0), size);
            CHECK(holds_only(block, 0, size < old_size ? size : old_size, 1));
            CHECK(holds_only(block, old_size, sallocx(block, 0), 0));
        }
        CHECK(!rallocx(block, SIZE_MAX / 2, LG_ALIGN(bits)) && *block == 1);
        CHECK_LE(sallocx(block, 0), 64 * KIB);
        dallocx(block, 0);
    }
}

static void xallocx_never_moves(void)
{
    char *small = mallocx(100, 0);
    CHECK_EQ(xallocx(small, MIB, 0, 0), nallocx(100, 0));
    char *large = memset(mallocx(8 * MIB, 0), 1, 8 * MIB);
    size_t shrunk = xallocx(large, MIB, 0, 0);
    CHECK(shrunk >= MIB && shrunk < 2 * MIB);
    memset(large, 1, shrunk);
    size_t grown = xallocx(large, 2 * MIB, 2 * MIB, ZERO);
    CHECK_GE(grown, 4 * MIB);
    CHECK_EQ(sallocx(large, 0), grown);
    CHECK(holds_only(large, 0, shrunk, 1) && holds_only(large, shrunk, grown, 0));
    CHECK_GE(xallocx(large, grown, SIZE_MAX / 2, 0), grown);
}

static void figures_follow_the_heap_and_a_purge(void)
{
    size_t before = figure("stats.allocated");
    static void *blocks[1000];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = memset(malloc(16 * KIB), 1, 16 * KIB);
    CHECK_GE(figure("stats.allocated"), before + 15 * MIB);
    CHECK_LE(figure("stats.allocated"), before + 19 * MIB);
    CHECK_LE(figure("stats.allocated"), figure("stats.active"));
    CHECK_LE(figure("stats.active"), figure("stats.resident"));
    CHECK_LE(figure("stats.active"), figure("stats.mapped"));
    CHECK_EQ(figure("stats.active") % figure("arenas.page"), 0);
    size_t resident = figure("stats.resident");
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        free(blocks[i]);

    unsigned arenas;
    char purge[32];
    CHECK_EQ(mallctl("arenas.narenas", &arenas, &(size_t){sizeof arenas}, NULL, 0), 0);
    snprintf(purge, sizeof purge, "arena.%u.purge", arenas); /* as Redis does */
    CHECK_EQ(mallctl(purge, NULL, NULL, NULL, 0), 0);
    CHECK_LE(figure("stats.resident"), resident - 14 * MIB);
}

static void mallctl_gives_the_manuals_errors(void)
{
    static const char *const unknown[] = {
        "",       "stats",         "stats.",           "stats.allocated.x",
        "epochs", "arena.x.purge", "arena.4095.purge", "arena.0",
        "0"};
    for (size_t i = 0; i < COUNT_OF(unknown); i++)
        CHECK_EQ(mallctl(unknown[i], NULL, NULL, NULL, 0), ENOENT);
    size_t value = 0;
    CHECK_EQ(mallctl("stats.allocated", NULL, NULL, &value, sizeof value), EPERM);
    CHECK_EQ(mallctl("arena.0.purge", &value, &(size_t){sizeof value}, NULL, 0), EPERM);
    CHECK_EQ(mallctl("stats.allocated", &value, &(size_t){4}, NULL, 0), EINVAL);
    CHECK_EQ(mallctl("epoch", NULL, NULL, &value, 1), EINVAL);

    uint64_t epochs[2];
    for (size_t i = 0; i < 2; i++)
        CHECK_EQ(mallctl("epoch", &epochs[i], &(size_t){8}, &value, 8), 0);
    CHECK_EQ(epochs[1], epochs[0] + 1);
    bool was_on = true;
    CHECK_EQ(mallctl("background_thread", &was_on, &(size_t){1}, &(bool){true}, 1), 0);
    CHECK(!was_on && mallctl("background_thread", &was_on, &(size_t){1}, NULL, 0) == 0 && was_on);
}

static void a_mib_takes_another_arena(void)
{
    size_t mib[8];
    size_t length = COUNT_OF(mib);
    CHECK_EQ(mallctlnametomib("arena.0.purge", mib, &length), 0);
    CHECK_EQ(length, 3);
    mib[1] = 4096;
    CHECK_EQ(mallctlbymib(mib, length, NULL, NULL, NULL, 0), 0);
    CHECK_EQ(mallctlbymib(mib, 2, NULL, NULL, NULL, 0), ENOENT);
    CHECK_EQ(mallctlnametomib("no.such", mib, &length), ENOENT);
}

static void write_string(void *file, const char *text)
{
    fputs(text, file);
}

static void stats_print_as_text_or_json(void)
{
    for (int json = 0; json < 2; json++) {
        char *text;
        size_t length;
        FILE *file = open_memstream(&text, &length);
        malloc_stats_print(write_string, file, json ? "gJ" : NULL);
        fclose(file);
        CHECK_CONTAINS(text, "allocated");
        CHECK_EQ(*text == '{', json);
        free(text);
    }
}

TAP_MAIN(TAP_CASE(both_families_share_one_heap), TAP_CASE(nallocx_foretells_the_size),
         TAP_CASE(zero_covers_the_real_size), TAP_CASE(rallocx_keeps_zeroes_and_aligns),
         TAP_CASE(xallocx_never_moves), TAP_CASE(figures_follow_the_heap_and_a_purge),
         TAP_CASE(mallctl_gives_the_manuals_errors), TAP_CASE(a_mib_takes_another_arena),
         TAP_CASE(stats_print_as_text_or_json))
