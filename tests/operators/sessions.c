/* The server of the walk-throughs in docs/operating.md, with a leak and a use after free. It serves
 * requests until it is killed. */
#include <stdlib.h>
#include <unistd.h>

enum {
    REQUESTS_PER_MILLISECOND = 1000,
    LEAK_SIZE = 4000,
    REQUESTS_PER_LEAK = 100,
    MOST_LEAKS = 20000
};

struct session {
    size_t requests;
    char user[48];
};

#define FUNCTION static __attribute__((noinline))

static void *volatile audit_record;
static volatile size_t total;

FUNCTION struct session *open_session(void)
{
    struct session *session = calloc(1, sizeof *session);
    if (!session)
        exit(EXIT_FAILURE);
    return session;
}

FUNCTION void close_session(struct session *volatile session)
{
    free(session);
}

FUNCTION void count_requests(struct session *volatile session)
{
    total += session->requests; /* NOLINT(clang-analyzer-unix.Malloc) */
}

FUNCTION void audit_request(void)
{
    audit_record = malloc(LEAK_SIZE);
}

FUNCTION void serve_request(size_t number)
{
    struct session *volatile session = open_session();
    if (number % REQUESTS_PER_LEAK == 0 && number / REQUESTS_PER_LEAK < MOST_LEAKS)
        audit_request();
    close_session(session);
    count_requests(session); /* NOLINT(clang-analyzer-unix.Malloc) */
}

int main(void)
{
    alarm(120); /* in case its test dies */
    for (size_t number = 0;; number++) {
        serve_request(number);
        if (number % REQUESTS_PER_MILLISECOND == 0)
            usleep(1000);
    }
}
