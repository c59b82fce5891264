#include "tool/remote.h"

#include "control/protocol.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    /* If the program closes the control socket, the library opens a new one, but a client that was
     * waiting is reset. So the client tries again. */
    MOST_TRIES = 3,
    MICROSECONDS_BETWEEN_TRIES = 100000
};

pid_t parse_process_id(const char *text)
{
    uint64_t number;
    if (!parse_number(text, &number) || number == 0 || number > INT_MAX)
        give_up("\"%s\" is not a process id", text);
    return (pid_t)number;
}

/* Returns the id that the process has in its own PID namespace, which is in the socket's name. */
static pid_t own_id_of(pid_t process)
{
    char *path = new_text("/proc/%d/status", process);
    FILE *status = fopen(path, "re");
    free(path);
    for (char line[512]; status && fgets(line, sizeof line, status);)
        if (strncmp(line, "NSpid:\t", strlen("NSpid:\t")) == 0)
            process = (pid_t)strtol(strrchr(line, '\t'), NULL, 10);
    if (status)
        fclose(status);
    return process;
}

/* Any process can bind any abstract name, so this asks the kernel who is listening. It returns the
 * connected socket, or -1 if that is not the wanted process. */
static int connect_by_name(const struct remote *remote, pid_t own_id, unsigned name)
{
    int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (connection < 0)
        give_up("cannot make a socket: %s", strerror(errno));
    struct sockaddr_un address;
    socklen_t length = mtp_socket_address(own_id, name, &address);
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (connect(connection, (struct sockaddr *)&address, length) == 0 &&
        getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
        peer.pid == remote->process)
        return connection;
    close(connection);
    return -1;
}

static int connect_to(const struct remote *remote)
{
    pid_t own_id = own_id_of(remote->process);
    int connection = -1;
    for (unsigned name = 0; name < MTP_SOCKET_NAMES && connection < 0; name++)
        connection = connect_by_name(remote, own_id, name);
    return connection;
}

/* Reads until the connection ends. A zero byte is always added after the text. */
static char *read_reply(const struct remote *remote, int connection, size_t *length)
{
    char *reply = NULL;
    size_t capacity = 0;
    for (*length = 0;;) {
        reply = grow_array(reply, &capacity, *length + BUFSIZ, 1);
        struct pollfd readable = {.fd = connection, .events = POLLIN};
        if (poll(&readable, 1, (int)fmin(remote->timeout * 1000, INT_MAX)) == 0)
            give_up("process %d has not answered in %g seconds; it may be stopped, or have no "
                    "descriptor left",
                    remote->process, remote->timeout);
        ssize_t got = recv(connection, reply + *length, capacity - *length - 1, 0);
        if (got > 0)
            *length += (size_t)got;
        else if (got == 0 || errno != EAGAIN)
            return reply;
    }
}

static char *unwrap(const struct remote *remote, char *reply, size_t length)
{
    if (reply[length - 1] != '\0')
        give_up("process %d broke off its answer", remote->process);
    if (strncmp(reply, MTP_REPLY_ERROR, strlen(MTP_REPLY_ERROR)) == 0)
        give_up("process %d: %s", remote->process, reply + strlen(MTP_REPLY_ERROR));
    if (strncmp(reply, MTP_REPLY_OK, strlen(MTP_REPLY_OK)) != 0)
        give_up("process %d gave an answer that this version cannot read", remote->process);
    return memmove(reply, reply + strlen(MTP_REPLY_OK), length - strlen(MTP_REPLY_OK));
}

char *ask_process(const struct remote *remote, const char *verb, const char *argument)
{
    size_t size;
    return ask_process_for_bytes(remote, verb, argument, &size);
}

char *ask_process_for_bytes(const struct remote *remote, const char *verb, const char *argument,
                            size_t *answer_size)
{
    char request[MTP_LONGEST_REQUEST];
    int size = 1 + snprintf(request, sizeof request, "%s%c%s%c%s", verb, '\0',
                            remote->pool ? remote->pool : "", '\0', argument);
    if (size > MTP_LONGEST_REQUEST)
        give_up("the request is too long: %d bytes, and the most is %d", size, MTP_LONGEST_REQUEST);
    int connection = -1;
    for (int try = 0; try < MOST_TRIES; try++) {
        if (kill(remote->process, 0) != 0 && errno == ESRCH)
            give_up("there is no process %d", remote->process);
        if ((connection = connect_to(remote)) >= 0) {
            /* If this fails, the process has already said why. */
            send(connection, request, (size_t)size, MSG_NOSIGNAL);
            size_t length;
            char *reply = read_reply(remote, connection, &length);
            close(connection);
            if (length) {
                *answer_size = length - strlen(MTP_REPLY_OK) - 1;
                return unwrap(remote, reply, length);
            }
            free(reply);
        }
        usleep(MICROSECONDS_BETWEEN_TRIES);
    }
    if (connection >= 0)
        give_up("process %d hung up without an answer", remote->process);
    give_up("process %d has no control socket: it needs the option control=on, as in "
            "MTPOOL_MALLOC=control=on, and this command must be in its network namespace",
            remote->process);
}
