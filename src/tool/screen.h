/* Draws frames of text. On a terminal each frame replaces the previous one; in a file or a pipe
 * they follow each other. */
#ifndef TOOL_SCREEN_H
#define TOOL_SCREEN_H

#include <stdbool.h>

struct screen {
    bool is_terminal;
    int columns;
    int rows_left;
};

struct screen screen_begin_frame(void);
/* Shows a frame, cut to the size of the screen. Anything but printable UTF-8 shows as "?". */
__attribute__((format(printf, 2, 3))) void screen_line(struct screen *screen, const char *format,
                                                       ...);
void screen_end_frame(const struct screen *screen);

/* Waits for the given time, or until a key is pressed or the terminal is resized. Returns the key
 * in lower case, 0 if there was none, and 'q' if the terminal has been closed. */
int screen_pause(double seconds);

#endif
