#include "base/os.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <locale.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <ck_pr.h>

/* The oldest kernel headers that we support lack this. */
#ifndef MADV_DONTNEED_LOCKED
#define MADV_DONTNEED_LOCKED 24
#endif

enum {
    PAUSES_PER_SPIN = 4,
    FIRST_NAP = 50000, /* nanoseconds */
    NAPS_PER_DOUBLING = 32,
    MOST_DOUBLINGS = 5,
    ROUNDS_FOR_AN_EXIT = 750 /* rounds of backing off that take about a second */
};

void *mtp_os_map(size_t size)
{
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED)
        return NULL;
    /* Our tables are sparse, and a huge page would make their unused parts resident. Small mappings
     * need the advice too, because the kernel merges neighbouring ones. */
    madvise(base, size, MADV_NOHUGEPAGE);
    return base;
}

void *mtp_os_map_wiped_on_fork(size_t size)
{
    void *base = mtp_os_map(size);
    if (base)
        madvise(base, size, MADV_WIPEONFORK);
    return base;
}

void mtp_os_unmap(void *base, size_t size)
{
    munmap(base, size);
}

void mtp_os_discard_zeroes(void *start, size_t size)
{
    size_t page = mtp_os_page_size();
    uintptr_t first = align_up((uintptr_t)start, page);
    uintptr_t end = align_down((uintptr_t)start + size, page);
    if (first < end)
        madvise((void *)first, end - first, MADV_DONTNEED);
}

void mtp_os_advise_huge_pages(uintptr_t start, size_t size, bool wanted)
{
    madvise((void *)start, size, wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

/* MADV_DONTNEED on a part of a huge page only unmaps that part, and the kernel keeps the whole page
 * until it is short of memory. MADV_FREE splits the page at once. */
void mtp_os_split_huge_page(uintptr_t page)
{
    madvise((void *)page, mtp_os_page_size(), MADV_FREE);
}

/* MADV_DONTNEED fails on locked pages. Since Linux 5.18, MADV_DONTNEED_LOCKED drops them and leaves
 * the range locked for its next use. */
bool mtp_os_discard(uintptr_t start, size_t size)
{
    return madvise((void *)start, size, MADV_DONTNEED) == 0 ||
           madvise((void *)start, size, MADV_DONTNEED_LOCKED) == 0;
}

void *mtp_os_remap(void *base, size_t old_size, size_t size)
{
    void *moved = mremap(base, old_size, size, MREMAP_MAYMOVE);
    return moved == MAP_FAILED ? NULL : moved;
}

bool mtp_os_is_unmapped(const void *address)
{
    size_t page = mtp_os_page_size();
    return madvise((void *)align_down((uintptr_t)address, page), page, MADV_WILLNEED) != 0 &&
           errno == ENOMEM;
}

size_t mtp_os_page_size(void)
{
    return (size_t)getpagesize();
}

/* This futex call compares the word with 0, and fails with EAGAIN if it differs. With counts of 0
 * it has no other effect. */
bool mtp_os_word_is_set(uintptr_t address)
{
    int saved_errno = errno;
    bool differs =
        syscall(SYS_futex, address, FUTEX_CMP_REQUEUE_PRIVATE, 0, NULL, address, 0) < 0 &&
        errno == EAGAIN;
    errno = saved_errno;
    return differs;
}

bool mtp_os_mappings_come_locked(void)
{
    size_t size = mtp_os_page_size();
    void *page = mtp_os_map(size);
    if (!page)
        return true;
    bool is_locked = madvise(page, size, MADV_DONTNEED) != 0;
    munmap(page, size);
    return is_locked;
}

size_t mtp_os_address_space_limit(void)
{
    static _Atomic size_t limit;
    if (!atomic_load(&limit)) {
        struct rlimit all = {.rlim_cur = RLIM_INFINITY};
        struct rlimit writable = all;
        getrlimit(RLIMIT_AS, &all);
        getrlimit(RLIMIT_DATA, &writable);
        atomic_store(&limit, min_size(all.rlim_cur, writable.rlim_cur));
    }
    return atomic_load(&limit);
}

uint64_t mtp_os_coarse_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * MTP_SECOND + (uint64_t)now.tv_nsec;
}

void mtp_os_sleep_on(_Atomic uint32_t *word, uint32_t value, uint64_t nanoseconds)
{
    struct timespec time = {(time_t)(nanoseconds / MTP_SECOND), (long)(nanoseconds % MTP_SECOND)};
    int saved_errno = errno;
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value,
            nanoseconds == MTP_NO_TIMEOUT ? NULL : &time);
    errno = saved_errno;
}

