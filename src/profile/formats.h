/* The writers for each format of heap profile. */
#ifndef MTP_PROFILE_FORMATS_H
#define MTP_PROFILE_FORMATS_H

#include "profile/samples.h"

struct mtp_profile {
    struct mtp_sample_walk walk; /* not started yet; each pass works on a copy */
    uint64_t interval;           /* the mean bytes between samples, as stated in the profile */
    mtpool_write_fn *write;
    void *context;
};

/* These two use only the stack, because a profile is needed most when memory has run out. */
void mtp_profile_print_text(const struct mtp_profile *profile);
void mtp_profile_print_jemalloc(const struct mtp_profile *profile);

/* Returns false if the kernel refuses memory for the tables. The partial output is then
 * unusable. */
bool mtp_profile_print_protobuf(const struct mtp_profile *profile);

#endif
