/* A pool's options, and the parser for texts such as "limit=1G,decay=10s". Parsing allocates
 * nothing and ignores the locale, since it runs inside the first malloc(). */
#ifndef MTP_POOL_OPTIONS_H
#define MTP_POOL_OPTIONS_H

#include "base/compiler.h"

#include <mtpool/mtpool.h>

enum mtp_option {
    /* These may change at any time. */
    MTP_LIMIT,
    MTP_MIN_CHUNK,
    MTP_GROWTH,
    MTP_MAX_OVERHEAD,
    MTP_DIRECT_ABOVE,
    MTP_MAX_ALLOC,
    MTP_CACHE,
    MTP_DECAY,
    MTP_BACKGROUND,
    MTP_OOM_WAIT,
    MTP_SOFT_LIMIT,
    MTP_PROFILE,
    MTP_SAMPLE,
    MTP_PROFILE_INTERVAL,
    MTP_PROFILE_FORMAT, /* 0, or a flag of mtpool_write_profile_with() */
    MTP_GUARD,          /* one block in this many is guarded; 0 for none */
    MTP_CONTROL,
    MTP_REPORT,
    MTP_REPORT_INTERVAL,

    /* These are fixed when the pool is created. */
    MTP_FIRST_FIXED_OPTION,
    MTP_NAME = MTP_FIRST_FIXED_OPTION,
    MTP_RESERVE,
    MTP_ALIGNMENT,
    MTP_PADDING,
    MTP_VIRTUAL,
    MTP_PEERS,
    MTP_CROSS_STREAM_REUSE,
    MTP_CHECK,
    MTP_HUGE_PAGES,
    MTP_TRACE,
    MTP_OPTION_COUNT
};

/* An option's value is in bytes, nanoseconds or millionths, or is one of the constants below. */
#define MTP_NO_BOUND UINT64_MAX /* "none", "off", "never", "auto" */
#define MTP_MILLION UINT64_C(1000000)
/* Larger sizes are reduced to this one, so that adding a few sizes cannot overflow. */
#define MTP_LARGEST_SIZE (UINT64_C(1) << 56)
/* The largest value of `alignment`, `padding` and `sample`. */
#define MTP_LARGEST_UNIT (UINT64_C(1) << 40)

enum mtp_switch {
    MTP_OFF,
    MTP_ON,
    MTP_AUTOMATIC, /* the pool decides */
    MTP_PAUSED     /* only for `profile`: take no samples, but keep the file */
};

/* What a request that has run out may wait for. Each level includes those before it. */
enum mtp_oom_wait {
    MTP_WAIT_NONE,
    MTP_WAIT_FENCES,
    MTP_WAIT_DEVICE,
    MTP_WAIT_ALL
};

enum {
    MTP_NAME_SIZE = 128,
    MTP_PATH_SIZE = 1024
};

struct mtp_options {
    uint64_t values[MTP_OPTION_COUNT];
    uint32_t given;  /* a bit for each option that a parsed text has set */
    uint32_t shares; /* a bit for each limit that is in millionths of the place's memory */
    char name[MTP_NAME_SIZE];
    char trace[MTP_PATH_SIZE];
    char profile[MTP_PATH_SIZE];
    char report[MTP_PATH_SIZE];
};

_Static_assert(MTP_OPTION_COUNT <= 32, "each option has a bit");

static inline uint32_t mtp_option_bit(enum mtp_option option)
{
    return UINT32_C(1) << option;
}

extern const struct mtp_options mtp_default_options;

/* What a text is parsed for, which decides the options that it may set. */
enum mtp_options_context {
    MTP_AT_CREATION,
    MTP_AFTER_CREATION,
    MTP_FOR_AN_ACCOUNT
};

/* Parses a size such as "1.5G". Returns false if it is malformed or above MTP_LARGEST_SIZE. */
bool mtp_parse_size(const char *text, size_t length, size_t *size);

/* Sets the options that `text` names, and leaves the others alone. `text` may be NULL. A failure
 * notes its cause, and may leave some options changed. */
mtpool_status mtp_options_parse(const char *text, enum mtp_options_context time,
                                struct mtp_options *options);

/* These check options that depend on each other. They need no pool, so that `mtpool run` can use
 * them too. The limit must be in bytes by now. A failure notes its cause. */
mtpool_status mtp_options_check_limit(size_t limit, size_t reserve);
mtpool_status mtp_options_check_profile_interval(const struct mtp_options *options, bool has_file);

#endif
