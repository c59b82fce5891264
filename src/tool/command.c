#include "tool/command.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    PROGRESS_INTERVAL_NANOSECONDS = 100 * 1000 * 1000
};

static bool progress_shown;

pthread_t start_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run, argument);
    if (error)
        give_up("cannot start a thread: %s", strerror(error));
    return thread;
}

uint64_t now_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void clear_progress(void)
{
    if (progress_shown)
        fputs("\r\033[K", stderr);
    progress_shown = false;
}

void show_progress(const char *format, ...)
{
    static uint64_t due;
    uint64_t now = now_nanoseconds();
    if (now < due)
        return;
    due = now + PROGRESS_INTERVAL_NANOSECONDS;
    if (!isatty(STDERR_FILENO))
        return;

    clear_progress();
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    progress_shown = true;
}

static void complain_with(const char *format, va_list arguments)
{
    clear_progress();
    fflush(stdout);
    fputs("mtpool: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
}

void complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    complain_with(format, arguments);
    va_end(arguments);
}

void give_up(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    complain_with(format, arguments);
    va_end(arguments);
    exit(EXIT_BAD_INPUT);
}

void *or_give_up(void *memory)
{
    if (!memory)
        give_up("no host memory for the command's own records");
    return memory;
}

void *new_array(size_t count, size_t element_size)
{
    return or_give_up(calloc(count, element_size));
}

void *grow_array(void *array, size_t *capacity, size_t wanted, size_t element_size)
{
    if (wanted <= *capacity)
        return array;
    size_t larger = wanted > 2 * *capacity ? wanted : 2 * *capacity;
    char *grown = or_give_up(reallocarray(array, larger, element_size));
    memset(grown + *capacity * element_size, 0, (larger - *capacity) * element_size);
    *capacity = larger;
    return grown;
}

char *new_text(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return or_give_up(length < 0 ? NULL : text);
}
