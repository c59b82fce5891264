#include "tap.h"

#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    EXIT_SKIPPED = 77,
    DEFAULT_TIMEOUT_SECONDS = 120
};

static const struct tap_case *running;

const char *tap_variant(void)
{
    const char *slash = strchr(running->name, '/');
    return slash ? slash + 1 : "";
}

void tap_fail(const char *file, int line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("# %s:%d: ", file, line);
    vprintf(format, arguments);
    va_end(arguments);
    printf("\n");
    fflush(stdout);
    _exit(EXIT_FAILURE);
}

void tap_skip(const char *reason)
{
    printf("# %s\n", reason);
    fflush(stdout);
    _exit(EXIT_SKIPPED);
}

void tap_check_text(const char *file, int line, const char *text, const char *wanted)
{
    if (!text || !strstr(text, wanted))
        tap_fail(file, line, "no \"%s\" in \"%s\"", wanted, text ? text : "(null)");
}

/* The parent keeps the time: a case may hang with every signal blocked. */
static int wait_or_kill(pid_t child)
{
    const char *setting = getenv("TAP_TIMEOUT");
    time_t deadline = time(NULL) + (setting ? strtol(setting, NULL, 10) : DEFAULT_TIMEOUT_SECONDS);
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        if (time(NULL) > deadline) {
            printf("# timed out\n");
            kill(child, SIGKILL);
            waitpid(child, &status, 0);
            break;
        }
        usleep(1000);
    }
    return status;
}

static bool is_left_out(const struct tap_case *test)
{
    const char *names = getenv("TAP_SKIP");
    size_t length = strcspn(test->name, "/");
    for (; names && *names; names += strcspn(names, " "), names += strspn(names, " "))
        if (strcspn(names, " ") == length && strncmp(names, test->name, length) == 0)
            return true;
    return false;
}

static bool run_case(const struct tap_case *test, size_t number)
{
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        running = test;
        if (is_left_out(test))
            tap_skip("TAP_SKIP names it");
        test->run();
        exit(EXIT_SUCCESS);
    }
    int status = child < 0 ? -1 : wait_or_kill(child);
    bool skipped = WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED;
    bool passed = status == 0 || skipped;
    if (WIFSIGNALED(status))
        printf("# %s\n", strsignal(WTERMSIG(status)));
    printf("%sok %zu - %s%s\n", passed ? "" : "not ", number, test->name, skipped ? " # SKIP" : "");
    return passed;
}

int tap_main(const struct tap_case *cases, size_t count, int argc, char **argv)
{
    size_t ran = 0;
    bool passed = true;
    for (size_t i = 0; i < count; i++)
        if (argc < 2 || strstr(cases[i].name, argv[1]))
            passed &= run_case(&cases[i], ++ran);
    if (!ran)
        printf("# no case has \"%s\" in its name\n", argv[1]);
    printf("1..%zu\n", ran);
    return passed && ran ? EXIT_SUCCESS : EXIT_FAILURE;
}
