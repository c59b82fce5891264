#include "tool/remote.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int run_ctl(int argc, char **argv)
{
    struct remote remote = REMOTE_DEFAULTS;
    bool json = false;
    bool prometheus = false;
    const struct flag flags[] = {
        {"json", NULL, "report as JSON", .on = &json},
        {"prometheus", NULL, "report as Prometheus metrics", .on = &prometheus},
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
    if (!is_report && !is_set && strcmp(verb, "profile") != 0 && strcmp(verb, "trim") != 0)
        give_up("unknown request \"%s\"; there are report, profile, trim and set", verb);
    if (is_set && count < 3)
        give_up("set needs OPTIONS, such as profile=on,sample=1M");
    if (!is_set && count > 2)
        give_up("unexpected argument \"%s\"; see mtpool ctl --help", operands[2]);
    if (json + prometheus > is_report)
        give_up("only report takes --json or --prometheus, and only one of them");

    const char *format = json ? "json" : prometheus ? "prometheus" : "text";
    char *answer = ask_process(&remote, verb, is_set ? operands[2] : is_report ? format : "");
    fputs(answer, stdout);
    free(answer);
    return EXIT_SUCCESS;
}

const struct command ctl_command = {
    .name = "ctl",
    .summary = "get a report or a heap profile from a running process, trim it, or set options",
    .usage = "PID report|profile|trim|set OPTIONS [FLAGS]",
    .description = "Acts on a process that has the option control=on.\n\n"
                   "  report        prints where the memory is, for all pools\n"
                   "  profile       prints a heap profile for pprof, of the pool \"malloc\"\n"
                   "  trim          returns the unused memory of all pools\n"
                   "  set OPTIONS   changes options of the pool \"malloc\", all or none\n",
    .run = run_ctl,
};
