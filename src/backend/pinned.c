/* The mapping is shared, like the driver's own pinned memory, because of fork(). With a private
 * mapping, the kernel would copy every pinned page for the child at once. Before Linux 5.9 it would
 * instead move the parent to a copy at its next write, and leave the device with the old page.
 * Hiding the memory from the child is no better: it would crash a data loader's worker that reads a
 * pinned tensor. */
#include "backend/pinned.h"

#include "base/error.h"
#include "base/os.h"

#include <errno.h>
#include <sys/mman.h>

/* These are new in Linux 5.14 and 6.1, so the C library may not define them. */
enum {
    ADVICE_POPULATE_WRITE = 23,
    ADVICE_COLLAPSE = 25
};

/* The mapping is aligned because a huge page needs both its address and its offset in the shared
 * memory to be aligned. */
static char *map_aligned(size_t size)
{
    size_t room_size = size + MTP_HUGE_PAGE;
    char *room = mmap(NULL, room_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    char *base = (char *)align_up((uintptr_t)room, MTP_HUGE_PAGE);
    if (mmap(base, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
        MAP_FAILED) {
        munmap(room, room_size);
        return NULL;
    }
    if (base > room)
        munmap(room, (size_t)(base - room));
    munmap(base + size, (size_t)(room + room_size - (base + size)));
    return base;
}

/* On most systems, a page fault in shared memory never gets a huge page. MADV_COLLAPSE makes huge
 * pages regardless, provided that each has at least one small page already. Errors are ignored,
 * because the driver faults in any missing pages when it pins them. */
static void populate(char *base, size_t size)
{
    size_t whole = align_down(size, MTP_HUGE_PAGE);
    madvise(base, size, MADV_HUGEPAGE);
    for (size_t offset = 0; offset < whole; offset += MTP_HUGE_PAGE)
        madvise(base + offset, 1, ADVICE_POPULATE_WRITE);
    madvise(base, whole, ADVICE_COLLAPSE);
    madvise(base, size, ADVICE_POPULATE_WRITE);
}

mtpool_status mtp_pinned_alloc(const struct mtp_driver *driver, size_t size, void **base)
{
    size = align_up(size, mtp_os_page_size());
    if (!(*base = map_aligned(size)))
        return mtp_note_cause(MTPOOL_OUT_OF_MEMORY, "mmap of %zu bytes: %s", size,
                              mtp_os_describe_error(errno));
    populate(*base, size);
    mtpool_status status = driver->register_host(*base, size);
    if (status != MTPOOL_OK)
        munmap(*base, size);
    return status;
}

mtpool_status mtp_pinned_free(const struct mtp_driver *driver, void *base, size_t size)
{
    mtpool_status status = driver->unregister_host(base);
    if (status == MTPOOL_OK)
        munmap(base, size);
    return status;
}
