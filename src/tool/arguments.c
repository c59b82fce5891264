/* Reads a command line, and prints --help, from a command's table of flags. */
#include "tool/command.h"

#include "pool/options.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    HELP_COLUMN = 22,
    OPERAND = 1,      /* what getopt_long() returns for an operand */
    FIRST_FLAG = 256, /* what it returns for the first flag, which is above every letter */
    MOST_SECONDS = 365 * 24 * 3600
};

bool parse_number(const char *text, uint64_t *number)
{
    /* strtoull() alone would also take leading spaces, a sign and octal. */
    bool is_hexadecimal = text[0] == '0' && tolower((unsigned char)text[1]) == 'x';
    char *end;
    errno = 0;
    *number = strtoull(text, &end, is_hexadecimal ? 16 : 10);
    return isdigit((unsigned char)text[0]) && *end == '\0' && errno == 0;
}

static bool parse_seconds(const char *text, double *seconds)
{
    char *end;
    *seconds = strtod(text, &end);
    return (*end == '\0' || strcmp(end, "s") == 0) && *seconds > 0 &&
           *seconds <= (double)MOST_SECONDS;
}

static bool parse_size_range(const char *text, struct size_range *range)
{
    size_t length = strcspn(text, "-:,");
    const char *second = text[length] ? text + length + 1 : text;
    return mtp_parse_size(text, length, &range->smallest) &&
           mtp_parse_size(second, strlen(second), &range->largest) && range->smallest > 0 &&
           range->smallest <= range->largest;
}

static void store_value(const struct flag *flag, const char *value)
{
    if (flag->on)
        *flag->on = true;
    if (flag->text)
        *flag->text = value;
    if (flag->seconds && !parse_seconds(value, flag->seconds))
        give_up("--%s takes a positive number of seconds, not \"%s\"", flag->name, value);
    if (flag->size && !(mtp_parse_size(value, strlen(value), flag->size) && *flag->size > 0))
        give_up("--%s takes a size such as 16G, not \"%s\"", flag->name, value);
    if (flag->sizes && !parse_size_range(value, flag->sizes))
        give_up("--%s takes a size or a rising range such as 256-32K, not \"%s\"", flag->name,
                value);
    if (flag->count && !(parse_number(value, flag->count) && *flag->count >= flag->least &&
                         *flag->count <= flag->most))
        give_up("--%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not \"%s\"", flag->name,
                flag->least, flag->most, value);
}

static void print_flag(const char *name, const char *value_name, const char *help)
{
    int column = printf("  --%s %s", name, value_name ? value_name : "");
    printf("%*s%s\n", HELP_COLUMN - column, "", help);
}

static void print_help(const struct command *command, const struct flag *flags)
{
    printf("Usage: mtpool %s %s\n\n%s\n", command->name, command->usage, command->description);
    for (const struct flag *flag = flags; flag->name; flag++)
        print_flag(flag->name, flag->value_name, flag->help);
    print_flag("help", NULL, "print this text");
}

/* Builds getopt_long()'s table from the flags. The caller frees it. */
static struct option *long_options_of(const struct flag *flags)
{
    int count = 0;
    while (flags[count].name)
        count++;
    struct option *options = new_array((size_t)count + 2, sizeof *options);
    for (int i = 0; i < count; i++)
        options[i] = (struct option){flags[i].name, flags[i].on ? no_argument : required_argument,
                                     NULL, FIRST_FLAG + i};
    options[count] = (struct option){"help", no_argument, NULL, 'h'};
    return options;
}

/* Stores flags up to the next operand, and returns that with `optind` just after it. After "--" or
 * the last argument it returns NULL, and any arguments from `optind` on are operands. */
static const char *next_operand(const struct command *command, const struct flag *flags, int argc,
                                char **argv)
{
    struct option *options = long_options_of(flags);
    const char *argument = argv[optind];
    int found;
    for (; (found = getopt_long(argc, argv, "-:h", options, NULL)) >= FIRST_FLAG;
         argument = argv[optind])
        store_value(&flags[found - FIRST_FLAG], optarg);
    free(options);

    if (found == OPERAND || found == -1)
        return found == OPERAND ? optarg : NULL;
    if (found == 'h') {
        print_help(command, flags);
        exit(EXIT_SUCCESS);
    }
    if (optopt < FIRST_FLAG)
        give_up("unknown flag \"%s\"; see mtpool %s --help", argument, command->name);
    const struct flag *flag = &flags[optopt - FIRST_FLAG];
    if (flag->on)
        give_up("--%s takes no value", flag->name);
    give_up("--%s needs its %s", flag->name, flag->value_name);
}

size_t parse_operands(const struct command *command, const struct flag *flags,
                      const char **operands, size_t most, int argc, char **argv)
{
    size_t count = 0;
    const char *operand = NULL;
    while ((operand = next_operand(command, flags, argc, argv)) && count < most)
        operands[count++] = operand;
    while (!operand && optind < argc && count < most)
        operands[count++] = argv[optind++];
    if (operand || optind < argc)
        give_up("unexpected argument \"%s\"; see mtpool %s --help",
                operand ? operand : argv[optind], command->name);
    return count;
}

char **parse_up_to_operand(const struct command *command, const struct flag *flags, int argc,
                           char **argv)
{
    bool has_passed_it = next_operand(command, flags, argc, argv) != NULL;
    return argv + optind - has_passed_it;
}

const char *parse_arguments(const struct command *command, const struct flag *flags,
                            const char *operand_name, int argc, char **argv)
{
    const char *operand = NULL;
    parse_operands(command, flags, &operand, operand_name != NULL, argc, argv);
    if (operand_name && !operand)
        give_up("%s needs a %s; see mtpool %s --help", command->name, operand_name, command->name);
    return operand;
}
