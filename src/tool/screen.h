/* Frames of text that replace each other on a terminal. Anywhere else they follow each other. */
#ifndef TOOL_SCREEN_H
#define TOOL_SCREEN_H

#include <stdbool.h>

struct screen {
    bool is_terminal;
    int columns;
    int rows_left;
};

struct screen screen_begin_frame(void);
/* Cut to the screen's size. Anything but printable UTF-8 shows as "?". */
__attribute__((format(printf, 2, 3))) void screen_line(struct screen *screen, const char *format,
                                                       ...);
void screen_end_frame(const struct screen *screen);

/* Ends early at a key, or if the terminal's size changes. Returns the key in lower case, 0 for
 * none, and 'q' if the terminal is gone. */
int screen_pause(double seconds);

#endif
