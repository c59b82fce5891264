#include "base/files.h"

#include "base/assert.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    /* This is above the fds that programs choose by number: scripts often use 200 for flock, and
     * bash uses 255. */
    FIRST_PRIVATE_FD = 700
};

struct mtp_fd mtp_fd_keep(int number)
{
    int moved = fcntl(number, F_DUPFD_CLOEXEC, FIRST_PRIVATE_FD);
    if (moved >= 0) {
        close(number);
        number = moved;
    }
    struct stat status = {0};
    fstat(number, &status);
    return (struct mtp_fd){number, status.st_dev, status.st_ino};
}

bool mtp_fd_is_ours(const struct mtp_fd *fd)
{
    struct stat status;
    return (fd->device || fd->inode) && fstat(fd->number, &status) == 0 &&
           status.st_dev == fd->device && status.st_ino == fd->inode;
}

void mtp_fd_close(struct mtp_fd *fd)
{
    if (mtp_fd_is_ours(fd))
        close(fd->number);
    *fd = (struct mtp_fd){0};
}

/* Consumes the blocked signal that our write has raised, unless one was pending already. */
static void discard_signal(int number, const sigset_t *pending_before)
{
    if (sigismember(pending_before, number))
        return;
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    sigtimedwait(&only, NULL, &(struct timespec){0});
}

/* Writing to a closed pipe raises SIGPIPE, and passing RLIMIT_FSIZE raises SIGXFSZ. Either would
 * end the program. */
size_t mtp_write_without_signals(int fd, const char *text, size_t length)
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
        ssize_t written = write(fd, text + done, length - done);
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

/* This uses raw system calls, because libc's wrappers are cancellation points and tracing tools
 * intercept them. */
bool mtp_read_text(const char *path, char *text, size_t size)
{
    MTP_ASSERT(size > 0);
    long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    long length = syscall(SYS_read, fd, text, size - 1);
    syscall(SYS_close, fd);
    text[length < 0 ? 0 : length] = '\0';
    return length >= 0;
}

bool mtp_expand_path(const char *pattern, char *path, size_t size)
{
    const char *mark = strstr(pattern, "%p");
    int length = mark ? snprintf(path, size, "%.*s%d%s", (int)(mark - pattern), pattern,
                                 (int)getpid(), mark + 2)
                      : snprintf(path, size, "%s", pattern);
    return (size_t)length < size;
}
