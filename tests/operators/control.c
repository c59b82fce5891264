/* The control socket of this very process, and report files. unmodified.sh has the command. */
#include "control/protocol.h"
#include "support/checks.h"
#include "support/process.h"
#include "support/text.h"
#include "support/threads.h"

#include <mtpool/backend.h>
#include <mtpool/resource.h>

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REPORT "report\0\0text"

/* -1 if the process has no socket. */
static int connect_to(pid_t process)
{
    for (unsigned name = 0; name < MTP_SOCKET_NAMES; name++) {
        struct sockaddr_un address;
        socklen_t length = mtp_socket_address(process, name, &address);
        int connection = socket(AF_UNIX, SOCK_STREAM, 0);
        if (connect(connection, (struct sockaddr *)&address, length) == 0)
            return connection;
        close(connection);
    }
    return -1;
}

/* The start of it. */
static const char *read_reply(int connection)
{
    static char reply[4096];
    ssize_t length = recv(connection, reply, sizeof reply - 1, MSG_WAITALL);
    reply[length < 0 ? 0 : length] = '\0';
    close(connection);
    return reply;
}

static const char *ask(pid_t process, const char *request, size_t size)
{
    int connection = connect_to(process);
    send(connection, request, size, MSG_NOSIGNAL);
    return read_reply(connection);
}

#define ASK(request) ask(getpid(), request, sizeof(request))

static void it_is_there_only_while_a_pool_asks_for_it(void)
{
    mtpool *first = MUST(mtpool_create("host", "name=first,limit=8M"));
    size_t threads = process_figure("Threads");
    CHECK_EQ(connect_to(getpid()), -1);
    MUST(mtpool_alloc(first, 2 * MIB));
    CHECK_FAILS(mtpool_configure(first, "control=on,limit=1M"), MTPOOL_LIMIT_EXCEEDED, "limit");
    CHECK_EQ(connect_to(getpid()), -1);

    mtpool *second = MUST(mtpool_create("host", "name=second,control=on"));
    CHECK_CONTAINS(ASK("set\0first\0control=on,limit=16M"), MTP_REPLY_OK);
    CHECK_EQ(stats_of(first).limit, 16 * MIB);
    CHECK_OK(mtpool_destroy(second));
    CHECK_CONTAINS(ASK(REPORT), "pool \"first\"");
    CHECK_CONTAINS(ASK("set\0first\0control=off"), MTP_REPLY_OK);
    CHECK_EQ(connect_to(getpid()), -1);
    /* ThreadSanitizer starts a thread of its own with the first of ours. */
    CHECK_EVENTUALLY(process_figure("Threads") == threads + UNDER_THREAD_SANITIZER);
}

static void bad_requests_get_a_reason(void)
{
    MUST(mtpool_create("host", "name=only,control=on"));
    CHECK_NULL(mtpool_get("malloc"), MTPOOL_UNAVAILABLE, "not libmtpool-malloc");
    CHECK_CONTAINS(ASK("dance\0\0"), MTP_REPLY_ERROR "unknown request \"dance\"");
    CHECK_CONTAINS(ASK("report\0\0xml"), "unknown format");
    CHECK_CONTAINS(ASK("set\0\0cache=0"),
                   "no pool is called \"malloc\"; --pool chooses among \"only\"");
    CHECK_CONTAINS(ASK("profile\0only\0"), "profile=on");
    static char flood[MIB];
    CHECK_CONTAINS(ask(getpid(), memset(flood, 'x', sizeof flood), sizeof flood), "too long");
    int connection = connect_to(getpid());
    CHECK(send(connection, "rep", 3, 0) == 3 && shutdown(connection, SHUT_WR) == 0);
    CHECK_CONTAINS(read_reply(connection), "incomplete");
}

/* Had the server waited for a stuck client until it gave up, the slow one would be gone too. */
static void stuck_clients_hold_up_nobody(void)
{
    mtpool *pool = MUST(mtpool_create("host", "control=on"));
    for (size_t i = 0; i < 20000; i++) /* for a reply that is larger than a socket's buffer */
        MUST(mtpool_account_create(pool, "name=tenant"));
    int deaf = connect_to(getpid());
    CHECK_EQ(send(deaf, REPORT, sizeof REPORT, 0), sizeof REPORT);
    char first;
    CHECK_EQ(recv(deaf, &first, 1, 0), 1);
    for (size_t i = 0; i < 100; i++)
        CHECK(connect_to(getpid()) >= 0);
    int slow = connect_to(getpid());
    CHECK_EQ(send(slow, "tri", 3, 0), 3);
    for (size_t i = 0; i < 20; i++) /* they take the seats of older ones, however close in time */
        CHECK(connect_to(getpid()) >= 0);
    CHECK_CONTAINS(ASK(REPORT), "tenant"); /* and leaves before the end */
    CHECK_EQ(send(slow, "m\0\0", 4, 0), 4);
    CHECK_CONTAINS(read_reply(slow), MTP_REPLY_OK);

    static char rest[4 * MIB];
    ssize_t length = recv(deaf, rest, sizeof rest, MSG_WAITALL);
    CHECK(length > 1000000 && rest[length - 1] == '\0');
}

