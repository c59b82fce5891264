/* The grammar of one line of a trace. */
#ifndef TOOL_TRACE_LINE_H
#define TOOL_TRACE_LINE_H

#include <stdbool.h>
#include <stdint.h>

enum {
    PROBLEM_SIZE = 200
};

struct trace_line {
    enum {
        LINE_EMPTY,
        LINE_ALLOC,
        LINE_FREE
    } kind;
    uint64_t id;
    const char *id_text; /* as written, for messages */
    uint64_t size;
    struct trace_field {
        bool given;
        uint64_t value;
    } thread, stream;
};

/* Parses a line. It splits `text` into words in place. */
bool parse_trace_line(char *text, struct trace_line *line, char problem[PROBLEM_SIZE]);

#endif
