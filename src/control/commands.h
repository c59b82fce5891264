/* What a request on the control socket does. It steers pools by their public calls, as any program
 * could. */
#ifndef MTP_CONTROL_COMMANDS_H
#define MTP_CONTROL_COMMANDS_H

#include <mtpool/mtpool.h>

#include <stdbool.h>

struct mtp_command {
    const char *verb;
    const char *pool;
    const char *argument;
};

/* Whether it may wait for a device, which can take any time. */
bool mtp_command_may_wait(struct mtp_command command);

/* A failure becomes the thread's latest. */
mtpool_status mtp_command_run(struct mtp_command command, mtpool_write_fn *write, void *context);

#endif
