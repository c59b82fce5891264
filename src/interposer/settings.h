/* The options of the drop-in's pools. */
#ifndef MTP_INTERPOSER_SETTINGS_H
#define MTP_INTERPOSER_SETTINGS_H

#include "interposer/contexts.h"

#include <mtpool/backend.h>

/* Creates a pool with the drop-in's defaults and the environment's options. Options that are
 * refused are reported and left out, since they must not stop a program that runs without them.
 * `total` is the size of the device, or of the host's memory. */
mtpool *mtp_create_with_settings(const mtpool_backend *backend, void *backend_context,
                                 const struct mtp_context *context, enum mtp_memory_kind kind,
                                 size_t total);

#endif
