#include "record/trace_file.h"

#include "base/error.h"
#include "base/os.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* Locks and truncates the file. The lock is needed because a child process inherits the option
 * through the environment, and must not erase its parent's trace. Returns a description of the
 * problem, or NULL on success. */
static const char *take_over(int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0)
        return mtp_os_describe_error(errno);
    if (!S_ISREG(status.st_mode))
        return NULL;
    if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return "another pool is recording to it (%p in the name stands for the process id)";
    return ftruncate(fd, 0) == 0 ? NULL : mtp_os_describe_error(errno);
}

static mtpool_status refuse(const char *path, const char *reason)
{
    return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "cannot write the trace \"%.200s\": %s", path,
                          reason);
}

mtpool_status mtp_trace_file_open(struct mtp_trace_file *file, const char *pattern)
{
    char path[PATH_MAX];
    if (!mtp_expand_path(pattern, path, sizeof path))
        return refuse(pattern, mtp_os_describe_error(ENAMETOOLONG));
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
    if (fd < 0)
        return refuse(path, mtp_os_describe_error(errno));

    *file = (struct mtp_trace_file){.fd = mtp_fd_keep(fd)};
    const char *problem = take_over(file->fd.number);
    if (!problem)
        return MTPOOL_OK;
    mtp_fd_close(&file->fd);
    return refuse(path, problem);
}

bool mtp_trace_file_append(struct mtp_trace_file *file, const char *lines, size_t length)
{
    if (!mtp_fd_is_ours(&file->fd))
        return false;
    size_t done = mtp_write_without_signals(file->fd.number, lines, length);
    if (done == length) {
        file->length += (off_t)length;
        return true;
    }
    const char *last_break = memrchr(lines, '\n', done);
    off_t whole_lines = file->length + (last_break ? last_break + 1 - lines : 0);
    if (ftruncate(file->fd.number, whole_lines) == 0)
        file->length = whole_lines;
    mtp_trace_file_close(file);
    return false;
}

void mtp_trace_file_close(struct mtp_trace_file *file)
{
    /* A forked child shares the lock, so closing alone would not release it while that child still
     * has the file open. */
    if (mtp_fd_is_ours(&file->fd))
        flock(file->fd.number, LOCK_UN);
    mtp_trace_file_disown(file);
}

void mtp_trace_file_disown(struct mtp_trace_file *file)
{
    mtp_fd_close(&file->fd);
}
