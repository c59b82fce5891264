#include "interposer/settings.h"

#include "interposer/message.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* A small block that is cut from a large idle chunk keeps all of it from the driver. So only
 * chunks of up to this fraction of the memory are reused. */
enum {
    LARGEST_REUSED_FRACTION = 128
};

struct text {
    const char *start;
    int length;
};

/* Quotes may surround the whole of a variable, but not a part of the text that we build from it. */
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
    if (asprintf(&options, "%s%s%.*s%s", defaults, given.length ? "," : "", given.length,
                 given.start, overrides) < 0)
        return NULL;
    mtpool *pool = mtpool_create_custom(backend, backend_context, options);
    free(options);
    return pool;
}

mtpool *mtp_create_with_settings(const mtpool_backend *backend, void *backend_context,
                                 const struct mtp_context *context, enum mtp_memory_kind kind,
                                 size_t total)
{
    bool is_pinned = kind == MTP_PINNED_MEMORY;
    char name[48];
    snprintf(name, sizeof name, context->number ? "%s:%d.%u" : "%s:%d",
             is_pinned ? "cuda-pinned" : "cuda", context->device, context->number);
    /* With no growth ahead of need, a large block gets the same memory as from the driver. Thread
     * caches would only hide memory, since every free calls the driver anyway. */
    char defaults[160];
    snprintf(defaults, sizeof defaults, "name=%s,growth=0,cache=0,max_alloc=none,direct_above=%zu",
             name, total / LARGEST_REUSED_FRACTION);

    const char *variable = is_pinned ? "MTPOOL_CUDA_PINNED" : "MTPOOL_CUDA";
    const char *value = secure_getenv(variable);
    struct text given = unquoted(value ? value : "");
    mtpool *pool = create(backend, backend_context, defaults, given, "");
    if (pool || !given.length)
        return pool;

    /* A trace file takes only one pool, and the others should keep their limit. */
    char reason[512];
    snprintf(reason, sizeof reason, "%s", mtpool_last_error());
    pool = create(backend, backend_context, defaults, given, ",trace=off");
    MTP_SAY("pool \"%s\" ignores %s%s: %s", name, pool ? "the trace in " : "", variable, reason);
    return pool ? pool : create(backend, backend_context, defaults, unquoted(""), "");
}
