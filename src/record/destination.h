/* An output file that an option names, such as a report or a profile, and that is rewritten whole
 * each time. This code runs inside malloc, so it gets memory only from the kernel, raises no signal
 * and is not a cancellation point. */
#ifndef MTP_RECORD_DESTINATION_H
#define MTP_RECORD_DESTINATION_H

#include "base/meta.h"

#include <mtpool/mtpool.h>

enum {
    MTP_DESTINATION_PATH_SIZE = 2112
};

struct mtp_destination;

/* Checks that `path` can be written, and creates a destination for it. "%p" in the path stands for
 * the process id. A relative path is resolved against the current directory now. On failure the
 * cause is noted, with the name of the `option`. */
mtpool_status mtp_destination_create(struct mtp_meta *meta, const char *option, const char *path,
                                     const struct mtp_destination **destination);

/* Whether both have the same path. Returns false if either is NULL. */
bool mtp_destinations_are_equal(const struct mtp_destination *a, const struct mtp_destination *b);

/* Gives the absolute path, with this process's id in place of "%p". */
void mtp_destination_path(const struct mtp_destination *destination,
                          char path[MTP_DESTINATION_PATH_SIZE]);

/* Produces a file's contents by calling `write`. Returns false if it cannot produce them. */
typedef bool mtp_author(const void *subject, mtpool_write_fn *write, void *context);

/* Replaces the file whose name is the path followed by `suffix`. A reader sees either the old
 * contents or the new, and after any error the old contents remain. A pipe or a device is written
 * to in place, and only if `suffix` is empty. */
void mtp_destination_write(const struct mtp_destination *destination, const char *suffix,
                           mtp_author *author, const void *subject);

#endif
