/* The options of the drop-in's pools. */
#ifndef MTP_INTERPOSER_SETTINGS_H
#define MTP_INTERPOSER_SETTINGS_H

#include "interposer/contexts.h"

#include <mtpool/backend.h>

/* Creates a pool with the drop-in's defaults and the environment's options. Bad options must not
 * stop a program that runs without this library, so they are reported and ignored. Returns NULL if
 * the pool cannot be created even then. */
mtpool *mtp_create_with_settings(const mtpool_backend *backend, void *backend_context,
                                 const struct mtp_context *context, enum mtp_memory_kind kind);

#endif
