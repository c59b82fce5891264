/* File access that does not disturb the host program, for the options that need files. Nothing here
 * allocates memory or raises a signal. */
#ifndef MTP_BASE_FILES_H
#define MTP_BASE_FILES_H

#include <stdbool.h>
#include <sys/types.h>

/* An fd that the library keeps open. A program may close all fds and then get the same number for a
 * file of its own, so the struct also records which file was opened. A zeroed struct has no fd. */
struct mtp_fd {
    int number;
    dev_t device;
    ino_t inode;
};

/* Takes ownership of an open fd, and moves it to a high number if it can. */
struct mtp_fd mtp_fd_keep(int number);
/* Whether the fd still refers to the file that it was opened for. */
bool mtp_fd_is_ours(const struct mtp_fd *fd);
/* Closes the fd if it is still ours, and zeroes the struct. */
void mtp_fd_close(struct mtp_fd *fd);

/* Returns the number of bytes written, which is less than `length` only after an error. */
size_t mtp_write_without_signals(int fd, const char *text, size_t length);

/* Reads the start of a file into `text`, as a string. Returns false if the file cannot be read. */
bool mtp_read_text(const char *path, char *text, size_t size);

/* Copies `pattern` to `path`, with the process id in place of the first "%p". Returns false if the
 * result does not fit. */
bool mtp_expand_path(const char *pattern, char *path, size_t size);

#endif
