/* The list of the program and the libraries that are currently mapped.
 *
 * dl_iterate_phdr() would provide the same list, but it takes the loader's lock. This code runs in
 * signal handlers, and on the service thread while the program may fork, which would leave that
 * lock held in the child. So the list comes from the kernel. The build ids are read from memory,
 * which stays correct after a file has been replaced on disk. */
#ifndef MTP_PROFILE_MODULES_H
#define MTP_PROFILE_MODULES_H

#include "report/records.h"

#include <mtpool/mtpool.h>

enum {
    MTP_LONGEST_BUILD_ID = 32 /* bytes */
};

/* One executable mapping of a file. */
struct mtp_module {
    uint64_t start;
    uint64_t end;
    uint64_t file_offset;
    uint64_t load_bias; /* subtract this from an address to get the one that addr2line takes */
    const char *path;
    char build_id[2 * MTP_LONGEST_BUILD_ID + 1]; /* in hexadecimal, or empty */
};

struct mtp_modules {
    struct mtp_records list; /* in the order of their addresses */
    struct mtp_records maps; /* the text that the paths point into */
};

/* Reads the list, which is empty if /proc is not mounted. Returns false if memory runs out. Call
 * mtp_modules_destroy() in either case. */
bool mtp_modules_read(struct mtp_modules *modules);
void mtp_modules_destroy(struct mtp_modules *modules);

/* Returns the module that contains the address, or NULL. */
const struct mtp_module *mtp_module_at(const struct mtp_modules *modules, uintptr_t address);

/* Passes the text of /proc/self/maps to `write`, using only the stack. */
void mtp_copy_maps(mtpool_write_fn *write, void *context);

#endif
