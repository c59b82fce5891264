/* The option `guard`. tests/operators/debugging.sh has the stacks in its reports, and a JVM. */
#include "guard.h"

#include <errno.h>
#include <stdatomic.h>

/* NOLINTBEGIN(clang-analyzer-unix.Malloc,clang-analyzer-optin.portability.UnixAPI) */

enum {
    LARGEST_GUARDED = 32 * KIB
};

static bool is_guarded_when_allocated(size_t odd_size)
{
    void *block = malloc(odd_size);
    bool result = is_guarded(block, odd_size);
    free(block);
    return result;
}

/* ---- Reports ---- */

/* A case in which `bug` is committed on a guarded `block` of `size` bytes. `alias` is the same
 * address, which the compiler cannot tell. */
#define REPORTED(name, size, kind, place, bug)                                                     \
    static void name(void)                                                                         \
    {                                                                                              \
        struct fresh fresh = {.options = "guard=1"};                                               \
        if (IN_FRESH_PROCESS(&fresh)) {                                                            \
            char *block = guarded_block(size);                                                     \
            char *alias = opaque(block);                                                           \
            bug;                                                                                   \
            return;                                                                                \
        }                                                                                          \
        check_reported(&fresh, kind, place);                                                       \
    }

static void free_there(void *block, size_t index)
{
    (void)index;
    free(block);
}

static void free_and_go_on(void *block)
{
    free(block);
    for (int i = 0; i < 300; i++)
        free(guarded_block(101));
}

REPORTED(a_read_after_free_is_reported, 101, "use after free",
         "7 bytes inside a block of 101 bytes", announced(alias + 7);
         free_and_go_on(block); read_byte(alias + 7))
REPORTED(a_write_after_another_threads_free_is_reported, 20001, "use after free",
         "20000 bytes inside", run_threads(1, free_there, block);
         *announced(alias + 20000) = 1)
REPORTED(a_stale_pointer_after_realloc_is_reported, 101, "use after free", "0 bytes inside",
         announced(alias);
         opaque(realloc(block, 100)); read_byte(alias))
REPORTED(an_overrun_faults_at_the_next_multiple_of_16, 111, "buffer overflow",
         "1 bytes after a block of 111 bytes", read_byte(announced(alias + 112)))
REPORTED(an_overrun_by_one_byte_is_reported_at_the_free, 101, "buffer overflow", "0 bytes after",
         *announced(alias + 101) = 0;
         free(block))
REPORTED(an_underrun_is_reported_at_the_free, 101, "buffer underflow", "8 bytes before",
         *announced(alias - 8) = 0;
         free(block))
REPORTED(an_underrun_of_the_largest_block_faults, LARGEST_GUARDED - 1, "buffer underflow",
         "1 bytes before", read_byte(announced(alias - 1)))
REPORTED(a_double_free_is_reported, 1, "double free", "0 bytes inside", announced(alias);
         free_and_go_on(block); free(alias))
REPORTED(realloc_of_a_freed_block_is_reported, 101, "double free", "0 bytes inside",
         announced(alias);
         free(block); opaque(realloc(alias, 200)))
REPORTED(freeing_the_middle_is_reported, 101, "invalid free", "16 bytes inside",
         free(announced(alias + 16)))

/* ---- Correct programs ---- */

static void use_the_whole_family(size_t size)
{
    char *block = filled_block(size, 1);
    CHECK_EQ(is_guarded(block, size), size <= LARGEST_GUARDED);
    CHECK(holds_only(block = realloc(block, 3 * size), size, 1));
    memset(block, 2, malloc_usable_size(block));
    CHECK(holds_only(block = realloc(block, size), size, 2));
    errno = EDOM;
    free_sized(block, size);
    CHECK(holds_only(block = calloc(size, 1), size, 0));
    free(realloc(block, 0)); /* which returns a block only under musl */
    CHECK_EQ(errno, EDOM);
    for (size_t alignment = 8; alignment <= 64 * KIB; alignment *= 2) {
        block = aligned_alloc(alignment, size);
        CHECK_EQ((uintptr_t)opaque(block) % alignment, 0);
        CHECK_GE(malloc_usable_size(block), size);
        free(memset(block, 3, malloc_usable_size(block)));
    }
}

