/* Checking a custom back end's table. */
#ifndef MTP_API_BACKEND_TABLE_H
#define MTP_API_BACKEND_TABLE_H

#include <mtpool/backend.h>

/* Copies and checks it. A failure notes its cause. */
mtpool_status mtp_read_backend(const mtpool_backend *given, mtpool_backend *backend);

#endif
