/* What a malloc has to know of glibc's insides. */
#ifndef MTP_PRELOAD_GLIBC_H
#define MTP_PRELOAD_GLIBC_H

#include <stdbool.h>

/* The environment that the process was started with, also before libc has set `environ`. */
char **mtp_initial_environment(void);

/* glibc calls free() while it holds a lock that pthread_create() takes. False if the call that
 * returns to this address is surely not one of those. */
bool mtp_may_be_glibcs_free(const void *return_address);

#endif
