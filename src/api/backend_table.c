#include "api/backend_table.h"

#include "api/arguments.h"

#include <string.h>

struct member {
    const char *name;
    bool is_set;
};

#define MEMBER(name)                                                                               \
    {                                                                                              \
#name, backend->name != 0                                                                  \
    }

/* Checks that a group of members is complete or, unless it is required, all zero. */
static mtpool_status check_group(const struct member *members, size_t count, bool is_required)
{
    const char *missing = NULL;
    for (size_t i = count; i-- > 0;) {
        is_required |= members[i].is_set;
        missing = members[i].is_set ? missing : members[i].name;
    }
    return missing && is_required
               ? mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the back end's table lacks %s", missing)
               : MTPOOL_OK;
}

static mtpool_status check_groups(const mtpool_backend *backend)
{
    const struct member basics[] = {MEMBER(name), MEMBER(alignment), MEMBER(alloc), MEMBER(free)};
    const struct member fences[] = {MEMBER(fence_record), MEMBER(fence_query),
                                    MEMBER(fence_destroy)};
    const struct member pages[] = {MEMBER(granularity), MEMBER(reserve), MEMBER(commit),
                                   MEMBER(decommit), MEMBER(unreserve)};
    const struct member sharing[] = {MEMBER(export_piece), MEMBER(import_piece)};
    mtpool_status status = check_group(basics, countof(basics), true);
    if (status == MTPOOL_OK)
        status = check_group(fences, countof(fences), backend->fence_record_device != NULL);
    if (status == MTPOOL_OK)
        status = check_group(sharing, countof(sharing), false);
    return status == MTPOOL_OK
               ? check_group(pages, countof(pages),
                             backend->piece_size || backend->export_piece || backend->alias_piece)
               : status;
}

static mtpool_status check_unit(const char *name, size_t value)
{
    if (is_power_of_two(value) && value <= MTP_LARGEST_UNIT)
        return MTPOOL_OK;
    return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                          "the back end's %s, %zu, is not a power of two up to 1T", name, value);
}

mtpool_status mtp_read_backend(const mtpool_backend *given, mtpool_backend *backend)
{
    if (!given)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the back end is NULL");
    mtpool_status status = mtp_read_struct(backend, sizeof *backend, given, "mtpool_backend");
    if (status == MTPOOL_OK)
        status = check_groups(backend);
    if (status == MTPOOL_OK)
        status = check_unit("alignment", backend->alignment);
    if (status == MTPOOL_OK && backend->granularity)
        status = check_unit("granularity", backend->granularity);
    if (status == MTPOOL_OK && backend->alloc_granularity)
        status = check_unit("alloc_granularity", backend->alloc_granularity);
    if (status != MTPOOL_OK)
        return status;

    if (backend->alias_piece && !backend->synchronize)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "the back end's table has alias_piece, but lacks synchronize");
    if (backend->copy && !(backend->granularity && backend->fence_record && backend->synchronize))
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "the back end's table has copy, but lacks %s",
                              !backend->granularity    ? "virtual memory"
                              : !backend->fence_record ? "fences"
                                                       : "synchronize");
    if (backend->piece_size && backend->piece_size % backend->granularity)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "the back end's piece_size, %zu, is no multiple of its granularity",
                              backend->piece_size);
    if (backend->flags & ~(uint64_t)MTPOOL_BACKEND_CPU_ACCESS)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the back end has unknown flags %#zx",
                              (size_t)backend->flags);
    if (!*backend->name || strlen(backend->name) >= MTP_NAME_SIZE)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "the back end's name must have 1 to %d bytes", MTP_NAME_SIZE - 1);
    return MTPOOL_OK;
}
