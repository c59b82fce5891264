/* The places "host" and "host-locked": ordinary and mlock()ed memory from the kernel. */
#ifndef MTP_BACKEND_HOST_H
#define MTP_BACKEND_HOST_H

#include "backend/place.h"

extern const struct mtp_place_kind mtp_host_kind;
extern const struct mtp_place_kind mtp_host_locked_kind;

#endif
