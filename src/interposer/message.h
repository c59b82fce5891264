/* A CUDA error is only a number, so the drop-in gives its reasons on standard error. */
#ifndef MTP_INTERPOSER_MESSAGE_H
#define MTP_INTERPOSER_MESSAGE_H

#include <stdatomic.h>
#include <stdio.h>

#define MTP_SAY(format, ...) fprintf(stderr, "libmtpool-cuda: " format "\n", ##__VA_ARGS__)

/* Prints only the first time that this line runs, for errors that a program may repeat. */
#define MTP_SAY_ONCE(...)                                                                          \
    do {                                                                                           \
        static atomic_flag was_said = ATOMIC_FLAG_INIT;                                            \
        if (!atomic_flag_test_and_set(&was_said))                                                  \
            MTP_SAY(__VA_ARGS__);                                                                  \
    } while (0)

#endif