static atomic_bool is_synchronizing, device_is_done;

static mtpool_status take_chunk(void *context, size_t size, void **base)
{
    (void)context;
    return (*base = aligned_alloc(256, size)) ? MTPOOL_OK : MTPOOL_OUT_OF_MEMORY;
}

static mtpool_status free_chunk(void *context, void *base, size_t size)
{
    (void)context, (void)size;
    free(base);
    return MTPOOL_OK;
}

static mtpool_status synchronize(void *context)
{
    (void)context;
    is_synchronizing = true;
    CHECK_EVENTUALLY(device_is_done);
    return MTPOOL_OK;
}

static void a_trim_that_waits_for_a_device_holds_up_nobody(void)
{
    static const mtpool_backend device = {.struct_size = sizeof device,
                                          .name = "slow",
                                          .alignment = 256,
                                          .alloc = take_chunk,
                                          .free = free_chunk,
                                          .synchronize = synchronize};
    mtpool *pool = MUST(mtpool_create_custom(&device, NULL, "control=on"));
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 4 * MIB))));
    int trimmer = connect_to(getpid());
    CHECK_EQ(send(trimmer, "trim\0\0", 7, 0), 7);
    CHECK_EVENTUALLY(is_synchronizing);
    CHECK_CONTAINS(ASK(REPORT), "on slow");
    device_is_done = true;
    CHECK_CONTAINS(read_reply(trimmer), MTP_REPLY_OK);
    CHECK_EQ(stats_of(pool).reserved, 0);
    CHECK_CONTAINS(ASK("set\0slow#1\0control=off"), MTP_REPLY_OK);
}

static void ask_as_nobody(void *process)
{
    CHECK(setresuid(65534, 65534, 65534) == 0);
    CHECK_CONTAINS(ask(*(pid_t *)process, REPORT, sizeof REPORT),
                   MTP_REPLY_ERROR "permission denied");
    CHECK_CONTAINS(ASK(REPORT), MTP_REPLY_OK);
}

static void skip_if_children_cannot_have_threads(void)
{
    if (UNDER_SANITIZER)
        tap_skip("a sanitizer lets no child of a threaded process start a thread");
}

static void another_user_is_refused(void)
{
    skip_if_children_cannot_have_threads();
    if (geteuid() != 0)
        tap_skip("it takes root to be two users");
    MUST(mtpool_create("host", "control=on"));
    run_in_child(ask_as_nobody, &(pid_t){getpid()});
}

static void steer_only_the_child(void *pipe_end)
{
    CHECK_CONTAINS(ASK("set\0pool\0limit=1M"), MTP_REPLY_OK);
    CHECK_CONTAINS(ASK(REPORT), "1.0 MiB");
    CHECK_EQ(write(*(int *)pipe_end, &(pid_t){getpid()}, sizeof(pid_t)), sizeof(pid_t));
    _exit(EXIT_SUCCESS);
}

static void a_child_has_its_own_socket_and_leaves_none(void)
{
    skip_if_children_cannot_have_threads();
    mtpool *pool = MUST(mtpool_create("host", "name=pool,control=on"));
    int ends[2];
    pid_t child;
    CHECK(pipe(ends) == 0);
    run_in_child(steer_only_the_child, &ends[1]);
    CHECK_EQ(read(ends[0], &child, sizeof child), sizeof child);
    CHECK_EQ(connect_to(child), -1);
    CHECK_EQ(stats_of(pool).limit, SIZE_MAX);
    CHECK_CONTAINS(ASK(REPORT), "pool \"pool\"");
}

static void it_survives_a_program_that_takes_its_descriptors(void)
{
    if (UNDER_THREAD_SANITIZER)
        tap_skip("the case is a race on descriptors");
    MUST(mtpool_create("host", "control=on"));
    int ends[2];
    CHECK(pipe2(ends, O_NONBLOCK) == 0 && write(ends[1], "mine", 4) == 4);
    for (int number = 700; number < 710; number++)
        CHECK_EQ(dup2(ends[0], number), number);
    CHECK_EVENTUALLY(strstr(ASK(REPORT), MTP_REPLY_OK));
    char text[8];
    CHECK_EQ(read(700, text, sizeof text), 4);
}

static void end_main_thread(void *unused)
{
    MUST(mtpool_create("host", "control=on"));
    pthread_exit(unused);
}

