#include "profile/gzip.h"

#include <endian.h>
#include <stdbool.h>

#define CRC_POLYNOMIAL UINT32_C(0xedb88320)

enum {
    BLOCK_HEADER_SIZE = 5 /* the buffer starts with room for this header */
};

void mtp_gzip_begin(struct mtp_gzip *gzip, mtpool_write_fn *write, void *context)
{
    /* The magic number, the method "deflate", no flags, no time, and the system "Unix". */
    static const unsigned char header[] = {0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3};
    *gzip = (struct mtp_gzip){
        .write = write, .context = context, .checksum = UINT32_MAX, .buffered = BLOCK_HEADER_SIZE};
    write(context, (const char *)header, sizeof header);
}

/* Writes a stored block of RFC 1951, whose header has a flag for the last block, the length, and
 * the complement of the length. */
static void write_block(struct mtp_gzip *gzip, bool is_last)
{
    size_t length = gzip->buffered - BLOCK_HEADER_SIZE;
    gzip->buffer[0] = is_last;
    gzip->buffer[1] = (unsigned char)length;
    gzip->buffer[2] = (unsigned char)(length >> 8);
    gzip->buffer[3] = (unsigned char)~length;
    gzip->buffer[4] = (unsigned char)(~length >> 8);
    gzip->write(gzip->context, (const char *)gzip->buffer, gzip->buffered);
    gzip->buffered = BLOCK_HEADER_SIZE;
}

void mtp_gzip_add(struct mtp_gzip *gzip, const void *bytes, size_t size)
{
    gzip->total_size += (uint32_t)size;
    for (const unsigned char *byte = bytes; size--; byte++) {
        if (gzip->buffered == sizeof gzip->buffer)
            write_block(gzip, false);
        gzip->buffer[gzip->buffered++] = *byte;
        gzip->checksum ^= *byte;
        for (int bit = 0; bit < 8; bit++)
            gzip->checksum = gzip->checksum >> 1 ^ (gzip->checksum & 1 ? CRC_POLYNOMIAL : 0);
    }
}

void mtp_gzip_end(struct mtp_gzip *gzip)
{
    write_block(gzip, true);
    const uint32_t trailer[] = {htole32(~gzip->checksum), htole32(gzip->total_size)};
    gzip->write(gzip->context, (const char *)trailer, sizeof trailer);
}
