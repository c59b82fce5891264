#include "tool/lines.h"

#include "tool/command.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char byte_order_mark[] = "\xEF\xBB\xBF";

void lines_open(struct lines *lines, int descriptor)
{
    *lines = (struct lines){.file = gzdopen(dup(descriptor), "rb")};
    if (!lines->file)
        give_up("cannot read the trace: %s", strerror(errno));
}

void lines_close(struct lines *lines)
{
    gzclose(lines->file);
}

static char *refuse(struct lines *lines, const char *problem)
{
    snprintf(lines->problem, sizeof lines->problem, "%s", problem);
    return NULL;
}

/* Moves the unread text to the front of the buffer, and reads more after it. False at the end of
 * the file, or after an error. */
static bool refill(struct lines *lines)
{
    lines->end -= lines->next;
    memmove(lines->buffer, lines->buffer + lines->next, lines->end);
    lines->next = 0;
    int got = gzread(lines->file, lines->buffer + lines->end,
                     (unsigned)(sizeof lines->buffer - 1 - lines->end));
    if (got > 0) {
        lines->end += (size_t)got;
        lines->buffer[lines->end] = '\0';
        return true;
    }
    lines->buffer[lines->end] = '\0';

    int error;
    gzerror(lines->file, &error);
    if (error == Z_BUF_ERROR)
        refuse(lines, "the gzip file is cut off here");
    else if (error == Z_ERRNO)
        refuse(lines, strerror(errno));
    else if (error != Z_OK)
        refuse(lines, "the gzip file is corrupt, here or further on");
    return false;
}

/* Reads on until the line's end is in the buffer, the file ends, or the line is too long. */
static size_t measure_line(struct lines *lines)
{
    for (;;) {
        if (lines->after_return && lines->next < lines->end) {
            lines->next += lines->buffer[lines->next] == '\n';
            lines->after_return = false;
        }
        size_t length = strcspn(lines->buffer + lines->next, "\r\n");
        if (lines->next + length < lines->end || length > LONGEST_LINE || !refill(lines))
            return length;
    }
}

static bool starts_like_utf16(const char *line)
{
    return strncmp(line, "\xFF\xFE", 2) == 0 || strncmp(line, "\xFE\xFF", 2) == 0;
}

char *lines_next(struct lines *lines)
{
    lines->number++;
    size_t length = measure_line(lines);
    char *line = lines->buffer + lines->next;
    if (lines->problem[0] || lines->next == lines->end)
        return NULL;
    if (length > LONGEST_LINE)
        return refuse(lines, "the line is longer than 4096 bytes");

    lines->next += length;
    if (lines->next < lines->end) {
        if (line[length] == '\0')
            return refuse(lines, starts_like_utf16(line)
                                     ? "the file is UTF-16; save it as UTF-8"
                                     : "a NUL byte; a trace is UTF-8 text, plain or gzipped");
        lines->after_return = line[length] == '\r';
        line[length] = '\0';
        lines->next++;
    }
    /* A byte order mark is skipped on any line, because files may have been concatenated. */
    size_t mark_length = sizeof byte_order_mark - 1;
    return strncmp(line, byte_order_mark, mark_length) == 0 ? line + mark_length : line;
}
