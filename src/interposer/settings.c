#include "interposer/settings.h"

#include "interposer/message.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* With other values for these, a block would not fill its allocation from the driver. */
#define FIXED_OPTIONS "alignment=256,padding=0,reserve=0"

struct text {
    const char *start;
    int length;
};

/* Strips spaces, surrounding quotes and a trailing comma. The core accepts those around the whole
 * of its options, but the variable's value is only a part of the text that we give it. */
static struct text unquoted(const char *value)
{
    const char *end = value + strlen(value);
    while (value < end && isspace((unsigned char)*value))
        value++;
    while (value < end && isspace((unsigned char)end[-1]))
        end--;
    if (end - value >= 2 && (*value == '"' || *value == '\'') && end[-1] == *value)
        value++, end--;
    while (value < end && (end[-1] == ',' || isspace((unsigned char)end[-1])))
        end--;
    return (struct text){value, (int)(end - value)};
}

static mtpool *create(const mtpool_backend *backend, void *backend_context, const char *defaults,
                      struct text given, const char *overrides)
{
    char *options;
    if (asprintf(&options, "%s%s%.*s%s," FIXED_OPTIONS, defaults, given.length ? "," : "",
                 given.length, given.start, overrides) < 0)
        return NULL;
    mtpool *pool = mtpool_create_custom(backend, backend_context, options);
    free(options);
    return pool;
}

mtpool *mtp_create_with_settings(const mtpool_backend *backend, void *backend_context,
                                 const struct mtp_context *context, enum mtp_memory_kind kind)
{
    bool is_pinned = kind == MTP_PINNED_MEMORY;
    char name[48];
    snprintf(name, sizeof name, context->number ? "%s:%d.%u" : "%s:%d",
             is_pinned ? "cuda-pinned" : "cuda", context->device, context->number);
    char defaults[80];
    snprintf(defaults, sizeof defaults, "name=%s,max_alloc=none", name);

    const char *variable = is_pinned ? "MTPOOL_CUDA_PINNED" : "MTPOOL_CUDA";
    const char *value = secure_getenv(variable);
    struct text given = unquoted(value ? value : "");
    mtpool *pool = create(backend, backend_context, defaults, given, "");
    if (pool || !given.length)
        return pool;

    /* Only one pool can write to a trace file. A later pool must still get the other options, such
     * as the limit, so try without the trace before dropping them all. */
    char reason[512];
    snprintf(reason, sizeof reason, "%s", mtpool_last_error());
    pool = create(backend, backend_context, defaults, given, ",trace=off");
    MTP_SAY("pool \"%s\" ignores %s%s: %s", name, pool ? "the trace in " : "", variable, reason);
    return pool ? pool : create(backend, backend_context, defaults, unquoted(""), "");
}
