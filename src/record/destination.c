#include "record/destination.h"

#include "base/cancellation.h"
#include "base/error.h"
#include "base/files.h"
#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    PATTERN_SIZE = 2048,
    PATH_SIZE = MTP_DESTINATION_PATH_SIZE
};

_Static_assert(PATH_SIZE >= PATTERN_SIZE + 64,
               "there is room for a process id, a suffix and a thread id");

struct mtp_destination {
    pid_t owner; /* the process that set the option */
    char pattern[];
};

/* ---- Naming ---- */

/* Whether the path is something like /dev/stderr or a pipe, which must be written to in place
 * rather than replaced by a rename. */
static bool is_stream(const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return false;
    return !S_ISREG(status.st_mode) || ((!strncmp(path, "/dev/", strlen("/dev/")) ||
                                         !strncmp(path, "/proc/", strlen("/proc/"))) &&
                                        lstat(path, &status) == 0 && S_ISLNK(status.st_mode));
}

/* This function and the next return 0 or an error number. */
static int make_absolute(const char *path, char pattern[PATTERN_SIZE])
{
    *pattern = '\0';
    if (*path != '/' && !getcwd(pattern, PATTERN_SIZE))
        return errno;
    size_t used = strlen(pattern);
    int length = snprintf(pattern + used, PATTERN_SIZE - used, "%s%s", used ? "/" : "", path);
    return used + (size_t)length < PATTERN_SIZE ? 0 : ENAMETOOLONG;
}

static int check_writable(const char *pattern)
{
    char path[PATH_SIZE];
    struct stat status;
    mtp_expand_path(pattern, path, sizeof path);
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return EISDIR;
    if (!is_stream(path))
        strrchr(path, '/')[1] = '\0';
    return access(path, W_OK) == 0 ? 0 : errno;
}

mtpool_status mtp_destination_create(struct mtp_meta *meta, const char *option, const char *path,
                                     const struct mtp_destination **destination)
{
    char pattern[PATTERN_SIZE];
    int error = make_absolute(path, pattern);
    if (error || (error = check_writable(pattern)))
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "cannot write the %s \"%.200s\": %s", option,
                              path, mtp_os_describe_error(error));
    size_t size = strlen(pattern) + 1;
    struct mtp_destination *made = mtp_meta_alloc(meta, sizeof *made + size);
    if (!made)
        return MTPOOL_OUT_OF_MEMORY;
    made->owner = getpid();
    memcpy(made->pattern, pattern, size);
    *destination = made;
    return MTPOOL_OK;
}

bool mtp_destinations_are_equal(const struct mtp_destination *a, const struct mtp_destination *b)
{
    return a && b && strcmp(a->pattern, b->pattern) == 0;
}

void mtp_destination_path(const struct mtp_destination *destination,
                          char path[MTP_DESTINATION_PATH_SIZE])
{
    mtp_expand_path(destination->pattern, path, MTP_DESTINATION_PATH_SIZE);
}

/* ---- Writing ---- */

/* A forked worker must not overwrite its parent's file. A process may therefore write only if the
 * path contains its process id, if it set the option itself, or if the process that did has exited,
 * as a daemon's parent does. */
static bool may_write(const struct mtp_destination *destination)
{
    return strstr(destination->pattern, "%p") || destination->owner == getpid() ||
           (kill(destination->owner, 0) != 0 && errno == ESRCH);
}

struct output {
    struct mtp_fd fd;
    bool has_failed;
};

static void append(void *context, const char *text, size_t length)
{
    struct output *output = context;
    output->has_failed = output->has_failed || !mtp_fd_is_ours(&output->fd) ||
                         mtp_write_without_signals(output->fd.number, text, length) < length;
}

static bool write_file(const char *path, int flags, mtp_author *author, const void *subject)
{
    /* Without O_NONBLOCK, opening a pipe would wait for a reader. The fcntl() below clears the flag
     * again. */
    int fd = open(path, flags | O_WRONLY | O_NONBLOCK | O_CLOEXEC | O_NOCTTY, 0666);
    if (fd < 0)
        return false;
    fcntl(fd, F_SETFL, O_APPEND);
    struct output output = {.fd = mtp_fd_keep(fd)};
    bool is_whole = author(subject, append, &output) && !output.has_failed;
    mtp_fd_close(&output.fd);
    return is_whole;
}

static void replace_file(const char *path, mtp_author *author, const void *subject)
{
    char temporary[PATH_SIZE + sizeof ".2147483647.tmp"];
    snprintf(temporary, sizeof temporary, "%s.%u.tmp", path, (unsigned)mtp_os_thread_id());
    unlink(temporary);
    if (!write_file(temporary, O_CREAT | O_EXCL, author, subject) || rename(temporary, path) != 0)
        unlink(temporary);
}

void mtp_destination_write(const struct mtp_destination *destination, const char *suffix,
                           mtp_author *author, const void *subject)
{
    int saved_errno = errno;
    MTP_POSTPONE_CANCELLATION();
    char path[PATH_SIZE];
    mtp_destination_path(destination, path);
    bool is_allowed = may_write(destination);
    if (is_allowed && !is_stream(path)) {
        snprintf(strchr(path, '\0'), sizeof path - strlen(path), "%s", suffix);
        replace_file(path, author, subject);
    } else if (is_allowed && !*suffix) {
        write_file(path, 0, author, subject);
    }
    errno = saved_errno;
}
