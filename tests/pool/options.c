/* The grammar of options. What each one does is tested with its subject. */
#include "pool/options.h"
#include "base/os.h"
#include "support/rig.h"

#include <stdio.h>
#include <string.h>

static void sizes_are_binary_in_every_spelling(void)
{
    static const struct {
        const char *options;
        size_t bytes;
    } limits[] = {
        {"limit=12345678", 12345678},
        {"limit=4096K", 4 * MIB},
        {"limit=4096KB", 4 * MIB},
        {"limit=4096KiB", 4 * MIB},
        {"limit=7m", 7 * MIB},
        {"limit=7mib", 7 * MIB},
        {"limit=512Mi", 512 * MIB},
        {"limit=2Gi", 2 * GIB},
        {"\"cache=0,limit=5M\"\r\n", 5 * MIB},
        {"limit='6M'", 6 * MIB},
        {"limit=off", SIZE_MAX},
        {"limit=No", SIZE_MAX},
        {"limit=unlimited", SIZE_MAX},
        {"limit=1.5G", 1536 * MIB},
        {"limit=0.25GB", 256 * MIB},
        {"limit=2T", 2048 * GIB},
        {"limit=0100M", 100 * MIB},
        {"  LiMiT = 9M ,", 9 * MIB},
        {"cache=0, limit=3M", 3 * MIB},
        {"limit=1M,limit=2M", 2 * MIB},
        {"limit=none", SIZE_MAX},
        {"", SIZE_MAX},
        {"  ", SIZE_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        mtpool *pool = MUST(mtpool_create("host", limits[i].options));
        CHECK_EQ(stats_of(pool).limit, limits[i].bytes);
        CHECK_OK(mtpool_destroy(pool));
    }
}

static uint64_t value_of(const char *text, enum mtp_option option)
{
    struct mtp_options options = mtp_default_options;
    options.values[option] = 12345;
    CHECK_OK(mtp_options_parse(text, MTP_AT_CREATION, &options));
    return options.values[option];
}

static void times_and_switches_are_read_as_people_type_them(void)
{
    CHECK_EQ(value_of("decay=1m", MTP_DECAY), 60 * MTP_SECOND);
    CHECK_EQ(value_of("decay=1.5 min", MTP_DECAY), 90 * MTP_SECOND);
    CHECK_EQ(value_of("decay=2h", MTP_DECAY), 7200 * MTP_SECOND);
    CHECK_EQ(value_of("decay=500us", MTP_DECAY), MTP_MILLISECOND / 2);
    CHECK_EQ(value_of("decay=none", MTP_DECAY), MTP_NO_BOUND);
    CHECK_EQ(value_of("cache=1m", MTP_CACHE), MIB);
    CHECK_EQ(value_of("cache=off", MTP_CACHE), 0);
    CHECK_EQ(value_of("max_alloc=none", MTP_MAX_ALLOC), MTP_LARGEST_SIZE);
    CHECK_EQ(value_of("check=Yes", MTP_CHECK), MTP_ON);
    CHECK_EQ(value_of("huge_pages=no", MTP_HUGE_PAGES), MTP_OFF);
    CHECK_EQ(value_of("background=auto", MTP_BACKGROUND), MTP_AUTOMATIC);
    CHECK_EQ(value_of("oom_wait=no", MTP_OOM_WAIT), MTP_WAIT_NONE);
    CHECK_EQ(value_of("profile=yes", MTP_PROFILE), MTP_ON);
    CHECK_EQ(value_of("profile=none", MTP_PROFILE), MTP_OFF);
}

static void a_word_for_a_setting_never_names_a_file(void)
{
    static const char *const names[] = {"profile", "report", "trace"};
    static const char *const off[] = {"no", "None", "OFF", "false", "0", "disabled", "\"never\""};
    static const char *const others[] = {"on", "yes", "512Mi", "1m", "10s", "auto", "default"};
    for (size_t i = 0; i < COUNT_OF(names) * COUNT_OF(off) * 2; i++) {
        size_t word = i / 2 % COUNT_OF(off);
        char text[64];
        snprintf(text, sizeof text, "%s=%s", names[i / 2 / COUNT_OF(off)],
                 i % 2 ? others[word] : off[word]);
        struct mtp_options options = mtp_default_options;
        mtpool_status status = mtp_options_parse(text, MTP_AT_CREATION, &options);
        CHECK(i % 2 || status == MTPOOL_OK);
        CHECK(!*options.profile && !*options.report && !*options.trace);
    }
    CHECK_NULL(mtpool_create("host", "trace=on"), MTPOOL_INVALID_ARGUMENT, "a file");
    struct mtp_options options = mtp_default_options;
    CHECK_OK(mtp_options_parse("trace=./no", MTP_AT_CREATION, &options));
    CHECK_CONTAINS(options.trace, "./no");
}

static const char *const adjustable[] = {
    "limit=1G",        "min_chunk=4M",     "growth=0.5",       "growth=0",     "max_overhead=0",
    "direct_above=1G", "direct_above=off", "max_alloc=1G",     "cache=0",      "cache=8M",
    "decay=500ms",     "decay=10s",        "decay=1.5S",       "decay=never",  "background=on",
    "background=OFF",  "background=true",  "background=False", "background=1", "background=0",
    "oom_wait=none",   "oom_wait=fences",  "oom_wait=Device",  "oom_wait=all"};

static void adjustable_options_apply_at_any_time(void)
{
    mtpool *configured = MUST(mtpool_create("host", NULL));
    CHECK_OK(mtpool_configure(configured, NULL));
    for (size_t i = 0; i < COUNT_OF(adjustable); i++) {
        mtpool *created = MUST(mtpool_create("host", adjustable[i]));
        CHECK_OK(mtpool_configure(configured, adjustable[i]));
        for (SMALL_AND_LARGE(size)) {
            MUST(mtpool_alloc(created, size));
            MUST(mtpool_alloc(configured, size));
        }
        CHECK_OK(mtpool_destroy(created));
    }
    CHECK_OK(mtpool_destroy(configured));
}

/* The message names the option, which is the text before any equals sign. */
static void check_refused(mtpool *pool, const char *option)
{
    char name[32] = "";
    memcpy(name, option, strcspn(option, "="));
    CHECK_FAILS(mtpool_configure(pool, option), MTPOOL_INVALID_ARGUMENT, name);
}

static void fixed_options_apply_only_at_creation(void)
{
    static const char *const fixed[] = {
        "name=other", "reserve=1M", "alignment=64",  "padding=32",     "virtual=off",
        "peers=off",  "check=off",  "huge_pages=on", "huge_pages=off", "trace=/dev/null"};
    for (size_t i = 0; i < COUNT_OF(fixed); i++) {
        mtpool *pool = MUST(mtpool_create("host", fixed[i]));
        memset(MUST(mtpool_alloc(pool, 4 * MIB)), 1, 4 * MIB);
        check_refused(pool, fixed[i]);
        CHECK_OK(mtpool_destroy(pool));
    }
}

static void bad_names_and_values_are_named(void)
{
    static const char *const bad[] = {
        "colour=red",   "lim=1M",        "limits=1M",       "limit",
        "limit=",       "limit=M",       "limit=-1",        "limit=1X",
        "limit=1MM",    "limit=1iM",     "limit=1.2.3M",    "limit=0x10",
        "limit=nan",    "limit=101%",    "limit=16777216T", "limit=18446744073709551616",
        "limit=1 2",    "cache=50%",     "growth=-1",       "growth=fast",
        "decay=soon",   "decay=-1s",     "decay=5",         "background=maybe",
        "background=2", "oom_wait=ever", "alignment=48",    "check=",
    };
    mtpool *pool = MUST(mtpool_create("host", NULL));
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        if (mtpool_create("host", bad[i]))
            tap_fail(__FILE__, __LINE__, "\"%s\" was accepted", bad[i]);
        CHECK_EQ(mtpool_last_status(), MTPOOL_INVALID_ARGUMENT);
        check_refused(pool, bad[i]);
    }
    CHECK_FAILS(mtpool_configure(pool, "decay=soon"), MTPOOL_INVALID_ARGUMENT, "soon");
    CHECK_FAILS(mtpool_configure(pool, "=1"), MTPOOL_INVALID_ARGUMENT, "");
    CHECK_OK(mtpool_destroy(pool));
}

