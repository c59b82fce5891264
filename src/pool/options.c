#include "pool/options.h"

#include "base/error.h"
#include "base/os.h"

#include <mtpool/profile.h>

#include <string.h>

#define MIB (UINT64_C(1) << 20)

const struct mtp_options mtp_default_options = {.values = {
                                                    [MTP_LIMIT] = MTP_NO_BOUND,
                                                    [MTP_MIN_CHUNK] = 2 * MIB,
                                                    [MTP_GROWTH] = MTP_NO_BOUND,
                                                    [MTP_MAX_OVERHEAD] = 1024 * MIB,
                                                    [MTP_DIRECT_ABOVE] = MTP_NO_BOUND,
                                                    [MTP_MAX_ALLOC] = MIB * MIB,
                                                    [MTP_CACHE] = 32 * MIB,
                                                    [MTP_DECAY] = MTP_NO_BOUND,
                                                    [MTP_BACKGROUND] = MTP_AUTOMATIC,
                                                    [MTP_OOM_WAIT] = MTP_WAIT_DEVICE,
                                                    [MTP_SOFT_LIMIT] = MTP_NO_BOUND,
                                                    [MTP_SAMPLE] = MIB / 2,
                                                    [MTP_PROFILE_INTERVAL] = MTP_NO_BOUND,
                                                    [MTP_REPORT_INTERVAL] = MTP_SECOND,
                                                    [MTP_VIRTUAL] = MTP_AUTOMATIC,
                                                    [MTP_PEERS] = MTP_ON,
                                                    [MTP_CROSS_STREAM_REUSE] = MTP_ON,
                                                    [MTP_CHECK] = MTP_ON,
                                                    [MTP_HUGE_PAGES] = MTP_ON,
                                                }};

enum {
    LONGEST_QUOTE = 64,
    DEFAULT_GUARD_PERIOD = 200000, /* bench/operators/guard.py measures its cost */
    LONGEST_GUARD_PERIOD = 100000000
};

struct text {
    const char *start;
    size_t length;
};

/* A word that is a whole value, or a unit that follows a number. */
struct word {
    const char *spelling;
    uint64_t value;
};

/* The values that an option accepts: one of `words`, or a number followed by one of `units`. Each
 * list is NULL or ends with a NULL spelling. `expected` describes the values in error messages. */
struct grammar {
    const struct word *words;
    const struct word *units;
    const char *expected;
};

#define WORDS(...) ((const struct word[]){__VA_ARGS__, {NULL, 0}})

/* clang-format off */
/* Wherever an option can be turned on or off, it takes all of the usual words for that. */
#define YES(value) \
    {"on", value}, {"yes", value}, {"y", value}, {"true", value}, {"enable", value}, \
    {"enabled", value}, {"always", value}
#define NO(value) \
    {"off", value}, {"no", value}, {"n", value}, {"false", value}, {"disable", value}, \
    {"disabled", value}, {"never", value}, {"none", value}
#define PREFIX(letter, bits) \
    {letter, UINT64_C(1) << (bits)}, {letter "b", UINT64_C(1) << (bits)}, \
    {letter "i", UINT64_C(1) << (bits)}, {letter "ib", UINT64_C(1) << (bits)}

static const struct word bytes[] = {
    {"", 1}, {"b", 1}, PREFIX("k", 10), PREFIX("m", 20), PREFIX("g", 30), PREFIX("t", 40), {NULL, 0}};
static const struct word nanoseconds[] = {
    {"ns", 1}, {"us", 1000}, {"ms", MTP_MILLISECOND}, {"s", MTP_SECOND}, {"sec", MTP_SECOND},
    {"m", 60 * MTP_SECOND}, {"min", 60 * MTP_SECOND}, {"h", 3600 * MTP_SECOND}, {NULL, 0}};
static const struct word unbounded[] = {NO(MTP_NO_BOUND), {"unlimited", MTP_NO_BOUND}, {NULL, 0}};
/* clang-format on */

#define ON_OR_OFF                                                                                  \
    YES(MTP_ON), {"1", MTP_ON}, NO(MTP_OFF),                                                       \
    {                                                                                              \
        "0", MTP_OFF                                                                               \
    }

static const struct grammar size_grammar = {NULL, bytes, "a size such as 4096, 64K or 1.5G"};
static const struct grammar optional_size_grammar = {WORDS(NO(0)), bytes,
                                                     "a size such as 64K or 1.5G, or none"};
