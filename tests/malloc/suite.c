#include "suite.h"

#include "ours.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRESH_FLAG "--fresh"

static bool is_fresh;

static void start_afresh(const char *case_name, const struct fresh *fresh)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (fresh->address_space)
        CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){fresh->address_space, fresh->address_space}));
    if (fresh->options)
        setenv("MTPOOL_MALLOC", fresh->options, 1);
    alarm(60); /* the harness would end only our parent */
    execl("/proc/self/exe", "fresh", FRESH_FLAG, case_name, NULL);
    tap_skip("this program cannot start itself");
}

bool in_fresh_process(const char *case_name, struct fresh *fresh)
{
    if (is_fresh)
        return true;
    int errors = memfd_create("errors", MFD_CLOEXEC);
    pid_t child = fork();
    CHECK(errors >= 0 && child >= 0);
    if (child == 0) {
        dup2(errors, STDERR_FILENO);
        start_afresh(case_name, fresh);
    }
    CHECK_EQ(waitpid(child, &fresh->status, 0), child);
    if (WIFEXITED(fresh->status) && WEXITSTATUS(fresh->status) == 77)
        tap_skip("the new process skipped");
    memset(fresh->errors, 0, sizeof fresh->errors);
    CHECK(pread(errors, fresh->errors, sizeof fresh->errors - 1, 0) >= 0);
    close(errors);
    return false;
}

static void fail_with_outcome(const struct fresh *fresh)
{
    tap_fail(__FILE__, __LINE__, "with options \"%s\": status %#x: %s",
             fresh->options ? fresh->options : "", fresh->status, fresh->errors);
}

void check_passed(const struct fresh *fresh)
{
    if (fresh->status != 0)
        fail_with_outcome(fresh);
}

void check_passed_in_silence(const struct fresh *fresh)
{
    if (fresh->status != 0 || *fresh->errors)
        fail_with_outcome(fresh);
}

bool is_fresh_run_of(const char *case_name, int argc, char **argv)
{
    return argc == 3 && strcmp(argv[1], FRESH_FLAG) == 0 && strcmp(argv[2], case_name) == 0;
}

void call_with_arguments(void (*function)(int, char **))
{
    char line[4096] = "";
    int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    ssize_t length = read(file, line, sizeof line - 1);
    CHECK(length > 0 && !close(file));
    char *argv[8] = {0};
    size_t argc = 0;
    for (char *word = line; word < line + length && argc < COUNT_OF(argv) - 1;
         word += strlen(word) + 1)
        argv[argc++] = word;
    function((int)argc, argv);
}

void skip_if_static(void)
{
    if (is_static())
        tap_skip("a static program has no dynamic loader");
}

int main(int argc, char **argv)
{
    const struct tap_case *tables[] = {interface_cases,  option_cases,    lifetime_cases,
                                       background_cases, footprint_cases, guest_cases,
                                       page_cases,       idle_cases,      bad_free_cases,
                                       growing_cases,    guard_cases,     guard_signal_cases};
    struct tap_case cases[192] = {TAP_CASE(malloc_is_ours)};
    size_t count = 1;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        /* The rest are slow, and it makes no difference to them how the library came in. */
        if (tables[i] == footprint_cases && getenv("LD_PRELOAD"))
            break;
        for (const struct tap_case *test = tables[i]; test->name; test++)
            cases[count++] = *test;
    }

    is_fresh = argc == 3 && strcmp(argv[1], FRESH_FLAG) == 0;
    if (!is_fresh)
        return tap_main(cases, count, argc, argv);
    for (size_t i = 0; i < count; i++) {
        if (strcmp(cases[i].name, argv[2]) == 0) {
            cases[i].run();
            return EXIT_SUCCESS;
        }
    }
    return EXIT_FAILURE;
}
