/* What a malloc has to know of glibc's insides. */
#ifndef MTP_PRELOAD_GLIBC_H
#define MTP_PRELOAD_GLIBC_H

/* The environment that the process was started with, also before libc has set `environ`. */
char **mtp_initial_environment(void);

#endif
