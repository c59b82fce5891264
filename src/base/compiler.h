/* Compiler attributes and arithmetic helpers that the whole library uses. */
#ifndef MTP_BASE_COMPILER_H
#define MTP_BASE_COMPILER_H

#include <features.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define MTP_ALWAYS_INLINE static inline __attribute__((always_inline))
#define MTP_NOINLINE __attribute__((noinline))

/* Initial-exec TLS is the fastest kind, but all the libraries that a process loads with dlopen()
 * share about 1.5 KiB of it. Keep these variables few and small. */
#ifdef __GLIBC__
#define MTP_THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))
#else
/* musl's dlopen() refuses any library that has initial-exec TLS. The default model is safe there,
 * because musl, unlike glibc, never calls malloc() on an access to a thread-local variable. */
#define MTP_THREAD_LOCAL __thread
#endif

#ifdef __GLIBC__
#define MTP_HAS_GLIBC(major, minor) __GLIBC_PREREQ(major, minor)
#else
#define MTP_HAS_GLIBC(major, minor) 0
#endif

#if defined(__SANITIZE_THREAD__)
#define MTP_THREAD_SANITIZER 1
#elif defined(__has_feature)
#if __has_feature(thread_sanitizer)
#define MTP_THREAD_SANITIZER 1
#endif
#endif

#define MTP_CACHE_LINE 64
#define MTP_OWN_LINE __attribute__((aligned(MTP_CACHE_LINE)))

#define container_of(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define countof(array) (sizeof(array) / sizeof *(array))

static inline size_t min_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t max_size(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t subtract_or_zero(size_t a, size_t b)
{
    return a > b ? a - b : 0;
}

static inline bool is_power_of_two(size_t value)
{
    return value && !(value & (value - 1));
}

static inline size_t align_down(size_t value, size_t power_of_two)
{
    return value & ~(power_of_two - 1);
}

static inline size_t align_up(size_t value, size_t power_of_two)
{
    return align_down(value + power_of_two - 1, power_of_two);
}

/* The index of the highest or lowest set bit. `value` must not be 0. */
static inline unsigned highest_bit(uint64_t value)
{
    return 63 ^ (unsigned)__builtin_clzll(value);
}

static inline unsigned lowest_bit(uint64_t value)
{
    return (unsigned)__builtin_ctzll(value);
}

#endif
