/* `mtpool info`: shows the version, and which places this machine has. */
#include "backend/place.h"
#include "base/error.h"
#include "base/size_text.h"
#include "tool/command.h"
#include "tool/results.h"

#include <stdio.h>
#include <stdlib.h>

struct finding {
    char name[MTP_PLACE_NAME_SIZE];
    const char *obstacle; /* why the place is unavailable, or NULL */
    mtpool_backend backend;
    bool knows_memory;
    size_t available;
    size_t total;
};

static void print_json(struct mtp_output *out, const struct finding *finding)
{
    mtp_json_open(out, NULL, '{');
    mtp_json_string(out, "place", finding->name);
    mtp_json_bool(out, "available", !finding->obstacle);
    if (finding->obstacle) {
        mtp_json_string(out, "reason", finding->obstacle);
    } else {
        mtp_json_bool(out, "virtual_memory", finding->backend.reserve);
        mtp_json_bool(out, "fences", finding->backend.fence_record);
    }
    if (finding->knows_memory) {
        mtp_json_number(out, "free_memory", finding->available);
        mtp_json_number(out, "total_memory", finding->total);
    }
    mtp_json_close(out, '}');
}

static void print_text(struct mtp_output *out, const struct finding *finding)
{
    mtp_print(out, "%-15s", finding->name);
    if (finding->obstacle) {
        mtp_print(out, "unavailable: %s\n", finding->obstacle);
        return;
    }
    mtp_print(out, "available");
    if (finding->knows_memory)
        mtp_print(out, ", %s free of %s", mtp_size_text(finding->available).text,
                  mtp_size_text(finding->total).text);
    mtp_print(out, "%s%s\n", finding->backend.reserve ? ", virtual memory" : "",
              finding->backend.fence_record ? ", fences" : "");
}

static void print_finding(struct results *results, const struct finding *finding)
{
    (results->json ? print_json : print_text)(&results->out, finding);
}

static const char *explain(mtpool_status status)
{
    return mtp_cause()[0] ? mtp_cause() : mtpool_status_name(status);
}

static void examine_place(struct results *results, const struct mtp_place_kind *kind, int device)
{
    struct finding finding = {0};
    if (device < 0)
        snprintf(finding.name, sizeof finding.name, "%s", kind->name);
    else
        snprintf(finding.name, sizeof finding.name, "%s:%d", kind->name, device);
    show_progress("opening %s", finding.name);

    struct mtp_place place = {0};
    mtp_forget_cause();
    mtpool_status status =
        kind->open(device, &(struct mtp_place_options){.virtual_memory = true}, &place);
    if (status == MTPOOL_OK) {
        finding.backend = place.backend;
        finding.knows_memory = place.backend.memory_info &&
                               place.backend.memory_info(place.context, &finding.available,
                                                         &finding.total) == MTPOOL_OK;
        if (place.close)
            place.close(place.context);
    } else {
        finding.obstacle = explain(status);
    }
    clear_progress();
    print_finding(results, &finding);
}

static void examine_kind(struct results *results, const struct mtp_place_kind *kind)
{
    if (!kind->count_devices) {
        examine_place(results, kind, -1);
        return;
    }
    int count = 0;
    mtp_forget_cause();
    mtpool_status status = kind->count_devices(&count);
    if (status != MTPOOL_OK || count == 0) {
        struct finding finding = {.obstacle = status == MTPOOL_OK ? "no device" : explain(status)};
        snprintf(finding.name, sizeof finding.name, "%s", kind->name);
        print_finding(results, &finding);
        return;
    }
    for (int device = 0; device < count; device++)
        examine_place(results, kind, device);
}

static int run_info(int argc, char **argv)
{
    bool json = false;
    const struct flag flags[] = {
        {"json", NULL, "print the list as JSON", .on = &json},
        {0},
    };
    parse_arguments(&info_command, flags, NULL, argc, argv);

    struct results results;
    results_begin(&results, json);
    if (json)
        mtp_json_open(&results.out, "places", '[');
    for (const struct mtp_place_kind *const *kind = mtp_place_kinds; *kind; kind++)
        examine_kind(&results, *kind);
    if (json)
        mtp_json_close(&results.out, ']');
    results_end(&results);
    return EXIT_SUCCESS;
}

const struct command info_command = {
    .name = "info",
    .summary = "list the places, and the memory of those that are available",
    .usage = "[FLAGS]",
    .description =
        "Lists every place: its memory if it is available here, and otherwise why not.\n",
    .run = run_info,
};
