/* Sizes as people write and read them. */
#ifndef TOOL_UNITS_H
#define TOOL_UNITS_H

#include <stdbool.h>
#include <stddef.h>

struct size_text {
    char text[24];
};

/* Not the options' parser: the command's flags also take what strtod() does, such as 1e6. */
bool parse_size(const char *text, size_t length, size_t *size);
struct size_text format_size(size_t size);

#endif
