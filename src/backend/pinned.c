/* The mapping is shared, as the driver's own are, for the sake of fork(). A child would get a copy
 * of every private page that is pinned, at once. Before Linux 5.9 the parent would even move to the
 * copy at its next write, and leave the device with the old page. Keeping the memory from the child
 * would crash a data loader's worker that reads a pinned tensor. */
#include "backend/pinned.h"

#include "base/error.h"
#include "base/os.h"

#include <errno.h>
#include <sys/mman.h>

/* Since Linux 5.14 and 6.1, so the C library may not define them. */
enum {
    ADVICE_POPULATE_WRITE = 23,
    ADVICE_COLLAPSE = 25
};

/* A huge page must start at the same offset in the addresses as in the shared memory. */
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

/* Most systems give shared memory no huge pages at a fault. A collapse makes one regardless, out of
 * at least one small page. Whatever the kernel refuses here, the driver faults in as it pins. */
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
