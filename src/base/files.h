/* Files and descriptors in someone else's process, for the options that ask for them. Nothing here
 * allocates or raises a signal. */
#ifndef MTP_BASE_FILES_H
#define MTP_BASE_FILES_H

#include <stdbool.h>
#include <sys/types.h>

/* A program may close every descriptor, and get our number back for a file of its own. So one that
 * is kept remembers its file. All zeroes is none. */
struct mtp_fd {
    int number;
    dev_t device;
    ino_t inode;
};

/* Takes an open descriptor over, and moves it out of the program's way. */
struct mtp_fd mtp_fd_keep(int number);
bool mtp_fd_is_ours(const struct mtp_fd *fd);
/* Closes it if it still is. */
void mtp_fd_close(struct mtp_fd *fd);

/* Returns the bytes written, which are fewer only after an error. */
size_t mtp_write_without_signals(int fd, const char *text, size_t length);

/* The start of a file, as a string. False if it cannot be read. */
bool mtp_read_text(const char *path, char *text, size_t size);

/* "%p" in the pattern stands for the process id. False if the path does not fit. */
bool mtp_expand_path(const char *pattern, char *path, size_t size);

#endif
