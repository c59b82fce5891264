#include "report/output.h"

#include "base/assert.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

void mtp_output_flush(struct mtp_output *out)
{
    if (out->length > 0)
        out->write(out->context, out->buffer, out->length);
    out->length = 0;
}

void mtp_print(struct mtp_output *out, const char *format, ...)
{
    if (sizeof out->buffer - out->length <= MTP_OUTPUT_LONGEST_PRINT)
        mtp_output_flush(out);
    MTP_ASSERT(out->length + MTP_OUTPUT_LONGEST_PRINT < sizeof out->buffer);
    va_list arguments;
    va_start(arguments, format);
    int length =
        vsnprintf(out->buffer + out->length, MTP_OUTPUT_LONGEST_PRINT + 1, format, arguments);
    va_end(arguments);
    if (length > 0)
        out->length +=
            length < MTP_OUTPUT_LONGEST_PRINT ? (size_t)length : MTP_OUTPUT_LONGEST_PRINT;
}

int mtp_utf8_length(const char *character)
{
    static const uint32_t smallest[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};

    const unsigned char *text = (const unsigned char *)character;
    if (text[0] < 0x80)
        return 1;
    int length = __builtin_clz(~((uint32_t)text[0] << 24));
    if (length < 2 || length > 4)
        return 0;
    uint32_t code = text[0] & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3FU);
    }
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= smallest[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

void mtp_print_quoted(struct mtp_output *out, const char *text, mtpool_format format)
{
    mtp_print(out, "\"");
    for (const unsigned char *next = (const unsigned char *)text; *next;) {
        int length = mtp_utf8_length((const char *)next);
        if (length == 0)
            mtp_print(out, MTP_REPLACEMENT_CHARACTER);
        else if (*next == '"' || *next == '\\')
            mtp_print(out, "\\%c", *next);
        else if (*next == '\n')
            mtp_print(out, "\\n");
        else if (*next < ' ' && format != MTPOOL_FORMAT_PROMETHEUS) /* Prometheus lacks \u */
            mtp_print(out, "\\u%04x", *next);
        else
            mtp_print(out, "%.*s", length, (const char *)next);
        next += length ? length : 1;
    }
    mtp_print(out, "\"");
}

void mtp_json_key(struct mtp_output *out, const char *key)
{
    if (out->after_value)
        mtp_print(out, ", ");
    if (key)
        mtp_print(out, "\"%s\": ", key);
    out->after_value = true;
}

void mtp_json_open(struct mtp_output *out, const char *key, char bracket)
{
    mtp_json_key(out, key);
    mtp_print(out, "%c", bracket);
    out->after_value = false;
}

void mtp_json_close(struct mtp_output *out, char bracket)
{
    mtp_print(out, "%c", bracket);
    out->after_value = true;
}

void mtp_json_number(struct mtp_output *out, const char *key, uint64_t number)
{
    mtp_json_key(out, key);
    mtp_print(out, "%" PRIu64, number);
}

void mtp_json_string(struct mtp_output *out, const char *key, const char *text)
{
    mtp_json_key(out, key);
    mtp_print_quoted(out, text, MTPOOL_FORMAT_JSON);
}

void mtp_json_bool(struct mtp_output *out, const char *key, bool value)
{
    mtp_json_key(out, key);
    mtp_print(out, "%s", value ? "true" : "false");
}

void mtp_json_null(struct mtp_output *out, const char *key)
{
    mtp_json_key(out, key);
    mtp_print(out, "null");
}
