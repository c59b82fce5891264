/* A file that an option names, and that is written whole each time. It runs inside malloc: it
 * allocates from the kernel alone, raises no signal and is no cancellation point. */
#ifndef MTP_RECORD_DESTINATION_H
#define MTP_RECORD_DESTINATION_H

#include "base/meta.h"

#include <mtpool/mtpool.h>

enum {
    MTP_DESTINATION_PATH_SIZE = 2112
};

struct mtp_destination;

/* "%p" in the path stands for the process id. A relative path starts from the present folder, for
 * good. On failure the cause is noted, with the name of the option. */
mtpool_status mtp_destination_create(struct mtp_meta *meta, const char *option, const char *path,
                                     const struct mtp_destination **destination);

/* Either may be NULL, which equals nothing. */
bool mtp_destinations_are_equal(const struct mtp_destination *a, const struct mtp_destination *b);

/* Absolute, and with this process's id in place of "%p". */
void mtp_destination_path(const struct mtp_destination *destination,
                          char path[MTP_DESTINATION_PATH_SIZE]);

/* Gives the text to `write`. False if it has none. */
typedef bool mtp_author(const void *subject, mtpool_write_fn *write, void *context);

/* A reader finds the old text or the new, and never a part. After any trouble it is the old.
 * `suffix` is added to the path. */
void mtp_destination_write(const struct mtp_destination *destination, const char *suffix,
                           mtp_author *author, const void *subject);

#endif
