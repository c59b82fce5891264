/* One replay of a trace from start to end, on a new pool. */
#ifndef TOOL_PASS_H
#define TOOL_PASS_H

#include "tool/player.h"

struct trace_source {
    const char *name;
    int descriptor;
    bool rereadable;
    bool one_stream;
};

/* "-" is standard input. If a pipe is to be `rereadable`, it is copied to a temporary file. */
struct trace_source trace_source_open(const char *path, bool rereadable, bool one_stream);

struct pass {
    const struct trace_source *source;
    const char *activity; /* for the progress line */
    struct subject subject;
    struct trace_reader *reader;
    struct player *player;

    uint64_t events; /* played so far */
    size_t live;     /* the bytes that were asked for */
    size_t peak_live;
    size_t recent_peak_live; /* during the last pass_advance() */
    uint64_t failed_line;    /* 0 unless an event has failed */
};

/* Returns false if the pool cannot be created; mtpool_last_error() says why. */
bool pass_try_begin(struct pass *pass, const struct trace_source *source,
                    const struct subject_settings *settings, const char *activity);
void pass_begin(struct pass *pass, const struct trace_source *source,
                const struct subject_settings *settings, const char *activity);

/* Plays up to `count` more events. False once the trace has ended or an event has failed; a
 * malformed trace ends the command. */
bool pass_advance(struct pass *pass, uint64_t count);

void pass_end(struct pass *pass);

#endif
