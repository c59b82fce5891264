/* Short names for C11 atomics. The standard's own names, such as atomic_fetch_add(), are kept for
 * sequentially consistent operations. */
#ifndef MTP_BASE_ATOMIC_H
#define MTP_BASE_ATOMIC_H

#include "base/compiler.h"

#include <stdatomic.h>

#define load_relaxed(object) atomic_load_explicit(object, memory_order_relaxed)
#define load_acquire(object) atomic_load_explicit(object, memory_order_acquire)
#define store_relaxed(object, value) atomic_store_explicit(object, value, memory_order_relaxed)
#define store_release(object, value) atomic_store_explicit(object, value, memory_order_release)
#define add_relaxed(object, value) atomic_fetch_add_explicit(object, value, memory_order_relaxed)
#define sub_relaxed(object, value) atomic_fetch_sub_explicit(object, value, memory_order_relaxed)
#define compare_swap(object, expected, value)                                                      \
    atomic_compare_exchange_strong(object, expected, value)

/* For a word that no other thread writes meanwhile. Compilers fold a plain load into the
 * instruction that uses it, and never an atomic one. */
#define load_stable(object) (*(__typeof__((void)0, *(object)) *)(object))

/* The same for a word that others do write, where one comparison between two compiler barriers is
 * its only use. */
#ifdef MTP_THREAD_SANITIZER
#define load_to_test(object) load_relaxed(object)
#else
#define load_to_test(object) load_stable(object)
#endif

#define compiler_barrier() atomic_signal_fence(memory_order_seq_cst)

static inline void atomic_raise(_Atomic size_t *maximum, size_t value)
{
    size_t seen = load_relaxed(maximum);
    while (seen < value && !compare_swap(maximum, &seen, value))
        continue;
}

#endif
