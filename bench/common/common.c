#include "common.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The values are kept in order. */
void series_add(struct series *series, double value)
{
    if (series->count == MAX_REPETITIONS)
        give_up("more than %d repetitions", MAX_REPETITIONS);
    size_t place = series->count++;
    for (; place > 0 && series->values[place - 1] > value; place--)
        series->values[place] = series->values[place - 1];
    series->values[place] = value;
}

double series_median(const struct series *series)
{
    if (series->count == 0)
        return NAN;
    return (series->values[(series->count - 1) / 2] + series->values[series->count / 2]) / 2;
}

/* Copies the list's first word and steps past it. */
static bool take_word(const char **list, char *word, size_t room)
{
    if (!*list)
        return false;
    size_t length = strcspn(*list, ",");
    snprintf(word, room, "%.*s", (int)length, *list);
    *list = (*list)[length] ? *list + length + 1 : NULL;
    return true;
}

bool is_listed(const char *list, const char *name)
{
    if (!list)
        return true;
    for (char word[256]; take_word(&list, word, sizeof word);)
        if (strcmp(word, name) == 0)
            return true;
    return false;
}

void check_names(const char *list, const char *kind, bool (*is_known)(const char *name))
{
    for (char word[256]; take_word(&list, word, sizeof word);)
        if (!is_known(word))
            give_up("there is no %s named \"%s\"", kind, word);
}

uint64_t parse_count(const char *text, const char *meaning, uint64_t most)
{
    char *end = NULL;
    uint64_t count = strtoull(text, &end, 10);
    if (*end || count < 1 || count > most)
        give_up("%s must be from 1 to %" PRIu64 ", not \"%s\"", meaning, most, text);
    return count;
}

void add_thread_count(struct thread_counts *counts, unsigned threads)
{
    for (size_t i = 0; i < counts->count; i++)
        if (counts->values[i] == threads)
            return;
    if (counts->count == MAX_THREAD_COUNTS)
        give_up("more than %d thread counts", MAX_THREAD_COUNTS);
    counts->values[counts->count++] = threads;
}

struct thread_counts parse_thread_counts(const char *list)
{
    struct thread_counts counts = {0};
    for (char word[32]; take_word(&list, word, sizeof word);)
        add_thread_count(&counts, (unsigned)parse_count(word, "threads", MAX_THREADS));
    return counts;
}

struct thread_counts scaling_thread_counts(void)
{
    struct thread_counts counts = {0};
    unsigned most = 8 * core_count();
    for (unsigned threads = 1; threads < most; threads *= 2)
        add_thread_count(&counts, threads);
    add_thread_count(&counts, most);
    return counts;
}

unsigned core_count(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) ? 1 : (unsigned)CPU_COUNT(&allowed);
}

void print_figure(int width, int decimals, double figure)
{
    if (isnan(figure))
        printf(" %*s", width, "-");
    else
        printf(" %*.*f", width, decimals, figure);
}

void show_progress(size_t done, size_t total)
{
    if (!isatty(STDERR_FILENO))
        return;
    fputs("\r\033[K", stderr);
    if (done < total)
        fprintf(stderr, "measuring: %zu of %zu", done, total);
}

void give_up(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout);
    fprintf(stderr, "%s: ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(EXIT_FAILURE);
}

void *zeroed_array(size_t count, size_t size)
{
    void *array = calloc(count, size);
    if (!array)
        give_up("no memory for %zu items of %zu bytes", count, size);
    return array;
}
