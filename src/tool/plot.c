/* A plot takes two passes over the trace. The first samples the timeline, and finds the step in
 * which the pool became largest. The second stops at the exact event that made the pool grow, so
 * that the map shows the holes that were too small for it. If the first pass fails, the map is of
 * that moment. */
#include "tool/plot.h"

#include "base/size_text.h"
#include "tool/command.h"
#include "tool/plot_map.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LIVE_COLOUR "#3b75af"
#define RESERVED_COLOUR "#f5c16c"
#define MOMENT_COLOUR "#c0392b"

enum {
    TITLE_BASELINE = 28,
    CHART_TOP = TITLE_BASELINE + 2 * LINE_HEIGHT,
    CHART_HEIGHT = 240,
    CHART_BOTTOM = CHART_TOP + CHART_HEIGHT,
    MAP_TOP = CHART_BOTTOM + 7 * LINE_HEIGHT / 2,
    RIGHT_MARGIN = 40,
    MOST_TICKS = 8
};

/* Each step of the timeline records the highest values that any of its events reached. */
struct timeline {
    uint64_t step_events;
    uint64_t events;
    size_t steps;
    size_t live[PLOT_WIDTH + 1];
    size_t reserved[PLOT_WIDTH + 1];
    size_t peak_live;
    size_t peak_reserved;
    size_t step_of_peak;
};

static void sample(struct timeline *timeline, struct pass *pass)
{
    for (bool more = true; more && timeline->steps <= PLOT_WIDTH; timeline->steps++) {
        size_t before = subject_reserved(&pass->subject);
        more = pass_advance(pass, timeline->step_events);
        size_t reserved = subject_reserved(&pass->subject);
        if (subject_peak_reserved(&pass->subject) > timeline->peak_reserved) {
            reserved = timeline->peak_reserved = subject_peak_reserved(&pass->subject);
            timeline->step_of_peak = timeline->steps;
        }
        timeline->live[timeline->steps] = pass->recent_peak_live;
        timeline->reserved[timeline->steps] = reserved > before ? reserved : before;
    }
    timeline->events = pass->events;
    timeline->peak_live = pass->peak_live;
}

static void advance_to_peak(struct pass *pass, const struct timeline *timeline)
{
    bool more = pass_advance(pass, timeline->step_of_peak * timeline->step_events);
    for (uint64_t i = 0; more && i < timeline->step_events; i++)
        more = subject_peak_reserved(&pass->subject) < timeline->peak_reserved &&
               pass_advance(pass, 1);
}

static double x_of(const struct timeline *timeline, uint64_t event)
{
    return (double)PLOT_LEFT +
           (event < timeline->events ? (double)event / (double)timeline->events : 1) *
               (double)PLOT_WIDTH;
}

static double y_of(const struct timeline *timeline, size_t bytes)
{
    return (double)CHART_BOTTOM -
           (bytes ? (double)bytes / (double)timeline->peak_reserved : 0) * (double)CHART_HEIGHT;
}

static void draw_area(FILE *file, const struct timeline *timeline, const size_t *bytes,
                      const char *colour)
{
    fprintf(file, "<path fill=\"%s\" d=\"M%d %d", colour, PLOT_LEFT, CHART_BOTTOM);
    for (size_t step = 0; step < timeline->steps; step++)
        fprintf(file, "V%.1fH%.1f", y_of(timeline, bytes[step]),
                x_of(timeline, (step + 1) * timeline->step_events));
    fprintf(file, "V%dZ\"/>\n", CHART_BOTTOM);
}

/* Chooses a round distance between an axis's ticks: 1, 2 or 5 times a power of ten. */
static uint64_t round_interval(uint64_t range)
{
    for (uint64_t power = 1;; power *= 10)
        for (uint64_t digit = 1; digit <= 5; digit = digit * digit + 1)
            if (range / (digit * power) < MOST_TICKS)
                return digit * power;
}

static void draw_axes(FILE *file, const struct timeline *timeline)
{
    size_t interval = 1;
    while (timeline->peak_reserved / interval >= MOST_TICKS)
        interval *= 2;
    for (size_t bytes = 0; bytes <= timeline->peak_reserved; bytes += interval) {
        svg_box(file, PLOT_LEFT - 4, y_of(timeline, bytes), PLOT_WIDTH + 4, 1, "#dddddd");
        svg_text(file, PLOT_LEFT - 8, y_of(timeline, bytes) + 4, "end", "%s",
                 mtp_size_text(bytes).text);
    }
    for (uint64_t event = 0; event <= timeline->events; event += round_interval(timeline->events)) {
        svg_box(file, x_of(timeline, event), CHART_BOTTOM, 1, 5, INK);
        svg_text(file, x_of(timeline, event), CHART_BOTTOM + LINE_HEIGHT, "middle", "%" PRIu64,
                 event);
    }
    svg_text(file, (double)PLOT_LEFT + (double)PLOT_WIDTH / 2,
             (double)CHART_BOTTOM + 1.8 * (double)LINE_HEIGHT, "middle", "events");
}

static void draw_timeline(FILE *file, const struct timeline *timeline, uint64_t moment)
{
    double baseline = TITLE_BASELINE + LINE_HEIGHT;
    double x = svg_key(file, PLOT_LEFT, baseline, LIVE_COLOUR, "live, peak", timeline->peak_live);
    svg_key(file, x, baseline, RESERVED_COLOUR, "reserved, peak", timeline->peak_reserved);
    draw_axes(file, timeline);
    draw_area(file, timeline, timeline->reserved, RESERVED_COLOUR);
    draw_area(file, timeline, timeline->live, LIVE_COLOUR);
    svg_box(file, x_of(timeline, moment), CHART_TOP - 6, 2, CHART_HEIGHT + 6, MOMENT_COLOUR);
}

void plot_replay(FILE *file, const struct trace_source *source,
                 const struct subject_settings *settings, uint64_t events)
{
    struct timeline *timeline = new_array(1, sizeof *timeline);
    timeline->step_events = events / PLOT_WIDTH + 1;
    struct pass pass;
    pass_begin(&pass, source, settings, "plotting");
    sample(timeline, &pass);
    if (!pass.failed_line) {
        pass_end(&pass);
        pass_begin(&pass, source, settings, "mapping");
        advance_to_peak(&pass, timeline);
    }

    svg_begin(file, PLOT_LEFT + PLOT_WIDTH + RIGHT_MARGIN, MAP_TOP + MAP_HEIGHT);
    const char *slash = strrchr(source->name, '/');
    svg_text(file, PLOT_LEFT, TITLE_BASELINE, "heading", "%.80s on %s",
             slash ? slash + 1 : source->name, settings->place);
    draw_timeline(file, timeline, pass.events);
    if (pass.failed_line)
        svg_text(file, PLOT_LEFT, MAP_TOP, "heading",
                 "Blocks by address when line %" PRIu64 " failed (red line)", pass.failed_line);
    else
        svg_text(file, PLOT_LEFT, MAP_TOP, "heading",
                 "Blocks by address when the pool was largest, at event %" PRIu64 " (red line)",
                 pass.events);
    plot_map(file, MAP_TOP, pass.subject.pool);
    svg_end(file);
    pass_end(&pass);
    free(timeline);
}
