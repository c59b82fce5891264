/* Pinned memory that we map ourselves and the driver only registers. With huge pages this is two to
 * three times as fast as the driver's own allocation. The caller must have entered a device. */
#ifndef MTP_BACKEND_PINNED_H
#define MTP_BACKEND_PINNED_H

#include "backend/driver.h"

mtpool_status mtp_pinned_alloc(const struct mtp_driver *driver, size_t size, void **base);
mtpool_status mtp_pinned_free(const struct mtp_driver *driver, void *base, size_t size);

#endif