static void its_thread_keeps_no_process_alive(void)
{
    skip_if_children_cannot_have_threads();
    run_in_child(end_main_thread, NULL);
}

/* ---- Report files ---- */

static bool file_says(const char *path, const char *wanted)
{
    char *text = file_text(path);
    bool says = text && strstr(text, wanted);
    /* Whenever it is there, it is whole. */
    CHECK(!text || strstr(text, "\nmtpool_bad_frees_total{"));
    free(text);
    return says;
}

static void the_report_file_follows_the_pool(void)
{
    enter_scratch_folder();
    CHECK_NULL(mtpool_create("host", "report=no/such.prom"), MTPOOL_INVALID_ARGUMENT,
               "cannot write the report");
    CHECK_NULL(mtpool_create("host", "report=on"), MTPOOL_INVALID_ARGUMENT, "a file, or off");
    mtpool *pool = MUST(mtpool_create("host", "name=p,report=p.prom,report_interval=10ms"));
    char folder[256], wanted[400];
    MUST(getcwd(folder, sizeof folder));
    for (size_t i = 1; i <= 10; i++) {
        MUST(mtpool_alloc(pool, MIB));
        snprintf(wanted, sizeof wanted,
                 "mtpool_allocated_bytes{pool=\"p\",place=\"host\",file=\"%s/p.prom\"} %zu\n",
                 folder, i * MIB);
        CHECK_EVENTUALLY(file_says("p.prom", wanted));
    }
    CHECK_EQ(connect_to(getpid()), -1);
    CHECK_OK(mtpool_destroy(pool));
}

static void no_series_is_in_two_files(void)
{
    enter_scratch_folder();
    mtpool *pools[] = {MUST(mtpool_create("host", "name=a,report=first")),
                       MUST(mtpool_create("host", "name=b,report=second")),
                       MUST(mtpool_create("host", "name=c,report=second")),
                       MUST(mtpool_create("host", "name=d"))};
    CHECK_EVENTUALLY(file_says("first", "pool=\"d\"") && file_says("second", "pool=\"c\""));
    CHECK(file_says("first", "pool=\"a\"") && !file_says("first", "pool=\"b\""));
    CHECK(file_says("second", "pool=\"b\"") && !file_says("second", "pool=\"d\""));
    for (size_t i = 0; i < COUNT_OF(pools); i++)
        CHECK_OK(mtpool_destroy(pools[i]));
}

static void names_that_print_alike_get_series_of_their_own(void)
{
    static const char *const names[] = {
        "name=a",     "name=a",     "name=a (2)",        "name=a (2)",
        "name=b\xff", "name=b\xfe", "name=b\xEF\xBF\xBD"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        mtpool *pool = MUST(mtpool_create("host", names[i]));
        for (size_t j = 0; j < COUNT_OF(names); j++)
            MUST(mtpool_account_create(pool, names[j]));
    }
    char *metrics = report_text(NULL, MTPOOL_FORMAT_PROMETHEUS);
    CHECK_CONTAINS(metrics, "{pool=\"a (3)\",place=\"host\",account=\"a (2) (2)\"}");
    for (char *line = metrics, *end; (end = strchr(line, '\n')); line = end + 1)
        if (*line != '#')
            CHECK(!memmem(end, strlen(end), line, (size_t)(strchr(line, '}') - line)));
    free(metrics);
}

static void a_private_pool_is_left_alone(void)
{
    mtpool *parent = MUST(mtpool_create("host", "control=on"));
    mtpool *pool = MUST(mtpool_create_private(parent, NULL, NULL, "name=graphs"));
    CHECK_OK(mtpool_free(pool, MUST(mtpool_alloc(pool, 8 * MIB))));
    CHECK_CONTAINS(ASK("trim\0\0"), MTP_REPLY_OK);
    CHECK_CONTAINS(ASK("trim\0graphs\0"), "is private");
    CHECK_CONTAINS(ASK("set\0graphs\0limit=0"), "is private");
    CHECK_GE(stats_of(pool).reserved, 8 * MIB);
}

TAP_MAIN(TAP_CASE(a_private_pool_is_left_alone),
         TAP_CASE(it_is_there_only_while_a_pool_asks_for_it), TAP_CASE(bad_requests_get_a_reason),
         TAP_CASE(stuck_clients_hold_up_nobody),
         TAP_CASE(a_trim_that_waits_for_a_device_holds_up_nobody),
         TAP_CASE(another_user_is_refused), TAP_CASE(a_child_has_its_own_socket_and_leaves_none),
         TAP_CASE(it_survives_a_program_that_takes_its_descriptors),
         TAP_CASE(its_thread_keeps_no_process_alive), TAP_CASE(the_report_file_follows_the_pool),
         TAP_CASE(no_series_is_in_two_files),
         TAP_CASE(names_that_print_alike_get_series_of_their_own))
