/* mtpool replay --plot: a picture of a replay, as SVG. */
#ifndef TOOL_PLOT_H
#define TOOL_PLOT_H

#include "tool/pass.h"

#include <stdio.h>

/* Plays the trace again, which must be rereadable. `events` is how many an earlier pass played. */
void plot_replay(FILE *file, const struct trace_source *source,
                 const struct subject_settings *settings, uint64_t events);

#endif