static const struct grammar limit_grammar = {
    unbounded, bytes, "a size such as 1.5G, a percentage up to 100%, or none"};
static const struct grammar percentage_grammar = {NULL, WORDS({"%", MTP_MILLION / 100}), NULL};
static const struct grammar threshold_grammar = {unbounded, bytes, "a size such as 64M, or off"};
static const struct grammar factor_grammar = {
    WORDS({"auto", MTP_NO_BOUND}), WORDS({"", MTP_MILLION}), "a number such as 0.25, or auto"};
static const struct grammar time_grammar = {WORDS(NO(MTP_NO_BOUND), {"0", 0}), nanoseconds,
                                            "a time such as 500ms, 10s or 1m, or never"};
static const struct grammar switch_grammar = {WORDS(ON_OR_OFF), NULL, "on or off"};
static const struct grammar auto_switch_grammar = {WORDS(ON_OR_OFF, {"auto", MTP_AUTOMATIC}), NULL,
                                                   "on, off or auto"};
static const struct grammar wait_grammar = {WORDS(NO(MTP_WAIT_NONE), {"fences", MTP_WAIT_FENCES},
                                                  {"device", MTP_WAIT_DEVICE},
                                                  {"all", MTP_WAIT_ALL}),
                                            NULL, "none, fences, device or all"};
static const struct grammar profile_format_grammar = {WORDS({"text", 0},
                                                            {"protobuf", MTPOOL_PROFILE_PROTOBUF},
                                                            {"jemalloc", MTPOOL_PROFILE_JEMALLOC}),
                                                      NULL, "text, protobuf or jemalloc"};
static const struct grammar period_grammar = {WORDS(YES(DEFAULT_GUARD_PERIOD), NO(0)),
                                              WORDS({"", 1}),
                                              "a number of blocks up to 100000000, on or off"};
static const struct word profile_states[] = {ON_OR_OFF, {"paused", MTP_PAUSED}, {NULL, 0}};
/* These words look like settings, so they are refused as file names. So are sizes and times. */
static const struct word reserved_words[] = {{"auto", 0}, {"default", 0},   {"all", 0},
                                             {"null", 0}, {"unlimited", 0}, {NULL, 0}};

static const struct {
    const char *name;
    const struct grammar *grammar; /* NULL if the value is a name or a file */
} known[MTP_OPTION_COUNT] = {
    [MTP_LIMIT] = {"limit", &limit_grammar},
    [MTP_MIN_CHUNK] = {"min_chunk", &size_grammar},
    [MTP_GROWTH] = {"growth", &factor_grammar},
    [MTP_MAX_OVERHEAD] = {"max_overhead", &optional_size_grammar},
    [MTP_DIRECT_ABOVE] = {"direct_above", &threshold_grammar},
    [MTP_MAX_ALLOC] = {"max_alloc", &threshold_grammar},
    [MTP_CACHE] = {"cache", &optional_size_grammar},
    [MTP_DECAY] = {"decay", &time_grammar},
    [MTP_BACKGROUND] = {"background", &auto_switch_grammar},
    [MTP_OOM_WAIT] = {"oom_wait", &wait_grammar},
    [MTP_SOFT_LIMIT] = {"soft_limit", &limit_grammar},
    [MTP_PROFILE] = {"profile", NULL},
    [MTP_SAMPLE] = {"sample", &size_grammar},
    [MTP_PROFILE_INTERVAL] = {"profile_interval", &time_grammar},
    [MTP_PROFILE_FORMAT] = {"profile_format", &profile_format_grammar},
    [MTP_GUARD] = {"guard", &period_grammar},
    [MTP_CONTROL] = {"control", &switch_grammar},
    [MTP_REPORT] = {"report", NULL},
    [MTP_REPORT_INTERVAL] = {"report_interval", &time_grammar},
    [MTP_NAME] = {"name", NULL},
    [MTP_RESERVE] = {"reserve", &optional_size_grammar},
    [MTP_ALIGNMENT] = {"alignment", &size_grammar},
    [MTP_PADDING] = {"padding", &optional_size_grammar},
    [MTP_VIRTUAL] = {"virtual", &switch_grammar},
    [MTP_PEERS] = {"peers", &switch_grammar},
    [MTP_CROSS_STREAM_REUSE] = {"cross_stream_reuse", &switch_grammar},
    [MTP_CHECK] = {"check", &switch_grammar},
    [MTP_HUGE_PAGES] = {"huge_pages", &switch_grammar},
    [MTP_TRACE] = {"trace", NULL},
};

/* ---- Words and numbers ---- */

