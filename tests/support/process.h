/* Child processes, and what this one is made of. */
#ifndef TESTS_PROCESS_H
#define TESTS_PROCESS_H

#include <stddef.h>
#include <sys/types.h>

#if defined(__has_feature)
#define TESTS_HAS_FEATURE(name) __has_feature(name)
#else
#define TESTS_HAS_FEATURE(name) 0
#endif

#if defined(__SANITIZE_THREAD__) || TESTS_HAS_FEATURE(thread_sanitizer)
#define UNDER_THREAD_SANITIZER 1
#else
#define UNDER_THREAD_SANITIZER 0
#endif

#if UNDER_THREAD_SANITIZER || defined(__SANITIZE_ADDRESS__) || TESTS_HAS_FEATURE(address_sanitizer)
#define UNDER_SANITIZER 1
#else
#define UNDER_SANITIZER 0
#endif

/* Both take the result of fork(), and fail the case if the fork failed. wait_for_child() returns
 * the status that waitpid() gives. */
int wait_for_child(pid_t child);
void check_exits_cleanly(pid_t child);

/* Fails the case unless `body` returns, or exits with success, in a forked child. */
void run_in_child(void (*body)(void *context), void *context);

/* The same by a raw clone, which runs no fork handler. */
void run_in_raw_child(void (*body)(void *context), void *context);

/* A number from /proc/self/status, such as "Threads" or "VmRSS" (in KiB). */
size_t process_figure(const char *name);

#endif
