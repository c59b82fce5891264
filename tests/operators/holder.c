/* An ordinary program, built without frame pointers, whose functions hold known amounts. It prints
 * its process id, and ends with its input. With "leak" it allocates until that fails, and with
 * "jit" it has the unwinder call malloc. */
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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

/* The program comes first. Its table of frames is named, by an offset, in the table's header. */
static int find_frames(struct dl_phdr_info *program, size_t size, void *frames)
{
    (void)size;
    for (size_t i = 0; i < program->dlpi_phnum; i++) {
        const int32_t *header =
            (const int32_t *)(program->dlpi_addr + program->dlpi_phdr[i].p_vaddr);
        if (program->dlpi_phdr[i].p_type == PT_GNU_EH_FRAME)
            *(const char **)frames = (const char *)&header[1] + header[1];
    }
    return 1;
}

/* libgcc sorts a registered table when it next unwinds, and allocates for that under its lock. */
static int unwind_through_registered_frames(void)
{
    const char *frames = NULL;
    dl_iterate_phdr(find_frames, &frames);
    void (*register_frames)(const void *) =
        (void (*)(const void *))dlsym(dlopen("libgcc_s.so.1", RTLD_NOW), "__register_frame");
    register_frames(frames);
    void *stack[4];
    return backtrace(stack, 4) > 1 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "jit") == 0)
        return unwind_through_registered_frames();
    if (argc > 1) {
        leaked_blocks();
        _exit(EXIT_SUCCESS);
    }
    load_tables();
    aligned_blocks();
    one_growing_block();
    freed_blocks();
    free(last = malloc(32 * MIB));
    printf("%d\n", getpid());
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return EXIT_SUCCESS;
}
