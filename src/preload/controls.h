/* The names that mallctl() knows, and what each one does. */
#ifndef MTP_PRELOAD_CONTROLS_H
#define MTP_PRELOAD_CONTROLS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    MTP_LONGEST_PATH = 6
};

/* One use of a name. */
struct mtp_control_call {
    const size_t *mib; /* has the numbers in the name, each at its own place */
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

/* It ends with an empty one. */
extern const struct mtp_control mtp_controls[];

/* Whether a word of a path stands for a number, and that number is in range. */
bool mtp_control_takes_number(const char *word, size_t number);

/* Takes the statistics anew. */
void mtp_controls_advance_epoch(void);

#endif
