/* What `mtpool ctl` and a process say to each other, on a stream socket.
 *
 * The socket's name is in the abstract namespace, so it needs no folder, and goes with the process
 * however that ends. Such a name has no permissions: each side checks the other's credentials.
 *
 *   request   VERB \0 POOL \0 ARGUMENT \0      the last two may be empty
 *   reply     "ok\n" or "error\n", then text, then \0
 *
 *   report    the argument is "text", "json" or "prometheus"
 *   profile   the argument may have the words "peak" and "protobuf"; the second gives a binary
 *             answer, in which \0 can also come before the end
 *   trim
 *   set       the argument is options
 *   top       lines of "NAME NUMBER", "band POWER BLOCKS BYTES" and "pool TITLE"; a profile */
#ifndef MTP_CONTROL_PROTOCOL_H
#define MTP_CONTROL_PROTOCOL_H

#include <stddef.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#define MTP_REPLY_OK "ok\n"
#define MTP_REPLY_ERROR "error\n"

enum {
    MTP_LONGEST_REQUEST = 4096,
    /* A process takes the first name that is free: containers may share a network namespace, and
     * each have a process 1. */
    MTP_SOCKET_NAMES = 16
};

/* Returns the length of the address. */
static inline socklen_t mtp_socket_address(pid_t process, unsigned name,
                                           struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "mtpool.%d.%u",
                          (int)process, name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

#endif
