/* The pool under test, which a command creates on a real place or on the simulated device. */
#ifndef TOOL_SUBJECT_H
#define TOOL_SUBJECT_H

#include "tool/simulator.h"

#include <stdbool.h>

#define SIMULATED_PLACE "simulated"

enum {
    DEFAULT_LAG = 64
};

struct subject_settings {
    const char *place;
    const char *defaults; /* the command's own options, which the user's override */
    const char *options;
    size_t limit; /* overrides both, unless it is 0; SIZE_MAX for none */
    size_t memory;
    uint64_t lag;
};

struct subject {
    mtpool *pool;
    bool simulated;
    bool has_streams;
    bool cpu_access;
    struct simulator device; /* idle unless `simulated` */
};

/* On failure, mtpool_last_error() says why. */
bool subject_try_open(struct subject *subject, const struct subject_settings *settings);
/* Exits with the reason why subject_try_open() has just failed. */
__attribute__((noreturn)) void subject_give_up(const struct subject_settings *settings);
void subject_open(struct subject *subject, const struct subject_settings *settings);
void subject_close(struct subject *subject);

/* Attaches a stream, or returns NULL on a place without streams. The command makes no driver call
 * of its own, so on a real device every number gives the default stream. */
mtpool_stream *subject_attach(struct subject *subject, uint64_t number);

mtpool_stats subject_stats(const struct subject *subject);
/* These two statistics are cheap enough to read after every event. */
size_t subject_reserved(const struct subject *subject);
size_t subject_peak_reserved(const struct subject *subject);

#endif