static void very_long_words_are_refused(void)
{
    static char options[20000] = "name=";
    memset(options + 5, 'x', sizeof options - 6);
    CHECK_NULL(mtpool_create("host", options), MTPOOL_INVALID_ARGUMENT, "name");
    CHECK_NULL(mtpool_create("host", options + 5), MTPOOL_INVALID_ARGUMENT, "xxxx");
    CHECK_NULL(mtpool_create(options + 5, NULL), MTPOOL_INVALID_ARGUMENT, "xxxx");
}

static void configuring_applies_all_or_nothing(void)
{
    struct rig rig = rig_open("limit=64M");
    rig_alloc(&rig, 8 * MIB);
    CHECK_STATUS(mtpool_configure(rig.pool, "limit=32M,max_alloc=1K,colour=red"),
                 MTPOOL_INVALID_ARGUMENT);
    CHECK_STATUS(mtpool_configure(rig.pool, "limit=32M,max_alloc=1K,check=off"),
                 MTPOOL_INVALID_ARGUMENT);
    CHECK_NE(mtpool_configure(rig.pool, "max_alloc=1K,limit=4M"), MTPOOL_OK);
    CHECK_OK(mtpool_configure(rig.pool, "cache=0"));
    CHECK_EQ(stats_of(rig.pool).limit, 64 * MIB);
    rig_alloc(&rig, LARGE);
    rig_close(&rig);
}

TAP_MAIN(TAP_CASE(sizes_are_binary_in_every_spelling),
         TAP_CASE(times_and_switches_are_read_as_people_type_them),
         TAP_CASE(a_word_for_a_setting_never_names_a_file),
         TAP_CASE(adjustable_options_apply_at_any_time),
         TAP_CASE(fixed_options_apply_only_at_creation), TAP_CASE(bad_names_and_values_are_named),
         TAP_CASE(very_long_words_are_refused), ON_MEMORIES(configuring_applies_all_or_nothing))
