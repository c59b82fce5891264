/* Says who serves this process's allocations. It names nothing of libmtpool at link time, and
 * without CALLS_MALLOC not even malloc. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *volatile block;

int main(void)
{
#ifdef CALLS_MALLOC
    block = malloc(100);
#else
    block = strdup("allocated inside the C library");
#endif
    void *(*owner)(const void *) = dlsym(dlopen(NULL, RTLD_NOW), "mtpool_owner");
    puts(owner && owner(block) ? "a pool's" : "the C library's");
    return !block;
}
