/* An ordinary program, built without frame pointers, whose functions hold known amounts. It prints
 * its process id, and ends with its input. With an argument it first allocates until that fails. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define MIB ((size_t)1 << 20)
/* The empty statement keeps the last call from being a jump. */
#define SITE(name, body)                                                                           \
    __attribute__((noinline)) void name(void)                                                      \
    {                                                                                              \
        body;                                                                                      \
        __asm__ volatile("");                                                                      \
    }

static void *volatile last;

SITE(small_blocks, for (size_t i = 0; i < 100 * MIB / 256; i++) last = malloc(256))
SITE(zeroed_blocks, for (size_t i = 0; i < 2048; i++) last = calloc(50, 1024))
SITE(aligned_blocks, for (size_t i = 0; i < 25600; i++) last = aligned_alloc(64, 4096))
SITE(one_growing_block, last = NULL;
     for (size_t i = 1; i <= 400; i++) last = realloc(last, i *MIB / 4))
SITE(freed_blocks, for (size_t i = 0; i < 100000; i++) free(last = malloc(1000)))
SITE(leaked_blocks, while ((last = malloc(MIB))) continue)
SITE(load_tables, small_blocks(); zeroed_blocks())

int main(int argc, char **argv)
{
    (void)argv;
    if (argc > 1) {
        leaked_blocks();
        _exit(EXIT_SUCCESS);
    }
    load_tables();
    aligned_blocks();
    one_growing_block();
    freed_blocks();
    printf("%d\n", getpid());
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return EXIT_SUCCESS;
}
