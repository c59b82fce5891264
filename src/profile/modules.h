/* The program and its libraries, as they are mapped now.
 *
 * dl_iterate_phdr() would give the same under the loader's lock. But this runs in signal handlers,
 * and on a thread of ours while the program may fork, which would leave that lock held in the
 * child. So the list comes from the kernel, and the build ids come from memory, which is still
 * right after a file has been replaced. */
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
    uint64_t load_bias; /* an address here, less this, is the address that addr2line takes */
    const char *path;
    char build_id[2 * MTP_LONGEST_BUILD_ID + 1]; /* in hexadecimal, or empty */
};

struct mtp_modules {
    struct mtp_records list; /* in the order of their addresses */
    struct mtp_records maps; /* the text that the paths point into */
};

/* The list is empty if /proc is not mounted. False for lack of memory. Destroy it either way. */
bool mtp_modules_read(struct mtp_modules *modules);
void mtp_modules_destroy(struct mtp_modules *modules);

/* NULL if the address is in none. */
const struct mtp_module *mtp_module_at(const struct mtp_modules *modules, uintptr_t address);

/* Passes on the text of /proc/self/maps, with no memory but stack. */
void mtp_copy_maps(mtpool_write_fn *write, void *context);

#endif
