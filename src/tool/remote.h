/* Sends requests to a running process through its control socket. */
#ifndef TOOL_REMOTE_H
#define TOOL_REMOTE_H

#include "tool/command.h"

#include <sys/types.h>

struct remote {
    pid_t process;
    const char *pool; /* NULL for the request's default */
    double timeout;   /* seconds */
};

#define REMOTE_DEFAULTS                                                                            \
    {                                                                                              \
        .timeout = 30                                                                              \
    }
#define REMOTE_FLAGS(remote)                                                                       \
    {"pool", "NAME", "the pool, as reports call it", .text = &(remote).pool},                      \
    {                                                                                              \
        "timeout", "SECONDS", "how long to wait for an answer (30)", .seconds = &(remote).timeout  \
    }

pid_t parse_process_id(const char *text);

/* Returns the text of the answer, which the caller frees. The command exits with an error if the
 * process does not answer, or refuses the request. */
char *ask_process(const struct remote *remote, const char *verb, const char *argument);
/* The same, for an answer that may contain zero bytes. */
char *ask_process_for_bytes(const struct remote *remote, const char *verb, const char *argument,
                            size_t *answer_size);

#endif
