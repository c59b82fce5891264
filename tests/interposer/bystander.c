/* A process that never uses CUDA. Its argument is the path of neighbour.c's library. It prints what
 * it can see, which must be the same with the drop-in and without it. */
#include "support/process.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

static void print_look_up(const char *where, void *library, const char *symbol)
{
    errno = 0;
    void *found = dlsym(library, symbol);
    int error = errno;
    printf("%s in %s: %s, %s, errno %d\n", symbol, where, found ? "found" : "missing",
           dlerror() ? "an error" : "no error", error);
}

int main(int argc, char **argv)
{
    printf("getppid is %s\n", getppid() < 0 ? "wrapped" : getppid() ? "plain" : "broken");
    const char *symbols[] = {"puts", "cuInit", "cuMemAlloc_v2", "cuGetProcAddress", "cu", ""};
    for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
        print_look_up("RTLD_DEFAULT", RTLD_DEFAULT, symbols[i]);
        print_look_up("RTLD_NEXT", RTLD_NEXT, symbols[i]);
        print_look_up("the program", dlopen(NULL, RTLD_NOW), symbols[i]);
    }
    void *neighbour = argc == 2 ? dlopen(argv[1], RTLD_NOW | RTLD_LOCAL) : NULL;
    int (*finds_itself)(void) = neighbour ? dlsym(neighbour, "cudnnNeighbour") : NULL;
    printf("a local library %s itself\n", finds_itself && finds_itself() ? "finds" : "misses");
    printf("the driver is %s\n",
           dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) ? "loaded" : "not loaded");
    printf("%zu thread\n", process_figure("Threads"));
    return 0;
}