static bool is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static struct text trimmed(const char *start, const char *end)
{
    while (start < end && is_space(*start))
        start++;
    while (start < end && is_space(end[-1]))
        end--;
    return (struct text){start, (size_t)(end - start)};
}

/* Removes enclosing quotes, which files of environment variables such as Docker's leave in a
 * value. */
static struct text unquoted(struct text text)
{
    bool is_quoted =
        text.length >= 2 && (*text.start == '"' || *text.start == '\'') &&
        memchr(text.start + 1, *text.start, text.length - 1) == text.start + text.length - 1;
    return is_quoted ? trimmed(text.start + 1, text.start + text.length - 1) : text;
}

static bool equals_ignoring_case(struct text text, const char *lower_case)
{
    if (text.length != strlen(lower_case))
        return false;
    for (size_t i = 0; i < text.length; i++) {
        char c = text.start[i];
        if ((c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c) != lower_case[i])
            return false;
    }
    return true;
}

static bool look_up(struct text text, const struct word *words, uint64_t *value)
{
    for (; words && words->spelling; words++) {
        if (equals_ignoring_case(text, words->spelling)) {
            *value = words->value;
            return true;
        }
    }
    return false;
}

static const char *skip_digits(const char *start, const char *end)
{
    while (start < end && *start >= '0' && *start <= '9')
        start++;
    return start;
}

/* Parses a decimal number and a unit, and sets `value` to their product, rounded down. Returns
 * false for bad syntax or overflow. */
static bool read_quantity(struct text text, const struct word *units, uint64_t *value)
{
    const char *end = text.start + text.length;
    const char *point = skip_digits(text.start, end);
    const char *fraction = point < end && *point == '.' ? point + 1 : point;
    const char *after = skip_digits(fraction, end);
    uint64_t unit;
    if ((point == text.start && after == fraction) || !look_up(trimmed(after, end), units, &unit))
        return false;

    uint64_t whole = 0;
    for (const char *digit = text.start; digit < point; digit++)
        if (__builtin_mul_overflow(whole, 10, &whole) ||
            __builtin_add_overflow(whole, *digit - '0', &whole))
            return false;
    uint64_t part = 0;
    for (const char *digit = after; digit-- > fraction;)
        part = (part + (uint64_t)(*digit - '0') * unit) / 10;
    return !__builtin_mul_overflow(whole, unit, value) &&
           !__builtin_add_overflow(*value, part, value);
}

bool mtp_parse_size(const char *text, size_t length, size_t *size)
{
    uint64_t value;
    if (!read_quantity(trimmed(text, text + length), bytes, &value) || value > MTP_LARGEST_SIZE)
        return false;
    *size = value;
    return true;
}

/* ---- Options ---- */

static int quoted_length(struct text text)
{
    return (int)min_size(text.length, LONGEST_QUOTE);
}

static mtpool_status refuse(enum mtp_option option, struct text value, const char *expected)
{
    return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "option %s cannot be \"%.*s\": it takes %s",
                          known[option].name, quoted_length(value), value.start, expected);
}

static mtpool_status set_text(enum mtp_option option, struct text value, char *buffer, size_t size)
{
    if (!value.length || value.length >= size)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "option %s takes 1 to %zu bytes, not %zu",
                              known[option].name, size - 1, value.length);
    memcpy(buffer, value.start, value.length);
    buffer[value.length] = '\0';
    return MTPOOL_OK;
}

/* Sets an option whose value is a file. Naming a file turns the option on, and "off" forgets the
 * file. Only `profile` also accepts "on" and "paused", which keep any file that was named
 * earlier. */
static mtpool_status set_file(struct mtp_options *options, enum mtp_option option, struct text text,
                              char file[MTP_PATH_SIZE])
{
    uint64_t *value = &options->values[option];
    const char *expected = option == MTP_PROFILE ? "a file, on, paused or off" : "a file, or off";
    if (look_up(text, option == MTP_PROFILE ? profile_states : switch_grammar.words, value)) {
        if (*value == MTP_OFF)
            *file = '\0';
        return *value && option != MTP_PROFILE ? refuse(option, text, expected) : MTPOOL_OK;
    }
    if (look_up(text, reserved_words, value) || read_quantity(text, bytes, value) ||
        read_quantity(text, nanoseconds, value))
        return refuse(option, text, expected);
    *value = MTP_ON;
    return set_text(option, text, file, MTP_PATH_SIZE);
}

