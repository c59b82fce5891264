#include "record/trace_file.h"

#include "base/error.h"
#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FIRST_QUIET_DESCRIPTOR = 200 /* above those that shells and daemons name by number */
};

static bool expand_process_id(const char *pattern, char path[PATH_MAX])
{
    const char *mark = strstr(pattern, "%p");
    int length = mark ? snprintf(path, PATH_MAX, "%.*s%d%s", (int)(mark - pattern), pattern,
                                 (int)getpid(), mark + 2)
                      : snprintf(path, PATH_MAX, "%s", pattern);
    return length < PATH_MAX;
}

static int move_out_of_the_way(int descriptor)
{
    int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, FIRST_QUIET_DESCRIPTOR);
    if (moved < 0)
        return descriptor;
    close(descriptor);
    return moved;
}

/* Empties the file, unless it is in use: a child inherits its parent's options through the
 * environment, and must not wipe its trace. Returns what went wrong, or NULL. */
static const char *take_over(struct mtp_trace_file *file)
{
    struct stat status;
    if (fstat(file->descriptor, &status) != 0)
        return mtp_os_describe_error(errno);
    file->device = status.st_dev;
    file->inode = status.st_ino;
    if (!S_ISREG(status.st_mode))
        return NULL;
    if (flock(file->descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return "another pool is recording to it (%p in the name stands for the process id)";
    return ftruncate(file->descriptor, 0) == 0 ? NULL : mtp_os_describe_error(errno);
}

static mtpool_status refuse(const char *path, const char *reason)
{
    return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "cannot write the trace \"%.200s\": %s", path,
                          reason);
}

mtpool_status mtp_trace_file_open(struct mtp_trace_file *file, const char *pattern)
{
    char path[PATH_MAX];
    if (!expand_process_id(pattern, path))
        return refuse(pattern, mtp_os_describe_error(ENAMETOOLONG));
    int descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
    if (descriptor < 0)
        return refuse(path, mtp_os_describe_error(errno));

    *file = (struct mtp_trace_file){.descriptor = move_out_of_the_way(descriptor)};
    const char *problem = take_over(file);
    if (!problem)
        return MTPOOL_OK;
    close(file->descriptor);
    return refuse(path, problem);
}

/* A program may close every descriptor, and get our number back for a file of its own. */
static bool still_ours(struct mtp_trace_file *file)
{
    struct stat status;
    if (file->descriptor >= 0 && (fstat(file->descriptor, &status) != 0 ||
                                  status.st_dev != file->device || status.st_ino != file->inode))
        file->descriptor = -1;
    return file->descriptor >= 0;
}

static void discard_signal(int number, const sigset_t *pending_before)
{
    if (sigismember(pending_before, number))
        return;
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    sigtimedwait(&only, NULL, &(struct timespec){0});
}

/* A closed pipe and RLIMIT_FSIZE each raise a signal that would end the program. */
static size_t write_without_signals(int descriptor, const char *text, size_t length)
{
    sigset_t fatal;
    sigset_t mask;
    sigset_t pending;
    sigemptyset(&fatal);
    sigaddset(&fatal, SIGPIPE);
    sigaddset(&fatal, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &fatal, &mask);
    sigpending(&pending);

    size_t done = 0;
    while (done < length) {
        ssize_t written = write(descriptor, text + done, length - done);
        if (written > 0) {
            done += (size_t)written;
        } else if (written == 0 || errno != EINTR) {
            if (written < 0 && (errno == EPIPE || errno == EFBIG))
                discard_signal(errno == EPIPE ? SIGPIPE : SIGXFSZ, &pending);
            break;
        }
    }
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return done;
}

bool mtp_trace_file_append(struct mtp_trace_file *file, const char *lines, size_t length)
{
    if (!still_ours(file))
        return false;
    size_t done = write_without_signals(file->descriptor, lines, length);
    if (done == length) {
        file->length += (off_t)length;
        return true;
    }
    const char *last_break = memrchr(lines, '\n', done);
    off_t whole_lines = file->length + (last_break ? last_break + 1 - lines : 0);
    if (ftruncate(file->descriptor, whole_lines) == 0)
        file->length = whole_lines;
    mtp_trace_file_close(file);
    return false;
}

void mtp_trace_file_close(struct mtp_trace_file *file)
{
    /* Closing alone would leave the lock with a child that has not yet disowned the file. */
    if (still_ours(file))
        flock(file->descriptor, LOCK_UN);
    mtp_trace_file_disown(file);
}

void mtp_trace_file_disown(struct mtp_trace_file *file)
{
    if (still_ours(file))
        close(file->descriptor);
    file->descriptor = -1;
}
