/* Hooks that exist only in a library compiled with MTP_TESTING. */
#ifndef MTP_BASE_TESTING_H
#define MTP_BASE_TESTING_H

#include <stdbool.h>

#ifdef MTP_TESTING

/* Marks a point at which a step of another thread could matter, so that a test can yield there. */
void mtp_race_point(void);
/* Called before every allocation of metadata, so that a test can make it fail. */
bool mtp_metadata_must_fail(void);

#else

static inline void mtp_race_point(void)
{
}

static inline bool mtp_metadata_must_fail(void)
{
    return false;
}

#endif
#endif
