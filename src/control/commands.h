/* The commands of the control socket. They change pools only through public calls, as any program
 * could. */
#ifndef MTP_CONTROL_COMMANDS_H
#define MTP_CONTROL_COMMANDS_H

#include <mtpool/mtpool.h>

#include <stdbool.h>

/* The public calls that commands need. They are in api/, which is above this layer, so api/ passes
 * them down. */
struct mtp_pool_calls {
    mtpool_status (*configure)(mtpool *pool, const char *options);
    mtpool_status (*trim)(mtpool *pool, size_t keep);
};

/* Must be called before the control socket is first opened. The table must live forever. */
void mtp_commands_set_calls(const struct mtp_pool_calls *calls);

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
