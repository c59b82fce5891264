/* Many clients against examples/echo/server, on sockets of the test's own. */
#include "support/checks.h"
#include "support/random.h"
#include "support/threads.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    CLIENTS = 64,
    MESSAGES = 50,
    LONGEST = 48 << 10, /* three of the server's buffers */
    EXIT_NO_IO_URING = 77
};

enum tenant {
    MODEST,
    GREEDY,
    TENANTS
};

static char folder[] = "/tmp/mtpool-echo-XXXXXX";
static struct sockaddr_un addresses[TENANTS];
static pid_t server;
static FILE *server_output;
static atomic_size_t bytes_sent;

static int await_server(void)
{
    int status;
    CHECK_EQ(waitpid(server, &status, 0), server);
    fclose(server_output);
    CHECK_EQ(rmdir(folder), 0);
    CHECK(WIFEXITED(status));
    return WEXITSTATUS(status);
}

static void start_server(void)
{
    struct rlimit locked;
    CHECK_EQ(getrlimit(RLIMIT_MEMLOCK, &locked), 0);
    if (geteuid() != 0 && locked.rlim_cur < 8 * MIB)
        tap_skip("RLIMIT_MEMLOCK is below the usual 8 MiB");

    int ends[2];
    CHECK(mkdtemp(folder) && pipe(ends) == 0);
    for (int i = 0; i < TENANTS; i++) {
        addresses[i].sun_family = AF_UNIX;
        snprintf(addresses[i].sun_path, sizeof addresses[i].sun_path, "%s/socket%d", folder, i);
    }
    server = fork();
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGTERM); /* a failed case leaves no server behind */
        dup2(ends[1], STDOUT_FILENO);
        execl(SERVER, SERVER, addresses[MODEST].sun_path, addresses[GREEDY].sun_path, NULL);
        _exit(EXIT_FAILURE);
    }
    close(ends[1]);
    server_output = fdopen(ends[0], "r");
    CHECK(server > 0 && server_output);

    char greeting[256];
    for (int i = 0; i < TENANTS; i++) {
        if (fgets(greeting, sizeof greeting, server_output))
            continue;
        CHECK_EQ(await_server(), EXIT_NO_IO_URING);
        tap_skip("the kernel refuses io_uring");
    }
}

static void stop_server(void)
{
    char wanted[80], summary[256];
    snprintf(wanted, sizeof wanted, "echoed %zu bytes; 0 still allocated", (size_t)bytes_sent);
    kill(server, SIGTERM);
    CHECK_CONTAINS(fgets(summary, sizeof summary, server_output), wanted);
    CHECK_EQ(await_server(), EXIT_SUCCESS);
}

static int connect_client(enum tenant tenant)
{
    int client = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(client >= 0 &&
          connect(client, (struct sockaddr *)&addresses[tenant], sizeof *addresses) == 0);
    return client;
}

static void exchange(int client, uint64_t *random)
{
    char message[LONGEST], reply[LONGEST];
    size_t size = random_size(random, 1, LONGEST);
    for (size_t i = 0; i < size; i++)
        message[i] = (char)random_next(random);
    CHECK_EQ(send(client, message, size, MSG_NOSIGNAL), size);
    CHECK_EQ(recv(client, reply, size, MSG_WAITALL), size);
    CHECK(memcmp(message, reply, size) == 0);
    bytes_sent += size;
}

static void talk(void *clients, size_t index)
{
    int client = ((int *)clients)[index];
    uint64_t random = random_seed(index);
    for (size_t i = 0; i < MESSAGES; i++)
        exchange(client, &random);
    close(client);
}

static void every_client_gets_its_own_bytes_back(void)
{
    start_server();
    int clients[CLIENTS];
    for (size_t i = 0; i < CLIENTS; i++)
        clients[i] = connect_client(MODEST);
    run_threads(CLIENTS, talk, clients);
    stop_server();
}

static void stopping_with_clients_connected_loses_no_block(void)
{
    start_server();
    uint64_t random = random_seed(0);
    for (size_t i = 0; i < CLIENTS; i++)
        exchange(connect_client(MODEST), &random);
    stop_server();
}

/* Opens a connection, which stays open. False if the server answers it with an error. */
static bool is_served(enum tenant tenant)
{
    int client = connect_client(tenant);
    char reply[80] = "";
    send(client, "!", 1, MSG_NOSIGNAL); /* this fails if the server has already hung up */
    CHECK(recv(client, reply, sizeof reply - 1, 0) > 0);
    if (strcmp(reply, "!") == 0) {
        bytes_sent++;
        return true;
    }
    CHECK_CONTAINS(reply, "error: you are over your quota\n");
    close(client);
    return false;
}

static void a_greedy_tenant_gets_errors_while_others_are_served(void)
{
    start_server();
    size_t connections = 0;
    while (is_served(GREEDY))
        CHECK_LE(++connections, 2 * MIB / (16 * KIB));
    CHECK_GE(connections, CLIENTS);

    /* A connection is without its buffer between two messages, so another may take its place. */
    uint64_t random = random_seed(0);
    size_t errors = 0;
    for (size_t i = 0; i < CLIENTS / 4; i++) {
        exchange(connect_client(MODEST), &random);
        errors += !is_served(GREEDY);
    }
    CHECK_GE(errors, 1);
    stop_server();
}

TAP_MAIN(TAP_CASE(every_client_gets_its_own_bytes_back),
         TAP_CASE(stopping_with_clients_connected_loses_no_block),
         TAP_CASE(a_greedy_tenant_gets_errors_while_others_are_served))
