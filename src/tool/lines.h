/* The lines of a text file, gzipped or not, whichever way they end. */
#ifndef TOOL_LINES_H
#define TOOL_LINES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <zlib.h>

enum {
    LONGEST_LINE = 4096
};

struct lines {
    gzFile file;
    uint64_t number;   /* of the line last read, or of the one that could not be */
    char problem[160]; /* why it could not be; "" at a good end */
    bool after_return; /* the last line ended with CR, so an LF may follow */
    size_t next;       /* in the buffer */
    size_t end;
    char buffer[16 * LONGEST_LINE];
};

/* Reads from the descriptor's position on, and leaves it open. */
void lines_open(struct lines *lines, int descriptor);
void lines_close(struct lines *lines);

/* The next line without its ending, the caller's until the next call; NULL after the last. */
char *lines_next(struct lines *lines);

#endif
