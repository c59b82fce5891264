#include "preload/glibc.h"

/* Points at argc, which the arguments and the environment follow, each ending with NULL. */
extern void *__libc_stack_end;

char **mtp_initial_environment(void)
{
    char **word = (char **)__libc_stack_end + 1;
    while (*word)
        word++;
    return word + 1;
}
