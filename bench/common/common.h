/* What every benchmark needs: a clock, medians, lists of names and a way to give up. */
#ifndef BENCH_COMMON_H
#define BENCH_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

enum {
    MAX_REPETITIONS = 255,
    MAX_THREADS = 8192,
    MAX_THREAD_COUNTS = 16
};

/* One figure, measured again and again. */
struct series {
    size_t count;
    double values[MAX_REPETITIONS];
};

void series_add(struct series *series, double value);
/* NAN for an empty series, so that a ratio with a missing side is missing too. */
double series_median(const struct series *series);

struct thread_counts {
    size_t count;
    unsigned values[MAX_THREAD_COUNTS];
};

void add_thread_count(struct thread_counts *counts, unsigned threads);
struct thread_counts parse_thread_counts(const char *list);
/* 1, 2, 4 and so on, ending with 8 times the cores. */
struct thread_counts scaling_thread_counts(void);
unsigned core_count(void);

/* Whether a comma-separated list holds this name. No list at all holds every name. */
bool is_listed(const char *list, const char *name);
/* Gives up unless each name in the list is known. */
void check_names(const char *list, const char *kind, bool (*is_known)(const char *name));
uint64_t parse_count(const char *text, const char *meaning, uint64_t most);

/* A right-aligned column of a table; NAN prints as a dash. */
void print_figure(int width, int decimals, double figure);
/* Rewrites one line of a terminal, and wipes it when all is done. */
void show_progress(size_t done, size_t total);

__attribute__((noreturn, format(printf, 1, 2))) void give_up(const char *format, ...);
void *zeroed_array(size_t count, size_t size);

static inline uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

#endif
