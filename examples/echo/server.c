/* An echo server with a Unix socket for each tenant, and a ring for each thread. Every read and
 * write is a fixed one. All that a message needs comes from its connection's region, and is freed
 * in one call. Connections and their regions are charged to the tenant's account, so a tenant that
 * opens too many gets an error while the others are still served. It runs until SIGINT or SIGTERM.
 */
#include "registered.h"

#include <mtpool/resource.h>

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    THREADS = 2,
    MAX_TENANTS = 16,
    RING_ENTRIES = 256,
    BUFFER_SIZE = 16 << 10,
    EXIT_NO_IO_URING = 77
};

/* The user data of a request is a tenant's index for an accept, one of these, or a connection. */
enum {
    SIGNALLED = MAX_TENANTS,
    CANCELLED
};

struct tenant {
    int listener;
    mtpool_account *account;
};

/* It has one request in flight: a read while `received` is 0, and else a write. */
struct message {
    char *buffer;
    unsigned received;
    unsigned sent;
};

struct connection {
    int socket;
    mtpool_account *account;
    mtpool_region *region;
    struct message *message;
};

struct worker {
    struct io_uring *ring;
    unsigned in_flight;
    bool stopping;
};

static mtpool *pool;
static struct tenant tenants[MAX_TENANTS];
static size_t tenant_count;
static int signals;
static atomic_ullong echoed;

__attribute__((noreturn)) static void die(const char *what, const char *why, int status)
{
    fprintf(stderr, "%s: %s\n", what, why);
    exit(status);
}

static struct io_uring_sqe *new_request(struct worker *worker, uintptr_t user_data)
{
    struct io_uring_sqe *request;
    while (!(request = io_uring_get_sqe(worker->ring)))
        io_uring_submit(worker->ring);
    io_uring_sqe_set_data64(request, user_data);
    worker->in_flight++;
    return request;
}

static void hang_up(struct connection *connection)
{
    close(connection->socket);
    if (connection->region)
        mtpool_region_destroy(connection->region);
    mtpool_account_free(connection->account, connection);
}

/* Tells a client why the latest allocation failed. It never waits for one that does not read. */
static void send_error(int socket)
{
    const char *line = mtpool_last_refusing_account() ? "error: you are over your quota\n"
                                                      : "error: the server is out of memory\n";
    send(socket, line, strlen(line), MSG_DONTWAIT);
}

/* Frees the last one. */
static struct message *new_message(mtpool_region *region)
{
    mtpool_region_reset(region);
    struct message *message =
        mtpool_region_alloc(region, sizeof *message, _Alignof(struct message));
    char *buffer = message ? mtpool_region_alloc(region, BUFFER_SIZE, 0) : NULL;
    if (!buffer)
        return NULL;
    *message = (struct message){.buffer = buffer};
    return message;
}

static void receive(struct worker *worker, struct connection *connection)
{
    if (!connection->region || !(connection->message = new_message(connection->region))) {
        send_error(connection->socket);
        hang_up(connection);
        return;
    }
    char *buffer = connection->message->buffer;
    io_uring_prep_read_fixed(new_request(worker, (uintptr_t)connection), connection->socket, buffer,
                             BUFFER_SIZE, 0, registered_index(pool, buffer));
}

static void send_rest(struct worker *worker, struct connection *connection)
{
    const struct message *message = connection->message;
    const char *rest = message->buffer + message->sent;
    io_uring_prep_write_fixed(new_request(worker, (uintptr_t)connection), connection->socket, rest,
                              message->received - message->sent, 0, registered_index(pool, rest));
}

static void on_transfer(struct worker *worker, struct connection *connection, int result)
{
    if (result <= 0 || worker->stopping) {
        hang_up(connection);
        return;
    }
    struct message *message = connection->message;
    if (message->received) {
        message->sent += (unsigned)result;
    } else {
        message->received = (unsigned)result;
        echoed += (unsigned)result;
    }
    if (message->sent < message->received)
        send_rest(worker, connection);
    else
        receive(worker, connection);
}

static void accept_next(struct worker *worker, size_t tenant)
{
    io_uring_prep_accept(new_request(worker, tenant), tenants[tenant].listener, NULL, NULL, 0);
}

