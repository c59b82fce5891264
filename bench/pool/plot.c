#include "results.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* In pixels. Panels fill a grid, and the legend takes the cell after the last. */
enum {
    GRID_COLUMNS = 3,
    GRID_ROWS = 2,
    CELL_WIDTH = 320,
    CELL_HEIGHT = 260,
    TITLE_HEIGHT = 40,
    MARGIN_LEFT = 48,
    MARGIN_TOP = 32,
    PANEL_WIDTH = 250,
    PANEL_HEIGHT = 180
};

/* Colours that stay apart for colour-blind readers; the peers are also dashed. */
static const struct {
    const char *colour;
    const char *legend;
} styles[ALLOCATOR_COUNT] = {
    [POOL_ON_DEVICE] = {"#0072b2", "libmtpool"},
    [POOL_ON_STREAMS] = {"#56b4e9", "libmtpool, a stream a thread"},
    [POOL_ON_HOST] = {"#000000", "libmtpool, host memory"},
    [GLIBC] = {"#888888", "glibc"},
    [MIMALLOC] = {"#d55e00", "mimalloc"},
    [JEMALLOC] = {"#009e73", "jemalloc"},
    [TCMALLOC] = {"#cc79a7", "tcmalloc"},
};

struct panel {
    FILE *svg;
    const struct results *results;
    enum workload_id workload;
    double step, top; /* of the vertical axis */
};

static double million_pairs_a_second(const struct panel *panel, enum allocator_id allocator,
                                     unsigned threads)
{
    return 1e3 / median_of(panel->results, panel->workload, allocator, threads, NS_PER_PAIR);
}

static void choose_scale(struct panel *panel)
{
    const struct thread_counts *threads = &panel->results->threads;
    double most = 1;
    for (enum allocator_id allocator = 0; allocator < ALLOCATOR_COUNT; allocator++)
        for (size_t i = 0; i < threads->count; i++)
            most = fmax(most, million_pairs_a_second(panel, allocator, threads->values[i]));
    double decade = pow(10, floor(log10(most)));
    panel->step = most > 5 * decade ? 2 * decade : most > 2 * decade ? decade : decade / 2;
    panel->top = ceil(most / panel->step) * panel->step;
}

static double x_of(const struct panel *panel, unsigned threads)
{
    const struct thread_counts *all = &panel->results->threads;
    double most = 2;
    for (size_t i = 0; i < all->count; i++)
        most = fmax(most, all->values[i]);
    return PANEL_WIDTH * log(threads) / log(most);
}

static double y_of(const struct panel *panel, double throughput)
{
    return PANEL_HEIGHT * (1 - throughput / panel->top);
}

static void draw_axes(const struct panel *panel)
{
    for (long line = 0; line <= lround(panel->top / panel->step); line++) {
        double value = (double)line * panel->step;
        fprintf(panel->svg,
                "<path d='M0 %.1fh%d' stroke='#ddd'/>"
                "<text x='-6' y='%.1f' text-anchor='end'>%g</text>\n",
                y_of(panel, value), PANEL_WIDTH, y_of(panel, value) + 4, value);
    }
    const struct thread_counts *threads = &panel->results->threads;
    for (size_t i = 0; i < threads->count; i++)
        fprintf(panel->svg, "<text x='%.1f' y='%d' text-anchor='middle'>%u</text>\n",
                x_of(panel, threads->values[i]), PANEL_HEIGHT + 16, threads->values[i]);
    fprintf(panel->svg, "<text x='%d' y='%d' text-anchor='middle'>threads</text>\n",
            PANEL_WIDTH / 2, PANEL_HEIGHT + 32);
}

static void begin_curve(FILE *svg, enum allocator_id allocator)
{
    fprintf(svg, "<polyline fill='none' stroke='%s' %s points='", styles[allocator].colour,
            allocators[allocator].library ? "stroke-width='1.6' stroke-dasharray='6 3'"
                                          : "stroke-width='2.4'");
}

static void draw_curve(const struct panel *panel, enum allocator_id allocator)
{
    const struct thread_counts *threads = &panel->results->threads;
    begin_curve(panel->svg, allocator);
    for (size_t i = 0; i < threads->count; i++) {
        double throughput = million_pairs_a_second(panel, allocator, threads->values[i]);
        if (!isnan(throughput))
            fprintf(panel->svg, "%.1f,%.1f ", x_of(panel, threads->values[i]),
                    y_of(panel, throughput));
    }
    fputs("'/>\n", panel->svg);
}

static void begin_cell(FILE *svg, unsigned cell)
{
    fprintf(svg, "<g transform='translate(%u %u)'>\n",
            MARGIN_LEFT + cell % GRID_COLUMNS * CELL_WIDTH,
            TITLE_HEIGHT + MARGIN_TOP + cell / GRID_COLUMNS * CELL_HEIGHT);
}

static void draw_panel(struct panel *panel)
{
    choose_scale(panel);
    fprintf(panel->svg, "<text y='-12' font-weight='bold'>%s</text>\n",
            workloads[panel->workload].description);
    draw_axes(panel);
    for (enum allocator_id allocator = ALLOCATOR_COUNT; allocator-- > 0;)
        draw_curve(panel, allocator);
}

static void draw_legend(FILE *svg)
{
    for (enum allocator_id allocator = 0; allocator < ALLOCATOR_COUNT; allocator++) {
        unsigned y = 16 + 24 * allocator;
        begin_curve(svg, allocator);
        fprintf(svg, "0,%u 33,%u'/><text x='42' y='%u'>%s</text>\n", y, y, y + 4,
                styles[allocator].legend);
    }
}

void draw_scaling(const struct results *results, const char *path)
{
    static const enum workload_id order[] = {SMALL, MEDIUM, LARGE, CHURN, HANDOFF};
    FILE *svg = fopen(path, "w");
    if (!svg)
        give_up("cannot write %s: %s", path, strerror(errno));
    fprintf(svg,
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 %d %d' font-family='sans-serif'"
            " font-size='12' fill='#222'>\n<rect width='100%%' height='100%%' fill='#fff'/>\n"
            "<text x='%d' y='26' font-size='16'>Million allocations and frees a second,"
            " all threads together, on %u cores</text>\n",
            GRID_COLUMNS * CELL_WIDTH, TITLE_HEIGHT + GRID_ROWS * CELL_HEIGHT, MARGIN_LEFT,
            core_count());
    for (unsigned cell = 0; cell <= COUNT_OF(order); cell++) {
        begin_cell(svg, cell);
        if (cell < COUNT_OF(order))
            draw_panel(&(struct panel){.svg = svg, .results = results, .workload = order[cell]});
        else
            draw_legend(svg);
        fputs("</g>\n", svg);
    }
    fputs("</svg>\n", svg);
    if (fclose(svg))
        give_up("cannot write %s: %s", path, strerror(errno));
}
