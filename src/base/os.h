/* Wrappers for system calls. None of them allocates (unless it says so), opens a file or is a
 * cancellation point.
 *
 * A service manager may kill a process for any system call outside its allow list. All the calls
 * here are therefore in systemd's @system-service group, which tests/malloc/guest.c checks. */
#ifndef MTP_BASE_OS_H
#define MTP_BASE_OS_H

#include "base/compiler.h"

#include <sys/types.h>

#define MTP_MILLISECOND UINT64_C(1000000)
#define MTP_SECOND UINT64_C(1000000000)
#define MTP_HUGE_PAGE ((size_t)2 << 20)
#define MTP_SMALLEST_PAGE ((size_t)4096)
#define MTP_NO_TIMEOUT UINT64_MAX

/* Maps zeroed memory, without huge pages. Returns NULL on failure. */
void *mtp_os_map(size_t size);
/* The same, but the memory reads as zero again in the child of any fork. */
void *mtp_os_map_wiped_on_fork(size_t size);
void mtp_os_unmap(void *base, size_t size);
/* Releases the whole pages inside a range. The kernel may refuse, so the caller must not care
 * whether they read as zero or keep their contents. */
void mtp_os_discard_zeroes(void *start, size_t size);
void mtp_os_advise_huge_pages(uintptr_t start, size_t size, bool wanted);
/* Splits the huge page around `page`, if there is one. The contents of `page` may be lost. */
void mtp_os_split_huge_page(uintptr_t page);
/* Releases a range of whole pages, which read as zero afterwards. Returns false, with errno set, if
 * the kernel refuses. */
bool mtp_os_discard(uintptr_t start, size_t size);
/* Resizes a mapping, which may move. Returns its new address, or NULL with errno set and the
 * mapping unchanged. */
void *mtp_os_remap(void *base, size_t old_size, size_t size);
bool mtp_os_is_unmapped(const void *address);
size_t mtp_os_page_size(void);
/* Whether the aligned 32 bits at an address are readable and not zero. The kernel reads them, so it
 * is safe whatever the program has done to the page. */
bool mtp_os_word_is_set(uintptr_t address);
/* Whether new mappings are locked, as after mlockall(MCL_FUTURE). The kernel then backs all of a
 * mapping at once. */
bool mtp_os_mappings_come_locked(void);
/* Returns the lower of RLIMIT_AS and RLIMIT_DATA, or SIZE_MAX if neither is set. The limits are
 * read only once, when the library is loaded, because a sandbox that the program enters later may
 * forbid the call. */
size_t mtp_os_address_space_limit(void);

/* Returns monotonic time in nanoseconds, accurate to a few milliseconds, without a system call. */
uint64_t mtp_os_coarse_time(void);
/* A futex wait. It returns if `*word` is not `value`, after mtp_os_wake_all(), or after
 * `nanoseconds`, and may also return early. */
void mtp_os_sleep_on(_Atomic uint32_t *word, uint32_t value, uint64_t nanoseconds);
void mtp_os_wake_all(_Atomic uint32_t *word);
void mtp_os_nap(uint64_t nanoseconds);

/* One round of waiting for another thread; `*round` starts at 0. The first rounds spin, the next
 * yield, and later rounds sleep for longer and longer, because a preempted thread may run again
 * only once the waiters leave its processor. */
void mtp_os_back_off(unsigned *round);
enum {
    MTP_ROUNDS_OF_SPINNING = 16,
    MTP_ROUNDS_OF_YIELDING = 2
};

/* Returns the number of processors that the calling thread may run on. */
size_t mtp_os_processor_count(void);
unsigned mtp_os_current_cpu(void);
/* The calling thread's processor and its NUMA node. Finding the node may take a system call. */
struct mtp_whereabouts {
    unsigned processor;
    unsigned node;
};
struct mtp_whereabouts mtp_os_whereabouts(void);
pid_t mtp_os_thread_id(void);
bool mtp_os_thread_has_ended(pid_t thread);
/* Waits, for about a second at most, until an exiting thread is gone. The kernel still counts a
 * thread for a moment after pthread_join() has returned. */
void mtp_os_await_end_of_thread(pid_t thread);

/* Arranges for `destructor` to be called with `value` when this thread ends, unless the process has
 * run out of pthread keys. `key` must be a static variable that is always used with the same
 * destructor. This may call calloc. */
typedef _Atomic uint64_t mtp_exit_key;
void mtp_os_at_thread_exit(mtp_exit_key *key, void (*destructor)(void *), void *value);

/* Returns the text for an error number. Unlike strerror(), it never allocates. */
const char *mtp_os_describe_error(int error);

/* Registers the process for membarrier. Call it early: it is cheap while the process has one
 * thread, but takes milliseconds afterwards. */
void mtp_os_prepare_barrier(void);
/* Makes every running thread of the process execute a full memory barrier. If membarrier is denied,
 * it returns false, or with `at_any_cost` tries to run the calling thread on each processor in
 * turn, which has the same effect slowly. */
bool mtp_os_barrier_all_threads(bool at_any_cost);

#endif
