#include "backend/host.h"

#include "base/error.h"
#include "base/os.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>

enum {
    HOST_ALIGNMENT = 16,
    SMALLEST_GRANULE = 32 << 10,
    /* Every machine has this much memory, so ranges up to this size skip check_overcommit(). */
    LARGEST_UNCHECKED_RANGE = 64 << 20
};

static mtpool_status refuse(const char *call, size_t size)
{
    return mtp_note_cause(errno == ENOMEM || errno == EAGAIN ? MTPOOL_OUT_OF_MEMORY
                                                             : MTPOOL_DRIVER_ERROR,
                          "%s of %zu bytes: %s", call, size, mtp_os_describe_error(errno));
}

static mtpool_status map(size_t size, int flags, void **base)
{
    *base = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    return *base == MAP_FAILED ? refuse("mmap", size) : MTPOOL_OK;
}

static mtpool_status host_alloc(void *context, size_t size, void **base)
{
    (void)context;
    return map(size, 0, base);
}

/* With transparent_hugepage=always, the kernel uses huge pages unless it is told not to. */
static mtpool_status host_alloc_small_pages(void *context, size_t size, void **base)
{
    mtpool_status status = host_alloc(context, size, base);
    if (status == MTPOOL_OK)
        mtp_os_advise_huge_pages((uintptr_t)*base, size, false);
    return status;
}

static mtpool_status host_free(void *context, void *base, size_t size)
{
    (void)context;
    return munmap(base, size) == 0 ? MTPOOL_OK : refuse("munmap", size);
}

static mtpool_status host_memory_info(void *context, size_t *available, size_t *total)
{
    (void)context;
    struct sysinfo machine;
    if (sysinfo(&machine) != 0)
        return refuse("sysinfo", sizeof machine);
    *available = (machine.freeram + machine.bufferram) * machine.mem_unit;
    *total = machine.totalram * machine.mem_unit;
    return MTPOOL_OK;
}

static size_t granularity(void)
{
    return max_size(mtp_os_page_size(), SMALLEST_GRANULE);
}

/* MAP_NORESERVE skips the kernel's check that a mapping could ever be backed by memory. A trial
 * mapping without that flag makes the check. */
static mtpool_status check_overcommit(size_t size)
{
    void *trial;
    mtpool_status status = map(size, 0, &trial);
    if (status == MTPOOL_OK)
        munmap(trial, size);
    return status;
}

/* The whole range is writable from the start. Protecting its decommitted parts would split it into
 * a kernel mapping for each hole. */
static mtpool_status host_reserve(void *context, size_t size, void **base)
{
    (void)context;
    size_t granule = granularity();
    void *mapping;
    mtpool_status status = size > LARGEST_UNCHECKED_RANGE ? check_overcommit(size) : MTPOOL_OK;
    if (status == MTPOOL_OK)
        status = map(size + granule, MAP_NORESERVE, &mapping);
    if (status != MTPOOL_OK)
        return status;
    size_t lead = -(uintptr_t)mapping & (granule - 1);
    *base = (char *)mapping + lead;
    if (lead)
        munmap(mapping, lead);
    munmap((char *)*base + size, granule - lead);
    mtp_os_advise_huge_pages((uintptr_t)*base, size, false);
    return MTPOOL_OK;
}

/* There is nothing to do, since the kernel supplies each page when it is first touched. */
static mtpool_status host_commit(void *context, void *address, size_t size)
{
    (void)context, (void)address, (void)size;
    return MTPOOL_OK;
}

/* Decommitted pages must read as zero afterwards, because calloc relies on that.
 *
 * A program may free pages that it has locked. Before Linux 5.18 such pages must be unlocked before
 * they can be discarded. */
static mtpool_status host_decommit(void *context, void *address, size_t size)
{
    (void)context;
    if (mtp_os_discard((uintptr_t)address, size) ||
        (munlock(address, size) == 0 && mtp_os_discard((uintptr_t)address, size)))
        return MTPOOL_OK;
    return refuse("madvise", size);
}

static mtpool_status locked_alloc(void *context, size_t size, void **base)
{
    mtpool_status status = host_alloc(context, size, base);
    if (status != MTPOOL_OK || mlock(*base, size) == 0)
        return status;

    const char *reason = mtp_os_describe_error(errno);
    struct rlimit limit = {0};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    munmap(*base, size);
    return mtp_note_cause(MTPOOL_OUT_OF_MEMORY,
                          "mlock of %zu bytes: %s; RLIMIT_MEMLOCK is %llu bytes (ulimit -l)", size,
                          reason, (unsigned long long)limit.rlim_cur);
}

static mtpool_status open_plain(struct mtp_place *place,
                                mtpool_status (*alloc)(void *, size_t, void **))
{
    place->backend = (mtpool_backend){
        .struct_size = sizeof place->backend,
        .flags = MTPOOL_BACKEND_CPU_ACCESS,
        .alignment = HOST_ALIGNMENT,
        .alloc = alloc,
        .free = host_free,
        .memory_info = host_memory_info,
    };
    return MTPOOL_OK;
}

static mtpool_status open_host(int device, const struct mtp_place_options *options,
                               struct mtp_place *place)
{
    (void)device;
    (void)options;
    open_plain(place, host_alloc_small_pages);
    place->backend.granularity = granularity();
    place->backend.reserve = host_reserve;
    place->backend.commit = host_commit;
    place->backend.decommit = host_decommit;
    place->backend.unreserve = host_free;
    return MTPOOL_OK;
}

static mtpool_status open_locked(int device, const struct mtp_place_options *options,
                                 struct mtp_place *place)
{
    (void)device;
    (void)options;
    return open_plain(place, locked_alloc);
}

const struct mtp_place_kind mtp_host_kind = {
    .name = "host",
    .default_options = "decay=1s",
    .open = open_host,
};

const struct mtp_place_kind mtp_host_locked_kind = {
    .name = "host-locked",
    .open = open_locked,
};
