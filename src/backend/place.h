/* Places, which are the built-in sources of memory, and finding a place by its name, such as "host"
 * or "cuda:0". */
#ifndef MTP_BACKEND_PLACE_H
#define MTP_BACKEND_PLACE_H

#include "base/capture_gate.h"

#include <mtpool/backend.h>

#include <stdbool.h>

enum {
    MTP_PLACE_NAME_SIZE = 32
};

/* The options of a pool that its place needs in order to open. */
struct mtp_place_options {
    bool virtual_memory; /* "virtual=on" was given */
    bool peers;
};

/* An open place. Its calls report failures through mtp_note_cause(), and never print or abort. */
struct mtp_place {
    mtpool_backend backend; /* has no virtual-memory calls if the device lacks them */
    void *context;
    void (*close)(void *context); /* may be NULL */
    struct mtp_devices *devices;  /* NULL if unknown */
    bool is_graph_pool;           /* a private pool that the program sees only through its parent */
    bool is_private;              /* see mtpool_create_private() */
};

/* A kind of place. A kind of device memory has a place for each device number. */
struct mtp_place_kind {
    const char *name;            /* "cuda", "cuda-pinned" */
    const char *default_options; /* applied before the user's; may be NULL */

    /* Both are NULL for a kind whose places have no number. */
    mtpool_status (*count_devices)(int *count);
    mtpool_status (*current_device)(int *device);

    /* Opens a place. `place` is zeroed on entry, and the caller sets backend.name. A device number
     * that is out of range gives MTPOOL_UNAVAILABLE, as a missing driver does. */
    mtpool_status (*open)(int device, const struct mtp_place_options *options,
                          struct mtp_place *place);
};

/* Identifies one place. A name without a number has been resolved to the current device. */
struct mtp_place_id {
    const struct mtp_place_kind *kind;
    int device;                     /* -1 for a kind without numbers */
    char name[MTP_PLACE_NAME_SIZE]; /* "host", "cuda:1" */
};

/* All the kinds, followed by NULL. */
extern const struct mtp_place_kind *const mtp_place_kinds[];

/* Parses the name of a place. On failure the cause is noted. */
mtpool_status mtp_place_resolve(const char *text, struct mtp_place_id *id);

#endif
