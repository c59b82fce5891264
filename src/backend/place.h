/* Places: the built-in sources of memory, found by name. */
#ifndef MTP_BACKEND_PLACE_H
#define MTP_BACKEND_PLACE_H

#include "base/capture_gate.h"

#include <mtpool/backend.h>

#include <stdbool.h>

enum {
    MTP_PLACE_NAME_SIZE = 32
};

/* The options of a pool that its back end must know when it opens. */
struct mtp_place_options {
    bool virtual_memory; /* "virtual=on" was given */
    bool peers;
};

/* An open source of memory. Its calls fail through mtp_note_cause(), and never print or abort. */
struct mtp_place {
    mtpool_backend backend; /* without the virtual-memory group where the device lacks it */
    void *context;
    void (*close)(void *context); /* may be NULL */
    struct mtp_devices *devices;  /* NULL if unknown */
    bool is_graph_pool; /* a private pool that the program knows only through its parent */
    bool is_private;    /* see mtpool_create_private() */
};

struct mtp_place_kind {
    const char *name;            /* "cuda", "cuda-pinned" */
    const char *default_options; /* applied before the user's; may be NULL */

    /* Both are NULL for a kind whose places have no number. */
    mtpool_status (*count_devices)(int *count);
    mtpool_status (*current_device)(int *device);

    /* `place` arrives zeroed, and the caller sets backend.name. A device number that is out of
     * range is MTPOOL_UNAVAILABLE, like a missing driver. */
    mtpool_status (*open)(int device, const struct mtp_place_options *options,
                          struct mtp_place *place);
};

/* One place, with "the current device" resolved. */
struct mtp_place_id {
    const struct mtp_place_kind *kind;
    int device;                     /* -1 for a kind without numbers */
    char name[MTP_PLACE_NAME_SIZE]; /* "host", "cuda:1" */
};

/* Every kind, then NULL. */
extern const struct mtp_place_kind *const mtp_place_kinds[];

/* On failure the cause is noted. */
mtpool_status mtp_place_resolve(const char *text, struct mtp_place_id *id);

#endif
