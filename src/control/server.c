#include "control/server.h"

#include "base/daemon.h"
#include "cache/thread.h"
#include "control/commands.h"
#include "control/protocol.h"
#include "report/records.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_CLIENTS = 32,
    MILLISECONDS_PER_CHECK = 5 /* at a command that runs aside */
};

#define REQUEST_TIMEOUT (5 * MTP_SECOND) /* for all of it */
#define READER_TIMEOUT (30 * MTP_SECOND) /* for each part of a reply */

/* It is sending its request until it has a reply. All zeroes is an empty seat. */
struct client {
    _Atomic bool is_aside; /* meanwhile the rest is the command's thread's */
    struct mtp_fd socket;
    mtp_deadline deadline;
    uint64_t arrival;         /* 1 for the first client, and so on */
    struct mtp_records reply; /* of bytes */
    size_t sent;
    size_t received;
    struct mtp_command command;
    char request[MTP_LONGEST_REQUEST];
};

static struct client clients[MOST_CLIENTS];
static uint64_t arrivals;
static bool lacks_fds; /* so a waiting client would wake the thread at once, for ever */

mtpool_status mtp_server_listen(struct mtp_fd *listener)
{
    int made = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int error = errno;
    if (made >= 0) {
        *listener = mtp_fd_keep(made);
        error = EADDRINUSE;
    }
    for (unsigned name = 0; name < MTP_SOCKET_NAMES && error == EADDRINUSE; name++) {
        struct sockaddr_un address;
        socklen_t length = mtp_socket_address(getpid(), name, &address);
        if (bind(listener->number, (struct sockaddr *)&address, length) == 0 &&
            listen(listener->number, SOMAXCONN) == 0)
            return MTPOOL_OK;
        error = errno;
    }
    mtp_fd_close(listener);
    return mtp_note_cause(MTPOOL_UNAVAILABLE, "cannot make the control socket: %s",
                          mtp_os_describe_error(error));
}

/* ---- One client ---- */

static void vacate(struct client *client)
{
    mtp_fd_close(&client->socket);
    client->reply = (struct mtp_records){0};
    client->deadline = client->sent = client->received = 0;
}

/* The load pairs with the store in answer_aside(), as do the others of that flag. */
static bool needs_attention(const struct client *client)
{
    return !load_acquire(&client->is_aside) && client->deadline;
}

static void hang_up(struct client *client)
{
    /* A child that has just been forked may still have a copy. */
    if (mtp_fd_is_ours(&client->socket))
        shutdown(client->socket.number, SHUT_RDWR);
    mtp_records_destroy(&client->reply);
    vacate(client);
}

/* A reply this short fits the socket's empty buffer. */
static void send_error(int socket, const char *reason)
{
    char reply[sizeof MTP_REPLY_ERROR + MTP_MESSAGE_SIZE];
    snprintf(reply, sizeof reply, MTP_REPLY_ERROR "%s", reason);
    send(socket, reply, strlen(reply) + 1, MSG_NOSIGNAL);
}

static void refuse(struct client *client, const char *reason)
{
    if (mtp_fd_is_ours(&client->socket))
        send_error(client->socket.number, reason);
    hang_up(client);
}

static void answer(struct client *client)
{
    client->reply.record_size = 1;
    mtp_records_add_text(&client->reply, MTP_REPLY_OK, strlen(MTP_REPLY_OK));
    mtpool_status status = mtp_command_run(client->command, mtp_records_add_text, &client->reply);
    mtp_records_add_text(&client->reply, "", 1);
    client->deadline = mtp_deadline_in(READER_TIMEOUT);
    if (status != MTPOOL_OK)
        refuse(client, mtpool_last_error());
    else if (client->reply.is_incomplete)
        refuse(client, "no host memory for the reply");
}

static void *answer_aside(void *client)
{
    mtp_thread_never_enrol();
    answer(client);
    store_release(&((struct client *)client)->is_aside, false);
    return NULL;
}

static void begin_answer(struct client *client)
{
    if (mtp_command_may_wait(client->command)) {
        store_relaxed(&client->is_aside, true);
        if (mtp_start_daemon(answer_aside, client, NULL) == 0)
            return;
        store_relaxed(&client->is_aside, false);
    }
    answer(client);
}

/* False while a field has not ended. */
static bool split_request(struct client *client)
{
    const char **fields[] = {&client->command.verb, &client->command.pool,
                             &client->command.argument};
    const char *next = client->request;
    for (size_t i = 0; i < countof(fields); i++) {
        const char *end = memchr(next, '\0', (size_t)(client->request + client->received - next));
        if (!end)
            return false;
        *fields[i] = next;
        next = end + 1;
    }
    return true;
}

