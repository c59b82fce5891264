/* Calls into the kernel. None allocates or is a cancellation point.
 *
 * A service manager kills a process for any call outside its list, so all of these are in systemd's
 * @system-service group: tests/malloc/guest.c. None opens a file. */
#ifndef MTP_BASE_OS_H
#define MTP_BASE_OS_H

#include "base/compiler.h"

#include <sys/types.h>

#define MTP_MILLISECOND UINT64_C(1000000)
#define MTP_SECOND UINT64_C(1000000000)
#define MTP_HUGE_PAGE ((size_t)2 << 20)
#define MTP_SMALLEST_PAGE ((size_t)4096)
#define MTP_NO_TIMEOUT UINT64_MAX

/* Zeroed memory, or NULL. */
void *mtp_os_map(size_t size);
/* The same, and zero again in the child of any fork. */
void *mtp_os_map_wiped_on_fork(size_t size);
void mtp_os_unmap(void *base, size_t size);
/* Gives up the whole pages inside a range. The kernel may refuse, so it must not matter whether
 * they read as zero afterwards or as before. */
void mtp_os_discard_zeroes(void *start, size_t size);
void mtp_os_advise_huge_pages(uintptr_t start, size_t size, bool wanted);
/* For a page whose contents are no longer needed: splits the huge page around it, if there is one.
 */
void mtp_os_split_huge_page(uintptr_t page);
/* Whole pages, which read as zero afterwards. False, with errno set, if the kernel refuses. */
bool mtp_os_discard(uintptr_t start, size_t size);
/* Resizes a mapping, and moves its pages if it must. NULL, with errno set, leaves it as it was. */
void *mtp_os_remap(void *base, size_t old_size, size_t size);
bool mtp_os_is_unmapped(const void *address);
size_t mtp_os_page_size(void);
/* Whether the aligned 32 bits at an address are readable and not zero. The kernel reads them, so it
 * is safe whatever the program has done to the page. */
bool mtp_os_word_is_set(uintptr_t address);
/* As after mlockall(MCL_FUTURE), when the kernel fills every mapping at once. */
bool mtp_os_mappings_come_locked(void);
/* The lower of RLIMIT_AS and RLIMIT_DATA, or SIZE_MAX for none. It asks only once, as the library
 * is loaded, because a sandbox that the program enters later may forbid the call. */
size_t mtp_os_address_space_limit(void);

/* Nanoseconds, good to a few milliseconds, without a system call. */
uint64_t mtp_os_coarse_time(void);
/* Returns when `*word` is not `value`, on mtp_os_wake_all(), or after the time. */
void mtp_os_sleep_on(_Atomic uint32_t *word, uint32_t value, uint64_t nanoseconds);
void mtp_os_wake_all(_Atomic uint32_t *word);
void mtp_os_nap(uint64_t nanoseconds);

/* One step of waiting for another thread: spins at first, then yields, then naps ever longer, since
 * a holder that was preempted runs again only once the waiters leave its processor. */
void mtp_os_back_off(unsigned *round);
enum {
    MTP_ROUNDS_OF_SPINNING = 16,
    MTP_ROUNDS_OF_YIELDING = 2
};

/* The processors that the calling thread may run on. */
size_t mtp_os_processor_count(void);
unsigned mtp_os_current_cpu(void);
/* The same with its NUMA node, which may take a system call. */
struct mtp_whereabouts {
    unsigned processor;
    unsigned node;
};
struct mtp_whereabouts mtp_os_whereabouts(void);
pid_t mtp_os_thread_id(void);
bool mtp_os_thread_has_ended(pid_t thread);
/* For a thread that is on its way out. The kernel counts it for a little longer than pthread_join()
 * waits. */
void mtp_os_await_end_of_thread(pid_t thread);

/* Has `destructor` called with `value` when this thread ends, if there is a key to be had. `key` is
 * static, and goes with one destructor. This may call calloc. */
typedef _Atomic uint64_t mtp_exit_key;
void mtp_os_at_thread_exit(mtp_exit_key *key, void (*destructor)(void *), void *value);

/* Unlike strerror(), it never allocates. */
const char *mtp_os_describe_error(int error);

/* Cheap while the process has one thread, and milliseconds later. */
void mtp_os_prepare_barrier(void);
/* Makes every running thread of the process pass a full memory barrier. Where membarrier is
 * denied it fails, unless `at_any_cost`. */
bool mtp_os_barrier_all_threads(bool at_any_cost);
/* What `at_any_cost` falls back on: the calling thread runs on every processor in turn. */
bool mtp_os_preempt_all_threads(void);

#endif