#define UNDER_OPTIONS(name, text)                                                                  \
    static void name(void)                                                                         \
    {                                                                                              \
        struct fresh fresh = {.options = (text)};                                                  \
        if (!IN_FRESH_PROCESS(&fresh)) {                                                           \
            check_passed(&fresh);                                                                  \
            return;                                                                                \
        }                                                                                          \
        free(malloc(0));                                                                           \
        for (size_t size = 1; size < 100 * KIB; size += 2 * (size / 8 + 1))                        \
            use_the_whole_family(size);                                                            \
    }

UNDER_OPTIONS(every_call_works_on_guarded_blocks, "guard=1")
UNDER_OPTIONS(guard_works_with_checks_and_profiles, "guard=1,check=on,profile=on,sample=4K")

static void guarded_blocks_follow_alignment_and_padding(void)
{
    struct fresh fresh = {.options = "guard=1,alignment=256,padding=32"};
    if (IN_FRESH_PROCESS(&fresh)) {
        char *block = opaque(malloc(250));
        CHECK_EQ((uintptr_t)block % 256, 0);
        CHECK_GE(malloc_usable_size(block), 250 + 32);
        free(memset(block, 1, 250 + 32));
        read_byte(announced(opaque(block)));
        return;
    }
    check_reported(&fresh, "use after free", "0 bytes inside");
}

/* malloc() and calloc() are counted separately. Each should get about 1,000 guarded blocks, with a
 * standard deviation of about 31. */
static void one_block_in_n_is_guarded_even_in_a_loop_of_cache_hits(void)
{
    struct fresh fresh = {.options = "guard=100"};
    if (IN_FRESH_PROCESS(&fresh)) {
        size_t guarded[2] = {0};
        for (size_t i = 0; i < 200000; i++) {
            void *block = i % 2 ? malloc(101) : calloc(101, 1);
            guarded[i % 2] += is_guarded(block, 101);
            free(block);
        }
        CHECK(guarded[0] > 750 && guarded[0] < 1250 && guarded[1] > 750 && guarded[1] < 1250);
        return;
    }
    check_passed(&fresh);
}

static void count_first_block(void *guarded, size_t index)
{
    (void)index;
    *(atomic_size_t *)guarded += is_guarded_when_allocated(101);
}

static void a_threads_first_block_is_seldom_guarded(void)
{
    struct fresh fresh = {.options = "guard=on"};
    if (IN_FRESH_PROCESS(&fresh)) {
        atomic_size_t guarded = 0;
        run_threads(20, count_first_block, &guarded);
        CHECK_LE(guarded, 2);
        return;
    }
    check_passed(&fresh);
}

/* Each depth of the recursion is another call stack. */
static __attribute__((noinline)) size_t leak_from_depth(size_t depth, size_t count)
{
    volatile size_t guarded = depth ? leak_from_depth(depth - 1, count) : 0;
    for (size_t i = 0; !depth && i < count; i++)
        guarded += is_guarded(filled_block(LARGEST_GUARDED - 1, 1), LARGEST_GUARDED - 1);
    return guarded;
}

static void one_leaking_site_leaves_room_for_others(void)
{
    struct fresh fresh = {.options = "guard=1"};
    if (IN_FRESH_PROCESS(&fresh)) {
        size_t guarded = leak_from_depth(0, 1000);
        /* With guard=1, guarded blocks may take 20 MiB. Once they take half of that, which is 320
         * blocks of 32 KiB, a call site that already has one gets no more. */
        CHECK(guarded > 300 && guarded <= 320);
        CHECK_EQ(leak_from_depth(1, 100), 1);
        CHECK_EQ(leak_from_depth(2, 100), 1);
        return;
    }
    check_passed(&fresh);
}

/* The bits of `path` choose between two calls at each level, which gives 1,024 call stacks. */
static __attribute__((noinline)) void *allocate_by_path(size_t levels, size_t path)
{
    void *volatile block;
    if (!levels) {
        block = filled_block(1, 1);
    } else if (path % 2) {
        block = allocate_by_path(levels - 1, path / 2);
        __asm__ volatile("nop"); /* keeps the two calls apart */
    } else {
        block = allocate_by_path(levels - 1, path / 2);
    }
    return block;
}