static void receive(struct client *client)
{
    ssize_t length = recv(client->socket.number, client->request + client->received,
                          sizeof client->request - client->received, 0);
    bool has_ended = length == 0 || (length < 0 && errno != EAGAIN);
    client->received += length > 0 ? (size_t)length : 0;
    if (split_request(client))
        begin_answer(client);
    else if (client->received == sizeof client->request)
        refuse(client, "the request is too long");
    else if (has_ended || mtp_deadline_has_passed(client->deadline))
        refuse(client, "the request is incomplete");
}

static void send_reply(struct client *client)
{
    ssize_t length = send(client->socket.number, (char *)client->reply.items + client->sent,
                          client->reply.count - client->sent, MSG_NOSIGNAL);
    if (length > 0) {
        client->sent += (size_t)length;
        client->deadline = mtp_deadline_in(READER_TIMEOUT);
    }
    if ((length < 0 && errno != EAGAIN) || client->sent == client->reply.count ||
        mtp_deadline_has_passed(client->deadline))
        hang_up(client);
}

static void attend(struct client *client)
{
    if (!client->reply.count && mtp_fd_is_ours(&client->socket))
        receive(client);
    if (!needs_attention(client))
        return;
    if (!mtp_fd_is_ours(&client->socket))
        hang_up(client);
    else if (client->reply.count)
        send_reply(client);
}

/* ---- All of them ---- */

/* A process that can take other privileges back is not its present user's alone. */
static bool is_trusted(int socket)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    uid_t real;
    uid_t effective;
    uid_t saved;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
           getresuid(&real, &effective, &saved) == 0 &&
           (peer.uid == 0 || (peer.uid == real && peer.uid == effective && peer.uid == saved));
}

/* The clock is coarse, so a whole burst of clients can have one deadline. */
static bool is_due_before(const struct client *client, const struct client *other)
{
    return client->deadline != other->deadline ? client->deadline < other->deadline
                                               : client->arrival < other->arrival;
}

/* An empty one, or else that of the client which is due to go first. NULL if all are aside. */
static struct client *choose_seat(void)
{
    struct client *seat = NULL;
    for (struct client *client = clients; client < clients + MOST_CLIENTS; client++)
        if (!load_acquire(&client->is_aside) && (!seat || is_due_before(client, seat)))
            seat = client;
    return seat;
}

static void admit(int listener)
{
    int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    lacks_fds = socket < 0 && errno != EAGAIN;
    if (socket < 0)
        return;
    struct client *client = choose_seat();
    if (!client || !is_trusted(socket)) {
        send_error(socket,
                   client ? "permission denied: only its own user and root may control the process"
                          : "too many requests are waiting for a device");
        close(socket);
        return;
    }
    hang_up(client);
    client->socket = mtp_fd_keep(socket);
    client->deadline = mtp_deadline_in(REQUEST_TIMEOUT);
    client->arrival = ++arrivals;
}

void mtp_server_wait(const struct mtp_fd *listener, uint64_t nanoseconds)
{
    struct pollfd watched[1 + MOST_CLIENTS];
    nfds_t count = 0;
    if (!lacks_fds && mtp_fd_is_ours(listener))
        watched[count++] = (struct pollfd){.fd = listener->number, .events = POLLIN};
    for (struct client *client = clients; client < clients + MOST_CLIENTS; client++) {
        if (!needs_attention(client))
            continue;
        watched[count++] = (struct pollfd){.fd = client->socket.number,
                                           .events = client->reply.count ? POLLOUT : POLLIN};
        nanoseconds = min_size(nanoseconds, MTP_LONGEST_WAITING_SLEEP); /* it has a deadline */
    }
    int milliseconds =
        mtp_server_is_busy() ? MILLISECONDS_PER_CHECK : (int)(nanoseconds / MTP_MILLISECOND) + 1;
    /* It refuses more descriptors than RLIMIT_NOFILE, which a sandbox may lower to 0. */
    if (poll(watched, count, milliseconds) < 0)
        poll(NULL, 0, milliseconds);
}

void mtp_server_serve(const struct mtp_fd *listener)
{
    if (mtp_fd_is_ours(listener))
        admit(listener->number);
    for (struct client *client = clients; client < clients + MOST_CLIENTS; client++)
        if (needs_attention(client))
            attend(client);
}

bool mtp_server_is_busy(void)
{
    for (struct client *client = clients; client < clients + MOST_CLIENTS; client++)
        if (load_acquire(&client->is_aside))
            return true;
    return false;
}

void mtp_server_hang_up(void)
{
    for (struct client *client = clients; client < clients + MOST_CLIENTS; client++) {
        if (client->reply.count && mtp_fd_is_ours(&client->socket))
            send_reply(client);
        hang_up(client);
    }
}

/* A reply may have been half way through growing, so its memory is left. */
void mtp_server_after_fork(void)
{
    for (struct client *client = clients; client < clients + MOST_CLIENTS; client++) {
        store_relaxed(&client->is_aside, false);
        vacate(client);
    }
}
