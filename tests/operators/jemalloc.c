/* jemalloc's interface, against its manual. unmodified.sh runs it under the drop-in with several
 * options and, to keep the cases honest, under jemalloc itself. */
#include "support/checks.h"

#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
        size_t promised = nallocx(size, 0);
        void *plain = malloc(size);
        CHECK_GE(malloc_usable_size(plain), promised);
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
    size_t promised = nallocx(100, 0);
    char *small = mallocx(100, 0);
    CHECK_EQ(xallocx(small, MIB, 0, 0), promised);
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

static unsigned create(const char *name)
{
    unsigned number;
    CHECK_EQ(mallctl(name, &number, &(size_t){sizeof number}, NULL, 0), 0);
    return number;
}

static const char *named(const char *format, unsigned number)
{
    static char name[64];
    snprintf(name, sizeof name, format, number);
    return name;
}

/* As Redis does for Lua, and BIND for its connections. */
static void arenas_and_caches_can_be_made_and_destroyed(void)
{
    for (int round = 0; round < 5000; round++) {
        unsigned arena = create("arenas.create");
        unsigned cache = create("tcache.create");
        CHECK(arena > 0 && arena < create("arenas.narenas"));
        int flags = (int)((arena + 1) << 20 | (cache + 2) << 8);
        dallocx(rallocx(mallocx(100, flags), 1000, flags), flags);
        ssize_t never = -1;
        CHECK_EQ(mallctl(named("arena.%u.dirty_decay_ms", arena), NULL, NULL, &never, sizeof never),
                 0);
        CHECK_EQ(mallctl(named("arena.%u.muzzy_decay_ms", arena), NULL, NULL, &never, sizeof never),
                 0);
        CHECK_EQ(mallctl("tcache.destroy", NULL, NULL, &cache, sizeof cache), 0);
        CHECK_EQ(mallctl(named("arena.%u.destroy", arena), NULL, NULL, NULL, 0), 0);
    }
}

/* As Redis does ten times a second. */
static void an_arenas_figures_can_be_read(void)
{
    static const char *const names[] = {
        "stats.arenas.%u.pactive",         "stats.arenas.%u.pmuzzy",
        "stats.arenas.%u.small.allocated", "stats.arenas.%u.large.allocated",
        "stats.arenas.%u.bins.0.curregs",  "stats.arenas.%u.bins.0.curslabs"};
    unsigned arena = create("arenas.create");
    for (size_t i = 0; i < COUNT_OF(names); i++)
        CHECK_EQ(figure(named(names[i], arena)), 0);
    void *block = malloc(8 * MIB);
    CHECK_GE(figure("stats.arenas.4096.large.allocated"), 8 * MIB);
    CHECK_GE(figure("stats.arenas.4096.pactive") * figure("arenas.page"), 8 * MIB);
    free(block);
    size_t mib[8];
    size_t length = COUNT_OF(mib);
    size_t size;
    CHECK_EQ(mallctlnametomib("arenas.bin.0.size", mib, &length), 0);
    mib[2] = 1;
    CHECK_EQ(mallctlbymib(mib, length, &size, &(size_t){sizeof size}, NULL, 0), 0);
    CHECK_EQ(size, 16);
    CHECK_GE(create("arenas.bin.1.nregs"), 256);
}

