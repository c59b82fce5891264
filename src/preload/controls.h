/* The table of the names that mallctl() accepts, with the function that implements each one. */
#ifndef MTP_PRELOAD_CONTROLS_H
#define MTP_PRELOAD_CONTROLS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MTP_LONGEST_PATH = 6
};

/* The arguments and the result of one mallctl() call. */
struct mtp_control_call {
    const size_t *mib; /* for "arena.3.purge", mib[1] is 3 (see mallctl.c) */
    bool has_input;
    uint64_t input;
    uint64_t output;
};

struct mtp_control {
    const char *path[MTP_LONGEST_PATH];        /* "<arena>" and "<bin>" stand for numbers */
    size_t output_size;                        /* 0 if it cannot be read */
    size_t input_size;                         /* 0 if it cannot be written */
    int (*run)(struct mtp_control_call *call); /* returns 0 or an error number */
};

/* The table ends with an entry whose `run` is NULL. */
extern const struct mtp_control mtp_controls[];

/* Returns whether `word` is a placeholder such as "<arena>", and `number` is valid in its place. */
bool mtp_control_takes_number(const char *word, size_t number);

/* Takes a new snapshot of the statistics that the "stats.*" names return. */
void mtp_controls_advance_epoch(void);

#endif
