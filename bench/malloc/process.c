#include "process.h"

#include "common/common.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void become(char *const *argv, const char *preload, int output)
{
    dup2(output, STDOUT_FILENO);
    if (preload)
        setenv("LD_PRELOAD", preload, 1);
    else
        unsetenv("LD_PRELOAD");
    /* Python would otherwise keep small objects from malloc. */
    setenv("PYTHONMALLOC", "malloc", 1);
    execv(argv[0], argv);
    give_up("cannot run %s: %s", argv[0], strerror(errno));
}

struct process run_process(char *const *argv, const char *preload)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        give_up("cannot make a pipe: %s", strerror(errno));

    /* Not posix_spawn: a child that shares our memory until exec starts with our peak as its own.
     */
    uint64_t start = now_ns();
    pid_t child = fork();
    if (child == 0)
        become(argv, preload, ends[1]);
    close(ends[1]);
    int status = 0;
    struct rusage usage;
    if (child < 0 || wait4(child, &status, 0, &usage) < 0)
        give_up("cannot run %s: %s", argv[0], strerror(errno));

    struct process process = {
        .milliseconds = (double)(now_ns() - start) / 1e6,
        .peak_mib = (double)usage.ru_maxrss / KIB,
    };
    process.succeeded = status == 0 && read(ends[0], process.output, sizeof process.output - 1) > 0;
    close(ends[0]);
    return process;
}
