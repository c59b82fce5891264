/* Prints a command's results on standard output: a line for each or, with --json, one object. */
#ifndef TOOL_RESULTS_H
#define TOOL_RESULTS_H

#include "report/output.h"

struct results {
    bool json;
    struct mtp_output out;
};

void results_begin(struct results *results, bool json);
void results_end(struct results *results);

/* `key` names a result in JSON, and `label` in text. */
void result_text(struct results *results, const char *key, const char *label, const char *text);
void result_count(struct results *results, const char *key, const char *label, uint64_t count);
void result_bytes(struct results *results, const char *key, const char *label, size_t bytes);
/* With a `divisor` of 0 the result is "-", or null. */
void result_quotient(struct results *results, const char *key, const char *label, uint64_t dividend,
                     uint64_t divisor, int decimals);

/* An mtpool_write_fn whose context is a FILE. */
void write_to_file(void *file, const char *text, size_t length);

#endif
