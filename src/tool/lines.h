/* Reads a text file, gzipped or not, line by line. Lines may end in LF, CR LF or CR. */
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
    uint64_t number;   /* of the line that was read last, or that could not be read */
    char problem[160]; /* why that line could not be read; "" at a normal end of the file */
    bool after_return; /* the last line ended with CR, so an LF may follow */
    size_t next;       /* the offset of the unread text in the buffer */
    size_t end;
    char buffer[16 * LONGEST_LINE];
};

/* Reads from the descriptor's position on, and leaves it open. */
void lines_open(struct lines *lines, int descriptor);
void lines_close(struct lines *lines);

/* Returns the next line without its ending, or NULL after the last. The caller may change the text,
 * which is valid until the next call. */
char *lines_next(struct lines *lines);

#endif
