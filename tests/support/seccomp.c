#include "seccomp.h"

#include "tap.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum {
    MOST_CALLS = 64
};

static void install(const unsigned *numbers, size_t count, unsigned for_those, unsigned for_others)
{
    struct sock_filter steps[MOST_CALLS + 3] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    CHECK_LE(count, MOST_CALLS);
    for (size_t i = 0; i < count; i++)
        steps[1 + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, numbers[i],
                                                    (uint8_t)(count - i), 0);
    steps[count + 1] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, for_others);
    steps[count + 2] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, for_those);
    struct sock_fprog program = {(unsigned short)(count + 3), steps};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
        tap_skip("seccomp filters are not available");
}

void deny_system_call(unsigned number)
{
    install(&number, 1, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW);
}

void allow_only_system_calls(const unsigned *numbers, size_t count)
{
    install(numbers, count, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
}

void forbid_system_calls(void)
{
    allow_only_system_calls((const unsigned[]){SYS_write, SYS_exit_group}, 2);
}
