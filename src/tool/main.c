/* The `mtpool` command: chooses a subcommand and runs it. */
#include "tool/command.h"

#include <mtpool/mtpool.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct command *const commands[] = {&run_command,  &replay_command, &stress_command,
                                                 &info_command, &ctl_command,    &top_command,
                                                 NULL};

static void print_usage(FILE *file)
{
    fputs("Usage: mtpool COMMAND [ARGUMENTS]\n\n", file);
    for (const struct command *const *command = commands; *command; command++)
        fprintf(file, "  %-8s%s\n", (*command)->name, (*command)->summary);
    fputs("\nEach command has --help, and all but run and top have --json.\n"
          "mtpool --version prints the version.\n",
          file);
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return EXIT_BAD_INPUT;
    }
    for (const struct command *const *command = commands; *command; command++)
        if (strcmp(argv[1], (*command)->name) == 0)
            return (*command)->run(argc - 1, argv + 1);

    if (strcmp(argv[1], "--version") == 0)
        printf("mtpool %s\n", mtpool_version());
    else if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 ||
             strcmp(argv[1], "help") == 0)
        print_usage(stdout);
    else
        give_up("unknown command \"%s\"; see mtpool --help", argv[1]);
    return EXIT_SUCCESS;
}

int main(int argc, char **argv)
{
    int status = dispatch(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        give_up("cannot write the results: %s", strerror(errno));
    return status;
}
