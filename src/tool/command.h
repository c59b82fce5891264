/* What the subcommands share: parsing arguments, printing errors, allocating, and exit statuses. */
#ifndef TOOL_COMMAND_H
#define TOOL_COMMAND_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    EXIT_POOL_FAILED = 1, /* a replay ran out of memory, or a stress run found an error */
    EXIT_BAD_INPUT = 2    /* the command could not do what it was asked */
};

struct command {
    const char *name;
    const char *summary;
    const char *usage;
    const char *description;
    int (*run)(int argc, char **argv); /* argv[0] is the command's name */
};

extern const struct command run_command;
extern const struct command replay_command;
extern const struct command stress_command;
extern const struct command info_command;
extern const struct command ctl_command;
extern const struct command top_command;

struct size_range {
    size_t smallest;
    size_t largest;
};

/* One "--name VALUE". Exactly one of the pointers is set, and says what kind of value it takes. */
struct flag {
    const char *name;
    const char *value_name;
    const char *help;
    bool *on;
    const char **text;
    double *seconds;
    size_t *size;
    struct size_range *sizes;
    uint64_t *count;
    uint64_t least; /* the bounds of `count` */
    uint64_t most;
};

/* `flags` ends with a zeroed entry. Returns the one argument that is no flag, which must be there
 * if and only if `operand_name` is. Exits after --help or a mistake. */
const char *parse_arguments(const struct command *command, const struct flag *flags,
                            const char *operand_name, int argc, char **argv);

/* The same for a command with several operands. Returns how many there are. */
size_t parse_operands(const struct command *command, const struct flag *flags,
                      const char **operands, size_t most, int argc, char **argv);

/* The same for a command whose operands are another command line. Returns the first operand's place
 * in `argv`, which holds NULL if there is none. */
char **parse_up_to_operand(const struct command *command, const struct flag *flags, int argc,
                           char **argv);

/* Parses a decimal number, or a hexadecimal one after 0x. False if the text has anything else. */
bool parse_number(const char *text, uint64_t *number);

__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);
/* Prints an error, as complain() does, and exits with EXIT_BAD_INPUT. */
__attribute__((noreturn, format(printf, 1, 2))) void give_up(const char *format, ...);

/* Returns `memory`, the result of an allocation, or exits with an error if it is NULL. */
void *or_give_up(void *memory);
/* These allocate the command's own memory, and exit if there is none. New elements are zeroed. */
void *new_array(size_t count, size_t element_size);
void *grow_array(void *array, size_t *capacity, size_t wanted, size_t element_size);
__attribute__((format(printf, 1, 2))) char *new_text(const char *format, ...);

pthread_t start_thread(void *(*run)(void *), void *argument);
uint64_t now_nanoseconds(void);

/* Shows a line of progress that replaces the previous one, if standard error is a terminal. */
__attribute__((format(printf, 1, 2))) void show_progress(const char *format, ...);
void clear_progress(void);

#endif
