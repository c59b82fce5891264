/* The formats of a heap profile. */
#ifndef MTP_PROFILE_FORMATS_H
#define MTP_PROFILE_FORMATS_H

#include "profile/samples.h"

struct mtp_profile {
    struct mtp_sample_walk walk; /* not yet begun */
    uint64_t interval;           /* the mean bytes between samples that the profile states */
    mtpool_write_fn *write;
    void *context;
};

/* These two take no memory but stack, since a profile is most wanted when there is none. */
void mtp_profile_print_text(const struct mtp_profile *profile);
void mtp_profile_print_jemalloc(const struct mtp_profile *profile);

/* False if the kernel refuses memory for the tables. What has been written is then no use. */
bool mtp_profile_print_protobuf(const struct mtp_profile *profile);

#endif