/* Raises the rate in a process that started with guard=on. The room for guarded blocks was fixed at
 * the first rate, so it stays small. */
static void guard_every_block(void)
{
    CHECK_EQ(mtpool_configure(mtpool_get("malloc"), "guard=1"), 0);
    /* The new rate applies only after this thread's current countdown has run out. */
    for (size_t i = 0; i < 10000000; i++)
        if (is_guarded_when_allocated(101))
            break;
}

static void guarded_blocks_take_under_4_mib(void)
{
    struct fresh fresh = {.options = "guard=on"};
    if (IN_FRESH_PROCESS(&fresh)) {
        guard_every_block();
        size_t before = resident_bytes();
        for (size_t i = 0; i < 3000; i++)
            free(guarded_block(1));
        size_t guarded = 0;
        for (size_t path = 0; path < 1024; path++)
            guarded += is_guarded(allocate_by_path(10, path), 1);
        CHECK_GE(guarded * (size_t)getpagesize(), 2 * MIB);
        CHECK_LE(resident_bytes() - before, 4 * MIB);
        return;
    }
    check_passed(&fresh);
}

static _Atomic(char *) traded[400];

/* Thread 0 forks while the others swap blocks. Every byte of a block is set to the block's size, so
 * a block that was given to two threads would have the wrong contents. */
static void trade_or_fork(void *unused, size_t index)
{
    (void)unused;
    uint64_t random = random_seed(index);
    for (size_t step = 0; index && step < 8000; step++) {
        size_t size = random_size(&random, 1, 250);
        char *old = atomic_exchange(&traded[random_size(&random, 1, COUNT_OF(traded)) - 1],
                                    filled_block(size, (int)size));
        CHECK(!old || holds_only(old, (unsigned char)*old, *old));
        free(old);
    }
    for (size_t step = 0; !index && step < 20; step++) {
        char *inherited = filled_block(101, 7);
        pid_t child = fork();
        CHECK(holds_only(inherited, 101, 7));
        free(inherited);
        if (child == 0) {
            free(guarded_block(101));
            churn(step, 200, 1000);
            _exit(EXIT_SUCCESS);
        }
        check_exits_cleanly(child);
    }
}

static void threads_trade_guarded_blocks_while_one_forks(void)
{
    struct fresh fresh = {.options = "guard=on"};
    if (IN_FRESH_PROCESS(&fresh)) {
        guard_every_block();
        run_threads(5, trade_or_fork, NULL);
    } else {
        check_passed(&fresh);
    }
}

/* NOLINTEND(clang-analyzer-unix.Malloc,clang-analyzer-optin.portability.UnixAPI) */

const struct tap_case guard_cases[] = {
    TAP_CASE(a_read_after_free_is_reported),
    TAP_CASE(a_write_after_another_threads_free_is_reported),
    TAP_CASE(a_stale_pointer_after_realloc_is_reported),
    TAP_CASE(an_overrun_faults_at_the_next_multiple_of_16),
    TAP_CASE(an_overrun_by_one_byte_is_reported_at_the_free),
    TAP_CASE(an_underrun_is_reported_at_the_free),
    TAP_CASE(an_underrun_of_the_largest_block_faults),
    TAP_CASE(a_double_free_is_reported),
    TAP_CASE(realloc_of_a_freed_block_is_reported),
    TAP_CASE(freeing_the_middle_is_reported),
    TAP_CASE(every_call_works_on_guarded_blocks),
    TAP_CASE(guard_works_with_checks_and_profiles),
    TAP_CASE(guarded_blocks_follow_alignment_and_padding),
    TAP_CASE(one_block_in_n_is_guarded_even_in_a_loop_of_cache_hits),
    TAP_CASE(a_threads_first_block_is_seldom_guarded),
    TAP_CASE(one_leaking_site_leaves_room_for_others),
    TAP_CASE(guarded_blocks_take_under_4_mib),
    TAP_CASE(threads_trade_guarded_blocks_while_one_forks),
    {NULL, NULL},
};