static mtpool_status set_option(struct mtp_options *options, enum mtp_option option,
                                struct text text)
{
    if (option == MTP_NAME)
        return set_text(option, text, options->name, sizeof options->name);
    if (option == MTP_TRACE)
        return set_file(options, option, text, options->trace);
    if (option == MTP_PROFILE)
        return set_file(options, option, text, options->profile);
    if (option == MTP_REPORT)
        return set_file(options, option, text, options->report);

    const struct grammar *grammar = known[option].grammar;
    uint64_t *value = &options->values[option];
    options->shares &= ~mtp_option_bit(option);
    if (grammar == &limit_grammar && read_quantity(text, percentage_grammar.units, value)) {
        options->shares |= mtp_option_bit(option);
        return *value <= MTP_MILLION ? MTPOOL_OK : refuse(option, text, grammar->expected);
    }
    if (look_up(text, grammar->words, value)) {
        /* Even with max_alloc off, sizes need a bound so that padding and aligning cannot
         * overflow. */
        *value = option == MTP_MAX_ALLOC ? MTP_LARGEST_SIZE : *value;
        return MTPOOL_OK;
    }
    if (!read_quantity(text, grammar->units, value))
        return refuse(option, text, grammar->expected);

    if (option == MTP_ALIGNMENT && (!is_power_of_two(*value) || *value > MTP_LARGEST_UNIT))
        return refuse(option, text, "a power of two up to 1T");
    if (option == MTP_PADDING && *value > MTP_LARGEST_UNIT)
        return refuse(option, text, "a size up to 1T");
    if (option == MTP_SAMPLE && (!*value || *value > MTP_LARGEST_UNIT))
        return refuse(option, text, "a size from 1 to 1T");
    if (option == MTP_GUARD &&
        (*value > LONGEST_GUARD_PERIOD || memchr(text.start, '.', text.length)))
        return refuse(option, text, grammar->expected);
    if (option != MTP_LIMIT)
        *value = min_size(*value, MTP_LARGEST_SIZE);
    return MTPOOL_OK;
}

static mtpool_status parse_item(struct text item, enum mtp_options_context time,
                                struct mtp_options *options)
{
    const char *end = item.start + item.length;
    const char *equals = memchr(item.start, '=', item.length);
    struct text name = trimmed(item.start, equals ? equals : end);
    enum mtp_option option = 0;
    while (option < MTP_OPTION_COUNT && !equals_ignoring_case(name, known[option].name))
        option++;

    if (option == MTP_OPTION_COUNT)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "unknown option \"%.*s\"",
                              quoted_length(name), name.start);
    if (!equals)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT, "option %s needs \"=\" and a value",
                              known[option].name);
    if (time == MTP_AFTER_CREATION && option >= MTP_FIRST_FIXED_OPTION)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "option %s is fixed when the pool is created", known[option].name);
    if (time == MTP_FOR_AN_ACCOUNT && option != MTP_NAME && option != MTP_LIMIT)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "option %s is for pools; an account takes name and limit",
                              known[option].name);
    options->given |= mtp_option_bit(option);
    return set_option(options, option, unquoted(trimmed(equals + 1, end)));
}

mtpool_status mtp_options_parse(const char *text, enum mtp_options_context time,
                                struct mtp_options *options)
{
    if (!text)
        return MTPOOL_OK;
    struct text all = unquoted(trimmed(text, strchr(text, '\0')));
    for (const char *start = all.start, *end = start + all.length; start < end;) {
        const char *comma = memchr(start, ',', (size_t)(end - start));
        struct text item = trimmed(start, comma ? comma : end);
        mtpool_status status = item.length ? parse_item(item, time, options) : MTPOOL_OK;
        if (status != MTPOOL_OK)
            return status;
        start = comma ? comma + 1 : end;
    }
    return MTPOOL_OK;
}

mtpool_status mtp_options_check_limit(size_t limit, size_t reserve)
{
    if (limit < reserve)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "the limit, %zu bytes, is below the reserve, %zu bytes", limit,
                              reserve);
    return MTPOOL_OK;
}

mtpool_status mtp_options_check_profile_interval(const struct mtp_options *options, bool has_file)
{
    if (options->given & mtp_option_bit(MTP_PROFILE_INTERVAL) &&
        options->values[MTP_PROFILE_INTERVAL] != MTP_NO_BOUND && !has_file)
        return mtp_note_cause(MTPOOL_INVALID_ARGUMENT,
                              "option profile_interval needs a file to write: add profile=FILE");
    return MTPOOL_OK;
}
