#include "control/server.h"

#include "base/assert.h"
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
    MILLISECONDS_PER_CHECK = 5 /* how often to check on a worker thread */
};

#define REQUEST_TIMEOUT (5 * MTP_SECOND) /* for the whole request */
#define READER_TIMEOUT (30 * MTP_SECOND) /* for each part of a reply */

/* A slot for one connection. A client is still sending its request while `reply` is empty. A slot
 * whose deadline is 0 is free. */
struct client {
    _Atomic bool has_worker; /* While this is set, a worker thread owns the other members. */
    struct mtp_fd socket;
    mtp_deadline deadline;
    uint64_t arrival;         /* 1 for the first client, and so on */
    struct mtp_records reply; /* an array of bytes */
    size_t sent;
    size_t received;
    struct mtp_command command;
    char request[MTP_LONGEST_REQUEST];
};

static struct client clients[MOST_CLIENTS];
static uint64_t arrivals;
/* Set when accept() fails, usually for lack of file descriptors. The listener is then left out of
 * poll(), which would otherwise return immediately every time. */
static bool lacks_fds;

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

static void clear_slot(struct client *client)
{
    mtp_fd_close(&client->socket);
    client->reply = (struct mtp_records){0};
    client->deadline = client->sent = client->received = 0;
}

/* Whether the slot has a client that the service thread may touch. This load, like the other
 * acquiring loads of the flag, pairs with the store in answer_in_worker(). */
static bool needs_attention(const struct client *client)
{
    return !load_acquire(&client->has_worker) && client->deadline;
}

static void hang_up(struct client *client)
{
    /* Closing is not enough, because a newly forked child may still have a copy of the socket. */
    if (mtp_fd_is_ours(&client->socket))
        shutdown(client->socket.number, SHUT_RDWR);
    mtp_records_destroy(&client->reply);
    clear_slot(client);
}

/* An error reply always fits in the socket's empty buffer, so one send() is enough. */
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

/* Runs the client's command and buffers the reply. After a failure it sends the error and hangs
 * up. */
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

static void *answer_in_worker(void *client)
{
    mtp_thread_never_register();
    answer(client);
    store_release(&((struct client *)client)->has_worker, false);
    return NULL;
}

/* A command that may wait gets a worker thread. If none can be started, the command runs here. */
static void begin_answer(struct client *client)
{
    if (mtp_command_may_wait(client->command)) {
        store_relaxed(&client->has_worker, true);
        if (mtp_start_daemon(answer_in_worker, client, NULL) == 0)
            return;
        store_relaxed(&client->has_worker, false);
    }
    answer(client);
}

/* Splits the request into its fields. Returns false if the request is not complete yet. */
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

/* Makes whatever progress is possible without blocking. The program may have closed the socket and
 * reused its number, so each step first checks that the socket is still ours. */
static void serve_client(struct client *client)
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

/* ---- All clients ---- */

/* The peer must be root, or match the real, effective and saved user ids. A process that could
 * regain other privileges must not be controlled by its current user. */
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

/* The clock is coarse, so a burst of clients can share a deadline. The order of arrival breaks
 * ties. */
static bool is_due_before(const struct client *client, const struct client *other)
{
    return client->deadline != other->deadline ? client->deadline < other->deadline
                                               : client->arrival < other->arrival;
}

/* Returns a free slot, or else the slot of the client that will time out first, which is then
 * evicted. Returns NULL if every slot belongs to a worker thread. */
static struct client *choose_slot(void)
{
    struct client *slot = NULL;
    for (struct client *client = clients; client < clients + MOST_CLIENTS; client++)
        if (!load_acquire(&client->has_worker) && (!slot || is_due_before(client, slot)))
            slot = client;
    return slot;
}

static void accept_client(int listener)
{
    int socket = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    lacks_fds = socket < 0 && errno != EAGAIN;
    if (socket < 0)
        return;
    struct client *client = choose_slot();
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
        /* Wake up in time to enforce the client's deadline. */
        nanoseconds = min_size(nanoseconds, MTP_LONGEST_WAITING_SLEEP);
    }
    int milliseconds =
        mtp_server_is_busy() ? MILLISECONDS_PER_CHECK : (int)(nanoseconds / MTP_MILLISECOND) + 1;
    /* poll() rejects more file descriptors than RLIMIT_NOFILE, which a sandbox may lower to 0. In
     * that case, just sleep. */
    if (poll(watched, count, milliseconds) < 0)
        poll(NULL, 0, milliseconds);
}

void mtp_server_serve(const struct mtp_fd *listener)
{
    if (mtp_fd_is_ours(listener))
        accept_client(listener->number);
    for (struct client *client = clients; client < clients + MOST_CLIENTS; client++)
        if (needs_attention(client))
            serve_client(client);
}

bool mtp_server_is_busy(void)
{
    for (struct client *client = clients; client < clients + MOST_CLIENTS; client++)
        if (load_acquire(&client->has_worker))
            return true;
    return false;
}

void mtp_server_hang_up(void)
{
    for (struct client *client = clients; client < clients + MOST_CLIENTS; client++) {
        if (client->reply.count && mtp_fd_is_ours(&client->socket))
            send_reply(client);
        MTP_ASSERT(!load_relaxed(&client->has_worker));
        hang_up(client);
    }
}

/* The fork may have interrupted the growth of a reply's buffer, so the buffers are leaked. */
void mtp_server_after_fork(void)
{
    for (struct client *client = clients; client < clients + MOST_CLIENTS; client++) {
        store_relaxed(&client->has_worker, false);
        clear_slot(client);
    }
}
