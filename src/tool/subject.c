#include "tool/subject.h"

#include "pool/attachment.h"
#include "pool/options.h"
#include "pool/pool.h"
#include "tool/command.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

static bool is_simulated(const struct subject_settings *settings)
{
    return strcasecmp(settings->place, SIMULATED_PLACE) == 0;
}

static char *join_options(const struct subject_settings *settings)
{
    const char *user = settings->options ? settings->options : "";
    size_t length = strlen(user);
    while (length > 0 && strchr(", \t", user[length - 1]))
        length--;
    char *options = new_text("%s%s%s%.*s", is_simulated(settings) ? "virtual=off," : "",
                             settings->defaults, length ? "," : "", (int)length, user);
    if (settings->limit == 0)
        return options;
    char *limited = new_text(settings->limit == SIZE_MAX ? "%s,limit=none" : "%s,limit=%zu",
                             options, settings->limit);
    free(options);
    return limited;
}

bool subject_try_open(struct subject *subject, const struct subject_settings *settings)
{
    *subject = (struct subject){.simulated = is_simulated(settings)};
    if (settings->memory && !subject->simulated)
        give_up("--memory is for the simulated device; on %s, use --options limit=SIZE",
                settings->place);
    simulator_init(&subject->device, settings->memory, settings->lag);

    char *options = join_options(settings);
    if (subject->simulated) {
        mtpool_backend backend = simulator_backend(&subject->device);
        subject->pool = mtpool_create_custom(&backend, &subject->device, options);
    } else {
        subject->pool = mtpool_create(settings->place, options);
    }
    free(options);
    if (!subject->pool) {
        simulator_destroy(&subject->device);
        return false;
    }
    /* The public interface has no way to ask for these two. */
    subject->has_streams = subject->pool->has_device;
    subject->cpu_access = mtp_pool_has_cpu_access(subject->pool);
    return true;
}

static bool has_limit_in_percent(const struct subject_settings *settings)
{
    char *text = join_options(settings);
    struct mtp_options options = mtp_default_options;
    mtpool_status status = mtp_options_parse(text, MTP_AT_CREATION, &options);
    free(text);
    return status == MTPOOL_OK && options.shares;
}

/* Every bad option gives the same status, so only the options themselves can show that the pool
 * needed the size of the device. */
void subject_give_up(const struct subject_settings *settings)
{
    if (is_simulated(settings) && !settings->memory && has_limit_in_percent(settings))
        give_up("a limit in percent needs the size of the simulated device: give it with --memory");
    give_up("%s", mtpool_last_error());
}

void subject_open(struct subject *subject, const struct subject_settings *settings)
{
    if (!subject_try_open(subject, settings))
        subject_give_up(settings);
}

void subject_close(struct subject *subject)
{
    if (mtpool_destroy(subject->pool) != MTPOOL_OK)
        give_up("%s", mtpool_last_error());
    simulator_destroy(&subject->device);
}

mtpool_stream *subject_attach(struct subject *subject, uint64_t number)
{
    if (!subject->has_streams)
        return NULL;
    void *native_stream = subject->simulated ? (void *)(uintptr_t)number : NULL;
    mtpool_stream *stream = mtpool_stream_attach(subject->pool, native_stream);
    if (!stream)
        give_up("%s", mtpool_last_error());
    return stream;
}

mtpool_stats subject_stats(const struct subject *subject)
{
    mtpool_stats stats;
    if (mtpool_get_stats(subject->pool, &stats, sizeof stats) != MTPOOL_OK)
        give_up("%s", mtpool_last_error());
    return stats;
}

size_t subject_reserved(const struct subject *subject)
{
    return load_relaxed(&subject->pool->store.reserved);
}

size_t subject_peak_reserved(const struct subject *subject)
{
    return load_relaxed(&subject->pool->store.peak_reserved);
}
