/* A writer for the gzip container (RFC 1952), which pprof's format requires. The data is stored
 * without compression, because zlib would allocate, and would have to be loaded into every
 * program. */
#ifndef MTP_PROFILE_GZIP_H
#define MTP_PROFILE_GZIP_H

#include <mtpool/mtpool.h>

struct mtp_gzip {
    mtpool_write_fn *write;
    void *context;
    uint32_t checksum;
    uint32_t total_size; /* modulo 2^32, as the format specifies */
    size_t buffered;
    unsigned char buffer[2048];
};

void mtp_gzip_begin(struct mtp_gzip *gzip, mtpool_write_fn *write, void *context);
void mtp_gzip_add(struct mtp_gzip *gzip, const void *bytes, size_t size);
void mtp_gzip_end(struct mtp_gzip *gzip);

#endif
