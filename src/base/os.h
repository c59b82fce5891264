/* Calls into the kernel. None allocates or is a cancellation point. */
#ifndef MTP_BASE_OS_H
#define MTP_BASE_OS_H

#include "base/compiler.h"

#include <sys/types.h>

#define MTP_MILLISECOND UINT64_C(1000000)
#define MTP_SECOND UINT64_C(1000000000)
#define MTP_HUGE_PAGE ((size_t)2 << 20)
#define MTP_RESIDENCE_SAMPLE (2 * MTP_HUGE_PAGE)

/* Zeroed memory, or NULL. */
void *mtp_os_map(size_t size);
/* The same, and zero again in the child of any fork. */
void *mtp_os_map_wiped_on_fork(size_t size);
void mtp_os_unmap(void *base, size_t size);
/* Gives up the whole pages inside a range of zeroes. */
void mtp_os_discard_zeroes(void *start, size_t size);
void mtp_os_advise_huge_pages(uintptr_t start, size_t size, bool wanted);
/* Of whole pages, up to MTP_RESIDENCE_SAMPLE bytes of them; 0 if the kernel will not say. */
size_t mtp_os_resident_bytes(uintptr_t start, size_t size);
/* As after mlockall(MCL_FUTURE), when the kernel fills every mapping at once. */
bool mtp_os_mappings_come_locked(void);
/* The lower of RLIMIT_AS and RLIMIT_DATA, or SIZE_MAX for none. */
size_t mtp_os_address_space_limit(void);

/* Nanoseconds, good to a few milliseconds, without a system call. */
uint64_t mtp_os_coarse_time(void);
/* Returns when `*word` is not `value`, on mtp_os_wake_all(), or after the time. */
void mtp_os_sleep_on(_Atomic uint32_t *word, uint32_t value, uint64_t nanoseconds);
void mtp_os_wake_all(_Atomic uint32_t *word);

/* One step of waiting for another thread: spins at first, then yields, then naps ever longer, since
 * a holder that was preempted runs again only once the waiters leave its processor. */
void mtp_os_back_off(unsigned *round);
enum {
    MTP_ROUNDS_OF_SPINNING = 16,
    MTP_ROUNDS_OF_YIELDING = 2
};

/* That the calling thread may run on. */
size_t mtp_os_processor_count(void);
unsigned mtp_os_current_cpu(void);
pid_t mtp_os_thread_id(void);
bool mtp_os_thread_has_ended(pid_t thread);
/* Whether every other thread of the process has ended. Without /proc it cannot be told. */
bool mtp_os_is_last_thread(bool if_unknown);

/* Cheap while the process has one thread, and milliseconds later. */
void mtp_os_prepare_barrier(void);
/* Makes every running thread of the process pass a full memory barrier. Where membarrier is
 * denied it fails, unless `at_any_cost`. */
bool mtp_os_barrier_all_threads(bool at_any_cost);
/* That way: it runs on every processor in turn. */
bool mtp_os_preempt_all_threads(void);

#endif
