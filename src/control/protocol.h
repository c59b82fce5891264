/* The protocol between `mtpool ctl` and a process, over a Unix stream socket.
 *
 * The socket's name is in the abstract namespace, so it needs no directory and disappears however
 * the process ends. Such a name has no file permissions, so each side checks the other's
 * credentials.
 *
 *   request   VERB \0 POOL \0 ARGUMENT \0      (POOL and ARGUMENT may be empty)
 *   reply     "ok\n" or "error\n", then text, then \0
 *
 * The verbs are:
 *
 *   report    The argument is "text", "json" or "prometheus".
 *   profile   The argument may contain the words "peak" and "protobuf". With "protobuf" the
 *             reply is binary, and may contain \0 before its end.
 *   trim      There is no argument.
 *   set       The argument is a string of options.
 *   top       The reply has lines of the forms "pool TITLE", "NAME NUMBER" and
 *             "band POWER BLOCKS BYTES", followed by a profile. */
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
    /* A process binds the first free name of this many. One name for each process id is not enough,
     * because containers may share a network namespace and each have a process 1. */
    MTP_SOCKET_NAMES = 16
};

/* Fills in the address of a process's socket number `name`, and returns the address's length. */
static inline socklen_t mtp_socket_address(pid_t process, unsigned name,
                                           struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "mtpool.%d.%u",
                          (int)process, name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

#endif