static void on_accept(struct worker *worker, size_t tenant, int socket)
{
    if (!worker->stopping)
        accept_next(worker, tenant);
    if (socket < 0)
        return;
    if (worker->stopping) {
        close(socket);
        return;
    }
    mtpool_account *account = tenants[tenant].account;
    struct connection *connection = mtpool_account_alloc(account, sizeof *connection);
    if (!connection) {
        send_error(socket);
        close(socket);
        return;
    }
    *connection = (struct connection){
        .socket = socket, .account = account, .region = mtpool_account_region_create(account)};
    receive(worker, connection);
}

static void *serve(void *ring)
{
    struct worker worker = {.ring = ring};
    io_uring_prep_poll_add(new_request(&worker, SIGNALLED), signals, POLLIN);
    for (size_t tenant = 0; tenant < tenant_count; tenant++)
        accept_next(&worker, tenant);

    while (worker.in_flight) {
        int submitted = io_uring_submit_and_wait(ring, 1);
        if (submitted < 0 && submitted != -EINTR)
            die("io_uring_enter", strerror(-submitted), EXIT_FAILURE);

        struct io_uring_cqe *done;
        while (io_uring_peek_cqe(ring, &done) == 0) {
            struct io_uring_cqe event = *done;
            io_uring_cqe_seen(ring, done);
            worker.in_flight--;
            if (event.user_data < MAX_TENANTS) {
                on_accept(&worker, event.user_data, event.res);
            } else if (event.user_data == SIGNALLED) {
                worker.stopping = true;
                io_uring_prep_cancel64(new_request(&worker, CANCELLED), 0, IORING_ASYNC_CANCEL_ANY);
            } else if (event.user_data != CANCELLED) {
                on_transfer(&worker, (struct connection *)(uintptr_t)event.user_data, event.res);
            }
        }
    }
    return NULL;
}

static int listen_at(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        die(path, strerror(ENAMETOOLONG), EXIT_FAILURE);
    memcpy(address.sun_path, path, strlen(path) + 1);
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, sizeof address) != 0 ||
        listen(listener, SOMAXCONN) != 0)
        die(path, strerror(errno), EXIT_FAILURE);
    return listener;
}

/* Its limit is enough for about 100 connections. */
static void add_tenant(const char *path)
{
    char options[64];
    snprintf(options, sizeof options, "name=tenant %zu,limit=2M", tenant_count + 1);
    mtpool_account *account = mtpool_account_create(pool, options);
    if (!account)
        die("no account", mtpool_last_error(), EXIT_FAILURE);
    tenants[tenant_count++] = (struct tenant){.listener = listen_at(path), .account = account};
    printf("listening on %s\n", path);
}

/* Nobody reads the descriptor, so every ring sees the signal. */
static void watch_signals(void)
{
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &stops, NULL);
    signal(SIGPIPE, SIG_IGN);
    signals = signalfd(-1, &stops, 0);
    if (signals < 0)
        die("signalfd", strerror(errno), EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 1 + MAX_TENANTS)
        die("usage", "server SOCKET..., with one for each of up to 16 tenants", EXIT_FAILURE);
    watch_signals();

    static struct io_uring rings[THREADS];
    for (unsigned i = 0; i < THREADS; i++) {
        int failure = io_uring_queue_init(RING_ENTRIES, &rings[i], 0);
        if (!failure)
            failure = io_uring_register_buffers_sparse(&rings[i], MAX_REGISTERED_CHUNKS);
        if (failure)
            die("the kernel refuses io_uring", strerror(-failure), EXIT_NO_IO_URING);
    }
    static struct registry registry = {.rings = rings, .ring_count = THREADS};
    pool = registered_pool_create(&registry);
    if (!pool)
        die("no pool", mtpool_last_error(), EXIT_FAILURE);

    for (int i = 1; i < argc; i++)
        add_tenant(argv[i]);
    fflush(stdout);
    pthread_t threads[THREADS];
    for (unsigned i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, serve, &rings[i]) != 0)
            abort();
    for (unsigned i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 1; i < argc; i++)
        unlink(argv[i]);

    mtpool_stats stats;
    mtpool_get_stats(pool, &stats, sizeof stats);
    printf("echoed %llu bytes; %zu still allocated; %zu KiB registered at the peak\n",
           (unsigned long long)echoed, stats.allocated, stats.peak_reserved >> 10);
    mtpool_destroy(pool);
    for (unsigned i = 0; i < THREADS; i++)
        io_uring_queue_exit(&rings[i]);
    return EXIT_SUCCESS;
}
