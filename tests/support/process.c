#include "process.h"

#include "tap.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    CHILD_SECONDS = 60
};

int wait_for_child(pid_t child)
{
    CHECK(child > 0);
    int status = 0;
    CHECK_EQ(waitpid(child, &status, 0), child);
    return status;
}

void check_exits_cleanly(pid_t child)
{
    int status = wait_for_child(child);
    if (WIFSIGNALED(status))
        tap_fail(__FILE__, __LINE__, "in the child: %s", strsignal(WTERMSIG(status)));
    CHECK_EQ(WEXITSTATUS(status), EXIT_SUCCESS);
}

static void run_if_child(pid_t child, void (*body)(void *context), void *context)
{
    if (child == 0) {
        alarm(CHILD_SECONDS);
        body(context);
        _exit(EXIT_SUCCESS);
    }
    check_exits_cleanly(child);
}

void run_in_child(void (*body)(void *context), void *context)
{
    fflush(stdout);
    run_if_child(fork(), body, context);
}

void run_in_raw_child(void (*body)(void *context), void *context)
{
    fflush(stdout);
    run_if_child((pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0), body, context);
}

size_t process_figure(const char *name)
{
    FILE *status = fopen("/proc/self/status", "r");
    if (!status)
        tap_skip("/proc is not mounted");
    size_t length = strlen(name);
    char line[256];
    while (fgets(line, sizeof line, status)) {
        if (strncmp(line, name, length) == 0 && line[length] == ':') {
            fclose(status);
            return strtoul(line + length + 1, NULL, 10);
        }
    }
    tap_skip("/proc/self/status lacks a figure");
}
