/* `mtpool ctl`: sends one request to a running process, and prints the answer. */
#include "tool/remote.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int run_ctl(int argc, char **argv)
{
    struct remote remote = REMOTE_DEFAULTS;
    bool json = false;
    bool prometheus = false;
    bool peak = false;
    bool protobuf = false;
    const struct flag flags[] = {
        {"json", NULL, "report as JSON", .on = &json},
        {"prometheus", NULL, "report as Prometheus metrics", .on = &prometheus},
        {"peak", NULL, "profile the heap as it was at its peak", .on = &peak},
        {"protobuf", NULL, "profile in pprof's binary format, with build ids", .on = &protobuf},
        REMOTE_FLAGS(remote),
        {0},
    };
    const char *operands[3];
    size_t count = parse_operands(&ctl_command, flags, operands, 3, argc, argv);
    if (count < 2)
        give_up("ctl needs a PID and a request; see mtpool ctl --help");
    remote.process = parse_process_id(operands[0]);

    const char *verb = operands[1];
    bool is_report = strcmp(verb, "report") == 0;
    bool is_set = strcmp(verb, "set") == 0;
    bool is_profile = strcmp(verb, "profile") == 0;
    if (!is_report && !is_set && !is_profile && strcmp(verb, "trim") != 0)
        give_up("unknown request \"%s\"; there are report, profile, trim and set", verb);
    if (is_set && count < 3)
        give_up("set needs OPTIONS, such as profile=on,sample=1M");
    if (!is_set && count > 2)
        give_up("unexpected argument \"%s\"; see mtpool ctl --help", operands[2]);
    if (json + prometheus > is_report)
        give_up("only report takes --json or --prometheus, and only one of them");
    if ((peak || protobuf) && !is_profile)
        give_up("only profile takes --peak or --protobuf");
    if (protobuf && isatty(STDOUT_FILENO))
        give_up("--protobuf gives binary data; redirect it to a file");

    const char *argument = "";
    if (is_set)
        argument = operands[2];
    else if (is_report)
        argument = json ? "json" : prometheus ? "prometheus" : "text";
    else if (protobuf)
        argument = peak ? "peak,protobuf" : "protobuf";
    else if (peak)
        argument = "peak";
    size_t size;
    char *answer = ask_process_for_bytes(&remote, verb, argument, &size);
    fwrite(answer, 1, size, stdout);
    free(answer);
    return EXIT_SUCCESS;
}

const struct command ctl_command = {
    .name = "ctl",
    .summary = "get a report or a heap profile from a running process, trim it, or set options",
    .usage = "PID report|profile|trim|set OPTIONS [FLAGS]",
    .description = "Acts on a process that has the option control=on.\n\n"
                   "  report        prints where the memory is, for all pools\n"
                   "  profile       prints a heap profile for pprof, of the drop-in malloc\n"
                   "  trim          returns the unused memory of all pools\n"
                   "  set OPTIONS   changes options of the drop-in malloc, all or none\n",
    .run = run_ctl,
};
