/* Child processes, and what this one is made of. */
#ifndef TESTS_PROCESS_H
#define TESTS_PROCESS_H

#include <stddef.h>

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

/* Fails the case unless `body` returns, or exits with success, in a forked child. */
void run_in_child(void (*body)(void *context), void *context);

/* The same by a raw clone, which runs no fork handler. */
void run_in_raw_child(void (*body)(void *context), void *context);

/* A number from /proc/self/status, such as "Threads" or "VmRSS" (in KiB). */
size_t process_figure(const char *name);

#endif
