/* Buffered output of plain text or JSON to an mtpool_write_fn. Nothing here allocates. */
#ifndef MTP_REPORT_OUTPUT_H
#define MTP_REPORT_OUTPUT_H

#include <mtpool/mtpool.h>

#include <stdbool.h>

#define MTP_REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

enum {
    MTP_OUTPUT_LONGEST_PRINT = 1024
};

struct mtp_output {
    mtpool_write_fn *write;
    void *context;
    bool after_value; /* in JSON, whether the next value needs a comma first */
    size_t length;
    char buffer[2 * MTP_OUTPUT_LONGEST_PRINT];
};

/* Appends formatted text. One call's output is cut off at MTP_OUTPUT_LONGEST_PRINT bytes. */
__attribute__((format(printf, 2, 3))) void mtp_print(struct mtp_output *out, const char *format,
                                                     ...);
void mtp_output_flush(struct mtp_output *out);

/* Returns the length in bytes of the UTF-8 character at this address, or 0 if it is invalid. */
int mtp_utf8_length(const char *character);

/* Prints `text` in double quotes, with the escapes of the format. Invalid UTF-8 is replaced. */
void mtp_print_quoted(struct mtp_output *out, const char *text, mtpool_format format);

/* In these functions, `key` is NULL for an array element and for the outermost value. `bracket` is
 * one of {, [, } and ]. */
void mtp_json_key(struct mtp_output *out, const char *key); /* the caller prints the value */
void mtp_json_open(struct mtp_output *out, const char *key, char bracket);
void mtp_json_close(struct mtp_output *out, char bracket);
void mtp_json_number(struct mtp_output *out, const char *key, uint64_t number);
void mtp_json_string(struct mtp_output *out, const char *key, const char *text);
void mtp_json_bool(struct mtp_output *out, const char *key, bool value);
void mtp_json_null(struct mtp_output *out, const char *key);

#endif
