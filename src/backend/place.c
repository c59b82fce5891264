#include "backend/place.h"

#include "backend/host.h"
#include "backend/vendors.h"
#include "base/cancellation.h"
#include "base/error.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum {
    MAX_DEVICE_NUMBER = 999999
};

const struct mtp_place_kind *const mtp_place_kinds[] = {
    &mtp_host_kind,
    &mtp_host_locked_kind,
    &mtp_cuda_kind,
    &mtp_cuda_pinned_kind,
    &mtp_hip_kind,
    &mtp_hip_pinned_kind,
    &mtp_ascend_kind,
    &mtp_ascend_pinned_kind,
    &mtp_mlu_kind,
    &mtp_mlu_pinned_kind,
    NULL,
};

static const struct mtp_place_kind *find_kind(const char *name, size_t length)
{
    for (const struct mtp_place_kind *const *kind = mtp_place_kinds; *kind; kind++)
        if (strlen((*kind)->name) == length && strncasecmp((*kind)->name, name, length) == 0)
            return *kind;
    return NULL;
}

static mtpool_status refuse_unknown(const char *text)
{
    char known[160] = "";
    size_t used = 0;
    for (const struct mtp_place_kind *const *kind = mtp_place_kinds; *kind && used < sizeof known;
         kind++)
        used += (size_t)snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "",
                                 (*kind)->name);
    return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "unknown place \"%.64s\"; the places are %s",
                          text, known);
}

static bool parse_device(const char *digits, int *device)
{
    *device = 0;
    for (const char *digit = digits; *digit; digit++) {
        if (!isdigit((unsigned char)*digit) || *device > MAX_DEVICE_NUMBER / 10)
            return false;
        *device = *device * 10 + (*digit - '0');
    }
    return *digits != '\0';
}

mtpool_status mtp_place_resolve(const char *text, struct mtp_place_id *id)
{
    if (!text)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "the place is NULL");
    size_t length = strcspn(text, ":");
    id->kind = find_kind(text, length);
    id->device = -1;
    if (!id->kind)
        return refuse_unknown(text);

    bool numbered = id->kind->current_device != NULL;
    if (text[length] == ':') {
        if (!numbered)
            return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                                  "place \"%.64s\": %s takes no device number", text,
                                  id->kind->name);
        if (!parse_device(text + length + 1, &id->device))
            return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                                  "place \"%.64s\": a device number must follow the colon", text);
    } else if (numbered) {
        /* Other threads may be waiting while this one loads the driver. */
        MTP_POSTPONE_CANCELLATION();
        mtpool_status status = id->kind->current_device(&id->device);
        if (status != MTPOOL_OK)
            return status;
    }

    if (numbered)
        snprintf(id->name, sizeof id->name, "%s:%d", id->kind->name, id->device);
    else
        snprintf(id->name, sizeof id->name, "%s", id->kind->name);
    return MTPOOL_OK;
}
