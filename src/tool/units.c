#include "tool/units.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char prefixes[] = "KMGTPE";

bool parse_size(const char *text, size_t length, size_t *size)
{
    char copy[32];
    if (length >= sizeof copy || !isdigit((unsigned char)text[0]))
        return false;
    snprintf(copy, sizeof copy, "%.*s", (int)length, text);
    char *unit;
    double value = strtod(copy, &unit);
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        value *= (double)(1ULL << 10 * (prefix - prefixes + 1));
        unit += tolower((unsigned char)unit[1]) == 'i' ? 2 : 1;
    }
    if (value >= 0x1p63 || (*unit && strcasecmp(unit, "B") != 0))
        return false;
    *size = (size_t)value;
    return true;
}

struct size_text format_size(size_t size)
{
    struct size_text result;
    int power = size < 1024 ? 0 : (63 - __builtin_clzll(size)) / 10;
    if (power == 0)
        snprintf(result.text, sizeof result.text, "%zu B", size);
    else
        snprintf(result.text, sizeof result.text, "%.2f %ciB",
                 (double)size / (double)(1ULL << 10 * power), prefixes[power - 1]);
    return result;
}
