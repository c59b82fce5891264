#include "scores.h"

#include <math.h>
#include <stdio.h>

enum {
    COLUMN = 9,
    LABEL = 16,
    RSS_ALLOWANCE_MIB =
        8 /* added to every peak in a mean, so that tiny processes don't decide it */
};

/* The least figure among the allocators of these origins; NAN if there is none. */
static double best_of(const struct field *field, const double *figures, unsigned origins)
{
    double best = NAN;
    for (size_t i = 0; i < field->count; i++)
        if (field->allocators[i].origin & origins)
            best = fmin(best, figures[i]);
    return best;
}

static double ours_over_best(const struct field *field, const double *figures, unsigned origins)
{
    return best_of(field, figures, OURS) / best_of(field, figures, origins);
}

static void print_figures(const struct field *field, const double *figures, int decimals)
{
    for (size_t i = 0; i < field->count; i++)
        print_figure(COLUMN, decimals, figures[i]);
}

void print_heading(const struct field *field, const char *title, const char *last_column)
{
    printf("\n%s\n%*s", title, LABEL, "");
    for (size_t i = 0; i < field->count; i++)
        printf(" %*.*s", COLUMN, COLUMN, field->allocators[i].name);
    printf(" %*s\n", COLUMN, last_column);
}

void print_score(const struct field *field, const struct score *score, enum figure figure)
{
    printf("%-*s%4u", LABEL - 4, score->workload, score->threads);
    print_figures(field, score->figures[figure], 1);
    print_figure(COLUMN, 2, ours_over_best(field, score->figures[figure], DEBIAN | NAMED));
    putchar('\n');
}

static struct score geometric_means(const struct field *field, const struct score *scores,
                                    size_t count)
{
    struct score means = {0};
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++) {
        double allowance = figure == PEAK_MIB ? RSS_ALLOWANCE_MIB : 0;
        for (size_t i = 0; i < field->count; i++) {
            double logarithms = 0;
            for (size_t row = 0; row < count; row++)
                logarithms += log(scores[row].figures[figure][i] + allowance);
            means.figures[figure][i] = exp(logarithms / (double)count);
        }
    }
    return means;
}

static void print_mean(const struct field *field, const char *label, const double *means)
{
    printf("%-*s", LABEL, label);
    print_figures(field, means, 1);
    printf("\n%-*s", LABEL, "  ours over it");
    for (size_t i = 0; i < field->count; i++)
        print_figure(COLUMN, 3, best_of(field, means, OURS) / means[i]);
    putchar('\n');
}

static void print_verdict(const struct field *field, const struct score *means,
                          const struct score *scores, size_t count, unsigned origins)
{
    double mean = ours_over_best(field, means->figures[MILLISECONDS], origins);
    if (isnan(mean))
        return;
    const struct score *worst = scores;
    for (const struct score *score = scores; score < scores + count; score++)
        if (ours_over_best(field, score->figures[MILLISECONDS], origins) >
            ours_over_best(field, worst->figures[MILLISECONDS], origins))
            worst = score;
    printf("Time over the best of %s: %.3f in the mean; at worst %.3f (%s on %u)\n",
           origins == DEBIAN ? "Debian's" : "all", mean,
           ours_over_best(field, worst->figures[MILLISECONDS], origins), worst->workload,
           worst->threads);
}

void print_summary(const struct field *field, const struct score *scores, size_t count)
{
    struct score means = geometric_means(field, scores, count);
    print_heading(field, "Geometric means", "");
    print_mean(field, "ms", means.figures[MILLISECONDS]);
    print_mean(field, "peak MiB + 8", means.figures[PEAK_MIB]);
    putchar('\n');
    print_verdict(field, &means, scores, count, DEBIAN);
    if (!isnan(best_of(field, means.figures[MILLISECONDS], NAMED)))
        print_verdict(field, &means, scores, count, DEBIAN | NAMED);
}

void print_overhead(const struct field *field, const struct score *trivial)
{
    static const char *const units[FIGURE_COUNT] = {"ms", "peak MiB"};
    print_heading(field, "A trivial program, and what ours adds to " LIBC "'s", "added");
    for (enum figure figure = 0; figure < FIGURE_COUNT; figure++) {
        const double *figures = trivial->figures[figure];
        double libc = NAN;
        for (size_t i = 0; i < field->count; i++)
            if (!field->allocators[i].library)
                libc = figures[i];
        printf("%-*s", LABEL, units[figure]);
        print_figures(field, figures, 2);
        print_figure(COLUMN, 2, best_of(field, figures, OURS) - libc);
        putchar('\n');
    }
}
