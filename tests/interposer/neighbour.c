/* A library that knows nothing of CUDA, and whose look-ups depend on its place among the others. */
#include <dlfcn.h>
#include <unistd.h>

/* Wraps the C library's function, as other preloaded libraries do. */
pid_t getppid(void)
{
    pid_t (*next)(void) = (pid_t(*)(void))dlsym(RTLD_NEXT, "getppid");
    return next && next != getppid ? -next() : 0;
}

/* Its name begins like the driver's, as those of cuDNN and cuBLAS do. */
int cudnnNeighbour(void)
{
    return dlsym(RTLD_DEFAULT, "cudnnNeighbour") != NULL;
}
