/* Makes a program find our functions when it looks up the driver's. */
#ifndef MTP_INTERPOSER_LOOKUP_H
#define MTP_INTERPOSER_LOOKUP_H

#include "interposer/driver.h"

/* Chooses the function that answers a call of dlsym() from the code at `caller`. */
mtp_dlsym_fn *mtp_route_dlsym(void *library, const char *symbol, const void *caller);

#endif
