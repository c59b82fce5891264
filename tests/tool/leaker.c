/* A program for `mtpool top`, which top.sh builds in several ways, and as C++ too. It holds a large
 * table, and leaks some more for each line of input. It prints a line whenever it waits. */
#include <stdio.h>
#include <stdlib.h>

#define NOINLINE __attribute__((noinline))

static void *volatile last;

NOINLINE void load_table(size_t megabytes)
{
    while (megabytes--)
        last = malloc(1 << 20);
}

/* It follows an exported function, which a stripped file must not blame for it. */
static NOINLINE void leak_slowly(size_t blocks)
{
    while (blocks--)
        last = malloc(256 << 10);
}

int main(void)
{
    load_table(64);
    char line[16];
    do
        leak_slowly(4);
    while (puts("waiting") >= 0 && fflush(stdout) == 0 && fgets(line, sizeof line, stdin));
    return EXIT_SUCCESS;
}
