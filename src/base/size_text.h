/* Formats a number of bytes for messages, such as "1.5 GiB". */
#ifndef MTP_BASE_SIZE_TEXT_H
#define MTP_BASE_SIZE_TEXT_H

#include "base/compiler.h"

#include <stdio.h>

struct mtp_size_text {
    char text[32];
};

static inline struct mtp_size_text mtp_size_text(size_t bytes)
{
    struct mtp_size_text result;
    unsigned power = highest_bit(bytes | 1) / 10;
    if (power == 0) {
        snprintf(result.text, sizeof result.text, "%zu B", bytes);
        return result;
    }
    size_t tenths = ((bytes >> 10 * (power - 1)) * 10 + 512) >> 10;
    snprintf(result.text, sizeof result.text, "%zu.%zu %ciB", tenths / 10, tenths % 10,
             " KMGTPE"[power]);
    return result;
}

#endif
