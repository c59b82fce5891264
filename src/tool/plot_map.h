/* The lower panel of a plot: a pool's reserved memory, in order of address and wrapped into rows.
 */
#ifndef TOOL_PLOT_MAP_H
#define TOOL_PLOT_MAP_H

#include "tool/svg.h"

#include <mtpool/mtpool.h>

enum {
    MAP_ROWS = 24,
    MAP_ROW_HEIGHT = 17,
    MAP_HEIGHT = 3 * LINE_HEIGHT + MAP_ROWS * MAP_ROW_HEIGHT
};

void plot_map(FILE *file, int top, mtpool *pool);

#endif
