#include "tool/results.h"

#include "base/size_text.h"
#include "tool/command.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    JSON_VERSION = 1,
    LABEL_WIDTH = 24
};

void write_to_file(void *file, const char *text, size_t length)
{
    fwrite(text, 1, length, file);
}

void results_begin(struct results *results, bool json)
{
    clear_progress();
    *results = (struct results){.json = json, .out = {.write = write_to_file, .context = stdout}};
    if (json) {
        mtp_json_open(&results->out, NULL, '{');
        mtp_json_number(&results->out, "version", JSON_VERSION);
    }
}

void results_end(struct results *results)
{
    if (results->json)
        mtp_print(&results->out, "}\n");
    mtp_output_flush(&results->out);
}

static void begin_result(struct results *results, const char *key, const char *label)
{
    if (results->json)
        mtp_json_key(&results->out, key);
    else
        mtp_print(&results->out, "%-*s", LABEL_WIDTH, label);
}

static void end_result(struct results *results)
{
    if (!results->json)
        mtp_print(&results->out, "\n");
}

void result_text(struct results *results, const char *key, const char *label, const char *text)
{
    begin_result(results, key, label);
    if (results->json)
        mtp_print_quoted(&results->out, text, MTPOOL_FORMAT_JSON);
    else
        mtp_print(&results->out, "%s", text);
    end_result(results);
}

void result_count(struct results *results, const char *key, const char *label, uint64_t count)
{
    begin_result(results, key, label);
    mtp_print(&results->out, "%" PRIu64, count);
    end_result(results);
}

void result_bytes(struct results *results, const char *key, const char *label, size_t bytes)
{
    begin_result(results, key, label);
    mtp_print(&results->out, "%zu", bytes);
    if (!results->json)
        mtp_print(&results->out, " bytes (%s)", mtp_size_text(bytes).text);
    end_result(results);
}

void result_quotient(struct results *results, const char *key, const char *label, uint64_t dividend,
                     uint64_t divisor, int decimals)
{
    begin_result(results, key, label);
    if (divisor == 0)
        mtp_print(&results->out, "%s", results->json ? "null" : "-");
    else
        mtp_print(&results->out, "%.*f", decimals, (double)dividend / (double)divisor);
    end_result(results);
}
