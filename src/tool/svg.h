/* The few shapes that plots are made of. Lengths are in pixels. */
#ifndef TOOL_SVG_H
#define TOOL_SVG_H

#include <stdio.h>

enum {
    PLOT_LEFT = 130, /* both panels start here, after their labels */
    PLOT_WIDTH = 900,
    LINE_HEIGHT = 20
};

#define INK "#222222"

void svg_begin(FILE *file, int width, int height);
void svg_end(FILE *file);

void svg_box(FILE *file, double x, double y, double width, double height, const char *colour);

/* `style` is "", or has any of the classes "heading", "middle", "end" and "address". */
__attribute__((format(printf, 5, 6))) void svg_text(FILE *file, double x, double y,
                                                    const char *style, const char *format, ...);

/* Draws an entry of a legend on the baseline `y`, and returns the x where the next entry starts. */
double svg_key(FILE *file, double x, double y, const char *colour, const char *label, size_t bytes);

#endif
