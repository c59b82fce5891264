/* Validation of the function table of a custom back end. */
#ifndef MTP_API_BACKEND_TABLE_H
#define MTP_API_BACKEND_TABLE_H

#include <mtpool/backend.h>

/* Copies the caller's table into `backend` and validates it. A failure notes its cause. */
mtpool_status mtp_read_backend(const mtpool_backend *given, mtpool_backend *backend);

#endif