/* As RocksDB does. It never calls the hooks itself. */
static void extent_hooks_can_be_wrapped(void)
{
    static void *copy[9];
    void **hooks;
    const char *name = named("arena.%u.extent_hooks", create("arenas.create"));
    CHECK_EQ(mallctl(name, (void *)&hooks, &(size_t){sizeof hooks}, NULL, 0), 0);
    CHECK(hooks[0]);
    hooks = memcpy(copy, hooks, sizeof copy);
    CHECK_EQ(mallctl(name, NULL, NULL, (void *)&hooks, sizeof hooks), 0);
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

/* ---- Heap profiles ---- */

static bool flag(const char *name)
{
    bool value;
    CHECK_EQ(mallctl(name, &value, &(size_t){sizeof value}, NULL, 0), 0);
    return value;
}

/* Returns the old setting. */
static bool activate(bool is_active)
{
    bool was_active;
    CHECK_EQ(mallctl("prof.active", &was_active, &(size_t){sizeof was_active}, &is_active,
                     sizeof is_active),
             0);
    return was_active;
}

static int dump_to(const char *path)
{
    return mallctl("prof.dump", NULL, NULL, &path, sizeof path);
}

/* As services do: it creates the file, keeps it open, and parses the dump itself. */
static size_t dumped_mib(void)
{
    char path[] = "heap.XXXXXX";
    FILE *file = fdopen(mkstemp(path), "r");
    CHECK_EQ(dump_to(path), 0);
    char line[4096];
    char heading[64];
    snprintf(heading, sizeof heading, "heap_v2/%zu\n", (size_t)1 << figure("prof.lg_sample"));
    CHECK(fgets(line, sizeof line, file) && strcmp(line, heading) == 0);
    size_t bytes = 0;
    while (fgets(line, sizeof line, file) && strcmp(line, "MAPPED_LIBRARIES:\n") != 0) {
        if (strncmp(line, "@ 0x", strlen("@ 0x")) != 0)
            continue;
        CHECK(fgets(line, sizeof line, file) && strncmp(line, "  t*: ", strlen("  t*: ")) == 0);
        bytes += strtoull(strchr(line + strlen("  t*: "), ' '), NULL, 10);
    }
    CHECK(fgets(line, sizeof line, file));
    fclose(file);
    unlink(path);
    return bytes / MIB;
}

static void a_profile_endpoint_works(void)
{
    if (!flag("config.prof"))
        tap_skip("this jemalloc was built without profiling");
    if (!flag("opt.prof")) {
        CHECK_EQ(dump_to("unused"), ENOENT);
        CHECK(!flag("prof.active") && !activate(false));
        return;
    }
    activate(false);
    void *unseen = malloc(128 * MIB);
    CHECK(!activate(true) && flag("prof.active"));
    void *seen = malloc(64 * MIB);
    CHECK(activate(false) && flag("opt.prof"));
    CHECK_EQ(dumped_mib(), 64);
    CHECK_EQ(dump_to("no/such/folder"), EFAULT);

    char unnamed[64];
    snprintf(unnamed, sizeof unnamed, "jeprof.%d.0.m0.heap", getpid());
    CHECK(mallctl("prof.dump", NULL, NULL, NULL, 0) == 0 && unlink(unnamed) == 0);

    CHECK_EQ(mallctl("prof.reset", NULL, NULL, &(size_t){18}, sizeof(size_t)), 0);
    CHECK_EQ(figure("prof.lg_sample"), 18);
    CHECK_EQ(dumped_mib(), 0);
    free(seen);
    free(unseen);
}

static void sampling_can_begin_without_any_option(void)
{
    if (!dlsym(RTLD_DEFAULT, "mtpool_version"))
        tap_skip("jemalloc cannot");
    activate(true);
    void *block = malloc(64 * MIB);
    CHECK(flag("opt.prof"));
    CHECK_EQ(dumped_mib(), 64);
    free(block);
}

TAP_MAIN(TAP_CASE(a_profile_endpoint_works), TAP_CASE(sampling_can_begin_without_any_option),
         TAP_CASE(both_families_share_one_heap), TAP_CASE(nallocx_foretells_the_size),
         TAP_CASE(zero_covers_the_real_size), TAP_CASE(rallocx_keeps_zeroes_and_aligns),
         TAP_CASE(xallocx_never_moves), TAP_CASE(figures_follow_the_heap_and_a_purge),
         TAP_CASE(mallctl_gives_the_manuals_errors), TAP_CASE(a_mib_takes_another_arena),
         TAP_CASE(stats_print_as_text_or_json),
         TAP_CASE(arenas_and_caches_can_be_made_and_destroyed),
         TAP_CASE(an_arenas_figures_can_be_read), TAP_CASE(extent_hooks_can_be_wrapped))
