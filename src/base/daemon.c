#include "base/daemon.h"

#include <pthread.h>
#include <signal.h>

enum {
    STACK_SIZE = 256 << 10
};

static int create_thread(void *(*run)(void *), void *argument, size_t stack_size)
{
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (stack_size)
        pthread_attr_setstacksize(&attributes, stack_size);
    int error = pthread_create(&thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return error;
}

int mtp_start_daemon(void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t original;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &original);
    /* The program's thread-local variables come out of the stack, and may not fit a small one. */
    int error = create_thread(run, argument, STACK_SIZE) ? create_thread(run, argument, 0) : 0;
    pthread_sigmask(SIG_SETMASK, &original, NULL);
    return error;
}