void mtp_os_wake_all(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void mtp_os_nap(uint64_t nanoseconds)
{
    _Atomic uint32_t nobody_wakes = 0;
    mtp_os_sleep_on(&nobody_wakes, 0, nanoseconds);
}

void mtp_os_back_off(unsigned *round)
{
    if (*round < MTP_ROUNDS_OF_SPINNING) {
        for (unsigned i = 0; i < PAUSES_PER_SPIN; i++)
            ck_pr_stall();
    } else if (*round < MTP_ROUNDS_OF_SPINNING + MTP_ROUNDS_OF_YIELDING) {
        sched_yield();
    } else {
        size_t doublings = min_size(*round / NAPS_PER_DOUBLING, MOST_DOUBLINGS);
        mtp_os_nap((uint64_t)FIRST_NAP << doublings);
    }
    ++*round;
}

size_t mtp_os_processor_count(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed)
                                                               : CPU_SETSIZE;
}

unsigned mtp_os_current_cpu(void)
{
    int cpu = sched_getcpu();
    return (unsigned)(cpu < 0 ? mtp_os_thread_id() : cpu);
}

struct mtp_whereabouts mtp_os_whereabouts(void)
{
    int saved_errno = errno;
    struct mtp_whereabouts here;
#if MTP_HAS_GLIBC(2, 29)
    long failed = getcpu(&here.processor, &here.node); /* on x86-64 no sandbox even sees this */
#else
    long failed = syscall(SYS_getcpu, &here.processor, &here.node, NULL);
#endif
    if (failed)
        here = (struct mtp_whereabouts){mtp_os_current_cpu(), 0};
    errno = saved_errno;
    return here;
}

/* This does not use pthread_once(): if a raw clone happens while another thread is inside that
 * call, the child would wait for ever. */
void mtp_os_at_thread_exit(mtp_exit_key *key, void (*destructor)(void *), void *value)
{
    pthread_key_t made;
    uint64_t known = atomic_load(key); /* the key plus 1, or 0 if there is none yet */
    if (!known && pthread_key_create(&made, destructor) == 0) {
        if (atomic_compare_exchange_strong(key, &known, (uint64_t)made + 1))
            known = (uint64_t)made + 1;
        else
            pthread_key_delete(made);
    }
    if (known)
        pthread_setspecific((pthread_key_t)(known - 1), value);
}

pid_t mtp_os_thread_id(void)
{
    return (pid_t)syscall(SYS_gettid);
}

bool mtp_os_thread_has_ended(pid_t thread)
{
    return syscall(SYS_tgkill, getpid(), thread, 0) != 0 && errno == ESRCH;
}

void mtp_os_await_end_of_thread(pid_t thread)
{
    /* The wait is bounded, because a debugger can keep a dead thread for as long as it likes. */
    for (unsigned round = 0;
         round < ROUNDS_FOR_AN_EXIT && syscall(SYS_tgkill, getpid(), thread, 0) == 0;)
        mtp_os_back_off(&round);
}

const char *mtp_os_describe_error(int error)
{
#if MTP_HAS_GLIBC(2, 32)
    const char *text = strerrordesc_np(error);
#else
    /* The C locale has nothing to translate, and glibc does not allocate it. */
    locale_t untranslated = newlocale(LC_ALL_MASK, "C", NULL);
    const char *text = untranslated ? strerror_l(error, untranslated) : NULL;
#endif
    return text ? text : "unknown error";
}

static bool membarrier(int command)
{
    return syscall(SYS_membarrier, command, 0, 0) == 0;
}

void mtp_os_prepare_barrier(void)
{
    membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

/* To run on a processor, this thread must switch out the thread that was running there, and a
 * context switch is a full barrier. */
static bool preempt_all_threads(void)
{
    cpu_set_t original;
    cpu_set_t allowed;
    memset(&allowed, 0xff, sizeof allowed);
    if (sched_getaffinity(0, sizeof original, &original) != 0 ||
        sched_setaffinity(0, sizeof allowed, &allowed) != 0)
        return false;

    bool visited = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    for (size_t cpu = 0; visited && cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        cpu_set_t only;
        CPU_ZERO(&only);
        CPU_SET(cpu, &only);
        visited = sched_setaffinity(0, sizeof only, &only) == 0;
    }
    sched_setaffinity(0, sizeof original, &original);
    return visited;
}

bool mtp_os_barrier_all_threads(bool at_any_cost)
{
    if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
        return true;
    if (membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED))
        return membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    return at_any_cost && preempt_all_threads();
}
