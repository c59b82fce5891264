#include "heap/restart.h"

#include "base/os.h"

#include <errno.h>
#include <linux/rseq.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From Linux 5.10, and missing from older headers. */
enum {
    RESTART_RUNNING_THREADS = 1 << 7,
    REGISTER_FOR_THAT = 1 << 8
};

MTP_THREAD_LOCAL struct mtp_restarts mtp_restarts;
static MTP_THREAD_LOCAL struct rseq own_area = {.cpu_id = (uint32_t)-1};
static _Atomic bool is_denied;

/* From glibc 2.35, which registers every thread itself. */
extern const ptrdiff_t __rseq_offset __attribute__((weak));
extern const unsigned int __rseq_size __attribute__((weak));

/* The kernel wants the signature that the thread registered with just before the handler. These are
 * glibc's. The handler's stack pointer is the interrupted code's, so it may be misaligned. */
#if defined(__x86_64__)
#define SIGNATURE 0x53053053
#define HANDLER "and $-16, %rsp\n call mtp_restart_land\n"
#elif defined(__aarch64__) && !defined(__AARCH64EB__)
#define SIGNATURE 0xd428bc00
/* The hint is a landing pad, for a restart that comes just after an indirect branch. */
#define HANDLER "hint #38\n bl mtp_restart_land\n"
#endif

#ifdef SIGNATURE
#define TEXT_OF(number) #number
#define DIRECTIVE_FOR(number) ".long " TEXT_OF(number) "\n"

__attribute__((used, noreturn, visibility("hidden"))) void mtp_restart_land(void)
{
    mtp_jump_to(*mtp_restarts.landing);
}

__asm__(".pushsection .text\n .balign 4\n" DIRECTIVE_FOR(
    SIGNATURE) ".globl mtp_restart_handler\n"
               ".hidden mtp_restart_handler\n mtp_restart_handler:\n" HANDLER ".popsection");

extern const char mtp_restart_handler[] __attribute__((visibility("hidden")));
extern const char __start_mtp_revocable[] __attribute__((visibility("hidden")));
extern const char __stop_mtp_revocable[] __attribute__((visibility("hidden")));

/* C has no constant for the difference of two addresses, so the length is filled in later. */
static struct rseq_cs section = {.start_ip = (uintptr_t)__start_mtp_revocable,
                                 .abort_ip = (uintptr_t)mtp_restart_handler};

static struct rseq *registered_area(void)
{
    __atomic_store_n(&section.post_commit_offset,
                     (uintptr_t)__stop_mtp_revocable - section.start_ip, __ATOMIC_RELAXED);
    struct rseq *area = &own_area;
    if (&__rseq_size && __rseq_size)
        area = (struct rseq *)(void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    else
        syscall(SYS_rseq, area, sizeof *area, 0, SIGNATURE);
    return (int32_t) * (volatile uint32_t *)&area->cpu_id >= 0 ? area : NULL;
}
#else
static struct rseq_cs section;

static struct rseq *registered_area(void)
{
    return NULL;
}
#endif

void mtp_restarts_register(void)
{
    int saved_errno = errno;
    struct rseq *area =
        mtp_section_is_closed && !load_relaxed(&is_denied) ? registered_area() : NULL;
    mtp_restarts.arming.place = (volatile uint64_t *)(void *)&(area ? area : &own_area)->rseq_cs;
    mtp_restarts.arming.value = area ? (uintptr_t)&section : 0;
    errno = saved_errno;
}

static bool membarrier(int command)
{
    int saved_errno = errno;
    bool succeeded = syscall(SYS_membarrier, command, 0, 0) == 0;
    errno = saved_errno;
    return succeeded;
}

/* A program may forbid the call at any time. Registering again is a cheap way to find out. */
bool mtp_can_restart_others(void)
{
    if (!load_relaxed(&is_denied) && !membarrier(REGISTER_FOR_THAT))
        store_relaxed(&is_denied, true);
    return !load_relaxed(&is_denied);
}

void mtp_restart_others(void)
{
    /* If it has only just been forbidden, preempting every processor's thread does as well.
     * Going on with neither would let two threads write to one arena. */
    for (unsigned round = 0; !membarrier(RESTART_RUNNING_THREADS) && !mtp_os_preempt_all_threads();)
        mtp_os_back_off(&round);
}
