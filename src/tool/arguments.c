/* Reads a command line, and prints --help, from a command's table of flags. */
#include "tool/command.h"

#include "tool/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    HELP_COLUMN = 22,
    MOST_SECONDS = 365 * 24 * 3600
};

bool parse_number(const char *text, uint64_t *number)
{
    bool hexadecimal = text[0] == '0' && tolower((unsigned char)text[1]) == 'x';
    const char *digits = hexadecimal ? text + 2 : text;
    *number = 0;
    for (const char *next = digits; *next; next++) {
        unsigned digit = (unsigned)*next - '0';
        if (digit > 9) {
            if (!hexadecimal || !isxdigit((unsigned char)*next))
                return false;
            digit = (unsigned)tolower(*next) - 'a' + 10;
        }
        if (__builtin_mul_overflow(*number, hexadecimal ? 16 : 10, number) ||
            __builtin_add_overflow(*number, digit, number))
            return false;
    }
    return *digits != '\0';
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
    return parse_size(text, length, &range->smallest) &&
           parse_size(second, strlen(second), &range->largest) && range->smallest > 0 &&
           range->smallest <= range->largest;
}

static void store_value(const struct flag *flag, const char *value)
{
    if (flag->text)
        *flag->text = value;
    if (flag->seconds && !parse_seconds(value, flag->seconds))
        give_up("--%s takes a positive number of seconds, not \"%s\"", flag->name, value);
    if (flag->size && !(parse_size(value, strlen(value), flag->size) && *flag->size > 0))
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

static const struct flag *find_flag(const struct flag *flags, const char *argument)
{
    size_t length = strcspn(argument, "=");
    for (const struct flag *flag = flags; flag->name && argument[1] == '-'; flag++)
        if (strlen(flag->name) + 2 == length && strncmp(flag->name, argument + 2, length - 2) == 0)
            return flag;
    return NULL;
}

/* Returns how many of `arguments`, which end with NULL, the flag used. */
static int take_flag(const struct command *command, const struct flag *flags, char **arguments)
{
    if (strcmp(arguments[0], "--help") == 0 || strcmp(arguments[0], "-h") == 0) {
        print_help(command, flags);
        exit(EXIT_SUCCESS);
    }
    const struct flag *flag = find_flag(flags, arguments[0]);
    if (!flag)
        give_up("unknown flag \"%s\"; see mtpool %s --help", arguments[0], command->name);

    const char *equals = strchr(arguments[0], '=');
    if (flag->on) {
        if (equals)
            give_up("--%s takes no value", flag->name);
        *flag->on = true;
        return 1;
    }
    if (!equals && !arguments[1])
        give_up("--%s needs its %s", flag->name, flag->value_name);
    store_value(flag, equals ? equals + 1 : arguments[1]);
    return equals ? 1 : 2;
}

size_t parse_operands(const struct command *command, const struct flag *flags,
                      const char **operands, size_t most, int argc, char **argv)
{
    size_t count = 0;
    bool flags_ended = false;
    for (int i = 1; i < argc;) {
        if (!flags_ended && strcmp(argv[i], "--") == 0) {
            flags_ended = true;
            i++;
        } else if (!flags_ended && argv[i][0] == '-' && argv[i][1] != '\0') {
            i += take_flag(command, flags, argv + i);
        } else if (count < most) {
            operands[count++] = argv[i++];
        } else {
            give_up("unexpected argument \"%s\"; see mtpool %s --help", argv[i], command->name);
        }
    }
    return count;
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
