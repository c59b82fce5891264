/* The commands of the control socket. They change pools only through public calls, as any program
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

/* Returns whether the command may wait for a device, which can take arbitrarily long. */
bool mtp_command_may_wait(struct mtp_command command);

/* Runs the command and passes its output to `write`. A failure sets the thread's last error. */
mtpool_status mtp_command_run(struct mtp_command command, mtpool_write_fn *write, void *context);

#endif
