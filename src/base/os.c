#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <ck_pr.h>

enum {
    SMALLEST_PAGE = 4096,
    PAUSES_A_SPIN = 4,
    FIRST_NAP = 50000, /* nanoseconds */
    NAPS_A_DOUBLING = 32,
    MOST_DOUBLINGS = 5
};

void *mtp_os_map(size_t size)
{
    void *base = mmap(NULL, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED)
        return NULL;
    /* Large tables are sparse; a huge page would fill them. */
    if (size >= MTP_HUGE_PAGE)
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
    size_t page = (size_t)getpagesize();
    uintptr_t first = align_up((uintptr_t)start, page);
    uintptr_t end = align_down((uintptr_t)start + size, page);
    if (first < end)
        madvise((void *)first, end - first, MADV_DONTNEED);
}

void mtp_os_advise_huge_pages(uintptr_t start, size_t size, bool wanted)
{
    madvise((void *)start, size, wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

size_t mtp_os_resident_bytes(uintptr_t start, size_t size)
{
    unsigned char pages[MTP_RESIDENCE_SAMPLE / SMALLEST_PAGE];
    size_t page_size = (size_t)getpagesize();
    size_t bytes = 0;
    if (mincore((void *)start, size, pages) == 0)
        for (size_t page = 0; page < size / page_size; page++)
            bytes += (pages[page] & 1U) * page_size;
    return bytes;
}

bool mtp_os_mappings_come_locked(void)
{
    size_t size = (size_t)getpagesize();
    void *page = mtp_os_map(size);
    if (!page)
        return true;
    bool is_locked = madvise(page, size, MADV_DONTNEED) != 0;
    munmap(page, size);
    return is_locked;
}

size_t mtp_os_address_space_limit(void)
{
    struct rlimit all = {.rlim_cur = RLIM_INFINITY};
    struct rlimit writable = all;
    getrlimit(RLIMIT_AS, &all);
    getrlimit(RLIMIT_DATA, &writable);
    return min_size(all.rlim_cur, writable.rlim_cur);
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
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, &time);
    errno = saved_errno;
}

void mtp_os_wake_all(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

void mtp_os_back_off(unsigned *round)
{
    if (*round < MTP_ROUNDS_OF_SPINNING) {
        for (unsigned i = 0; i < PAUSES_A_SPIN; i++)
            ck_pr_stall();
    } else if (*round < MTP_ROUNDS_OF_SPINNING + MTP_ROUNDS_OF_YIELDING) {
        sched_yield();
    } else {
        _Atomic uint32_t nobody_wakes = 0;
        size_t doublings = min_size(*round / NAPS_A_DOUBLING, MOST_DOUBLINGS);
        mtp_os_sleep_on(&nobody_wakes, 0, (uint64_t)FIRST_NAP << doublings);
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
    return (unsigned)(cpu < 0 ? gettid() : cpu);
}

pid_t mtp_os_thread_id(void)
{
    return gettid();
}

bool mtp_os_thread_has_ended(pid_t thread)
{
    return syscall(SYS_tgkill, getpid(), thread, 0) != 0 && errno == ESRCH;
}

bool mtp_os_is_last_thread(bool if_unknown)
{
    enum {
        FIELDS_FROM_STATE_TO_THREADS = 17
    };
    char text[1024] = "";
    long file = syscall(SYS_openat, AT_FDCWD, "/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return if_unknown;
    syscall(SYS_read, file, text, sizeof text - 1);
    syscall(SYS_close, file);

    /* A main thread that has ended stays on the count, as a zombie. */
    const char *field = strrchr(text, ')');
    if (!field)
        return if_unknown;
    field += 2;
    if (*field != 'Z')
        return false;
    for (int i = 0; field && i < FIELDS_FROM_STATE_TO_THREADS; i++)
        field = strchr(field + 1, ' ');
    return !field || strtol(field, NULL, 10) <= 2;
}

static bool membarrier(int command)
{
    return syscall(SYS_membarrier, command, 0, 0) == 0;
}

void mtp_os_prepare_barrier(void)
{
    membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

/* Running on a processor switches out whoever ran there, and a switch is a full barrier. */
bool mtp_os_preempt_all_threads(void)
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
    return at_any_cost && mtp_os_preempt_all_threads();
}
