/* Any text is either options that give a working pool, or is refused with a cause and changes
 * nothing. The device is simulated, so that no size can take real memory. */
#include "fuzz/fuzz.h"
#include "tool/subject.h"

#include <string.h>

static void use(const struct subject *subject)
{
    void *small = mtpool_alloc(subject->pool, 100);
    void *large = mtpool_alloc(subject->pool, 5000000);
    REQUIRE(!small || mtpool_usable_size(subject->pool, small) >= 100);
    REQUIRE(!large || mtpool_usable_size(subject->pool, large) >= 5000000);
    mtpool_stats stats = subject_stats(subject);
    REQUIRE(stats.reserved <= stats.limit);
    REQUIRE(mtpool_free(subject->pool, small) == MTPOOL_OK);
    REQUIRE(mtpool_free(subject->pool, large) == MTPOOL_OK);
}

static void try_options(const char *options)
{
    struct subject_settings settings = {
        .place = SIMULATED_PLACE, .defaults = "background=off", .memory = (size_t)16 << 30};
    struct subject subject;
    subject_open(&subject, &settings);
    if (mtpool_configure(subject.pool, options) != MTPOOL_OK)
        REQUIRE(mtpool_last_error()[0] && subject_stats(&subject).limit == SIZE_MAX);
    use(&subject);
    subject_close(&subject);

    settings.options = options;
    if (subject_try_open(&subject, &settings)) {
        use(&subject);
        subject_close(&subject);
    } else {
        REQUIRE(mtpool_last_status() != MTPOOL_OK && mtpool_last_error()[0]);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *options = strndup((const char *)data, size);
    REQUIRE(options);
    /* These would overwrite whatever file the input names. */
    if (!strcasestr(options, "trace") && !strcasestr(options, "profile") &&
        !strcasestr(options, "report"))
        try_options(options);
    free(options);
    return 0;
}
