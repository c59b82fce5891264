/* The C tests of the drop-in malloc. They know nothing of the library, and make two programs: one
 * linked with it, and one that preloaded.sh runs under LD_PRELOAD. */
#ifndef TESTS_MALLOC_SUITE_H
#define TESTS_MALLOC_SUITE_H

#include "extensions.h"
#include "support/checks.h"
#include "support/process.h"
#include "support/random.h"
#include "support/threads.h"

#include <stdbool.h>
#include <sys/types.h>

/* Each table ends with an empty case. */
extern const struct tap_case interface_cases[], option_cases[], footprint_cases[], lifetime_cases[],
    guest_cases[], page_cases[], idle_cases[], bad_free_cases[], background_cases[],
    growing_cases[], guard_cases[], guard_signal_cases[];

/* A new run of this program, for what only shows from the start of a process. */
struct fresh {
    const char *options;  /* MTPOOL_MALLOC */
    size_t address_space; /* RLIMIT_AS; 0 for no limit */
    int status;           /* as from waitpid */
    char errors[4096];    /* what it wrote to stderr */
};

/* Returns twice, like fork: true in the new run, which enters the calling case directly, and false
 * here once that run has ended. */
#define IN_FRESH_PROCESS(fresh) in_fresh_process(__func__, fresh)
bool in_fresh_process(const char *case_name, struct fresh *fresh);
/* Both fail the case unless the new run exited with success. The second also requires that it wrote
 * nothing to stderr. */
void check_passed(const struct fresh *fresh);
void check_passed_in_silence(const struct fresh *fresh);
/* For code that runs before main(): whether this is the new run of the case. */
bool is_fresh_run_of(const char *case_name, int argc, char **argv);

#ifdef __GLIBC__
/* Runs before any library's constructor, libc's and the allocator's too. */
#define RUN_FIRST(function)                                                                        \
    __attribute__((used, section(".preinit_array"))) static void (*const run_##function)(          \
        int, char **) = function
#else
/* musl ignores .preinit_array, and passes no arguments to constructors. So this runs before the
 * program's other constructors, which include the allocator's only in a static program. */
#define RUN_FIRST(function)                                                                        \
    __attribute__((constructor(101))) static void run_##function(void)                             \
    {                                                                                              \
        call_with_arguments(function);                                                             \
    }                                                                                              \
    _Static_assert(true, "")
#endif
/* Calls the function with the program's argc and argv, without allocating. */
void call_with_arguments(void (*function)(int, char **));

void skip_if_static(void);

size_t resident_bytes(void);
size_t mapping_count(void);
size_t thread_count(void);
size_t page_faults(void);
/* A field of a file under /proc in the form "Name: 123", in the base given. */
uint64_t proc_field(const char *path, const char *name, int base);

/* A block whose every byte is written. */
void *filled_block(size_t size, int byte);
bool holds_only(const void *block, size_t size, int byte);
/* Replaces blocks at random, checking that each keeps its contents, and frees them all. */
void churn(uint64_t seed, size_t steps, size_t largest);
/* Returns its id. A second thread of the program stays, asleep. */
long provoke_background_thread(void);

#endif
