#include "control/commands.h"

#include "profile/pprof.h"
#include "report/formats.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define MALLOC_POOL "malloc"

/* Atomic, because each pool that asks for the socket stores the same table again. */
static const struct mtp_pool_calls *_Atomic pool_calls;

void mtp_commands_set_calls(const struct mtp_pool_calls *calls)
{
    atomic_store(&pool_calls, calls);
}

/* ---- Choosing pools ---- */

/* An empty name matches every pool. The drop-in malloc's pool always matches "malloc", even if the
 * option `name` has renamed it. */
static bool has_name(const mtpool *pool, const void *name)
{
    return !*(const char *)name || strcmp(pool->name, name) == 0 ||
           (pool->serves_libc && strcmp(name, MALLOC_POOL) == 0);
}

/* Selects the pools with this name, or all pools if the name is empty. */
static struct mtp_selection named(const char *name)
{
    return (struct mtp_selection){has_name, name};
}

/* Graphs may still use a private pool's free memory, so only the pool's owner may release it. */
static bool is_controllable(const mtpool *pool, const void *name)
{
    return !pool->store.is_private && has_name(pool, name);
}

static bool is_named_device_pool(const mtpool *pool, const void *name)
{
    return pool->has_device && is_controllable(pool, name);
}

static bool exists(struct mtp_selection pools)
{
    struct mtp_pool_cursor cursor = {0};
    bool found = mtp_registry_next_of(&cursor, pools);
    mtp_registry_unpin(&cursor);
    return found;
}

/* Fails with a message that lists the pools that do exist. */
static mtpool_status refuse_pool(const char *name)
{
    char names[MTP_MESSAGE_SIZE / 2] = "";
    size_t used = 0;
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next_of(&cursor, named("")));)
        if (used < sizeof names)
            used += (size_t)snprintf(names + used, sizeof names - used, "%s\"%s\"",
                                     used ? ", " : "", pool->name);
    return mtp_fail(MTPOOL_INVALID_ARGUMENT,
                    "no pool is called \"%.200s\"; --pool chooses among %s%s", name, names,
                    used < sizeof names ? "" : "...");
}

/* Turns a noted cause into the thread's last error. */
static mtpool_status set_last_error(mtpool_status status)
{
    return status == MTPOOL_OK ? status : mtp_fail(status, "%s", mtp_cause());
}

/* ---- The verbs ---- */

static mtpool_status report(struct mtp_command command, struct mtp_output *out)
{
    static const char *const names[] = {[MTPOOL_FORMAT_TEXT] = "text",
                                        [MTPOOL_FORMAT_JSON] = "json",
                                        [MTPOOL_FORMAT_PROMETHEUS] = "prometheus"};
    for (mtpool_format format = 0; format < countof(names); format++)
        if (strcmp(command.argument, names[format]) == 0)
            return set_last_error(
                mtp_report(named(command.pool), format, out->write, out->context));
    return mtp_fail(MTPOOL_INVALID_ARGUMENT, "unknown format \"%.64s\"", command.argument);
}

static mtpool_status profile(struct mtp_command command, struct mtp_output *out)
{
    uint64_t flags = (strstr(command.argument, "peak") ? MTPOOL_PROFILE_PEAK : 0) |
                     (strstr(command.argument, "protobuf") ? MTPOOL_PROFILE_PROTOBUF : 0);
    return set_last_error(mtp_profile_print(named(command.pool), flags, out->write, out->context));
}

/* Applies `act` to each selected pool, and returns the last failure. The cursor pins the current
 * pool, so the pool cannot be destroyed during the call. */
static mtpool_status for_each_pool(struct mtp_command command,
                                   mtpool_status (*act)(mtpool *pool, const char *argument))
{
    const struct mtp_selection pools = {is_controllable, command.pool};
    if (*command.pool && !exists(pools))
        return mtp_fail(MTPOOL_INVALID_ARGUMENT,
                        "pool \"%.200s\" is private, and graphs may be using its free memory",
                        command.pool);
    mtpool_status result = MTPOOL_OK;
    struct mtp_pool_cursor cursor = {0};
    for (mtpool *pool; (pool = mtp_registry_next_of(&cursor, pools));) {
        mtpool_status status = act(pool, command.argument);
        if (status != MTPOOL_OK)
            result = status;
    }
    return result;
}

static mtpool_status trim_pool(mtpool *pool, const char *argument)
{
    (void)argument;
    return atomic_load(&pool_calls)->trim(pool, 0);
}

static mtpool_status trim(struct mtp_command command, struct mtp_output *out)
{
    (void)out;
    return for_each_pool(command, trim_pool);
}

static mtpool_status set(struct mtp_command command, struct mtp_output *out)
{
    (void)out;
    return for_each_pool(command, atomic_load(&pool_calls)->configure);
}

static void print_for_top(struct mtp_output *out, const struct mtp_pool_snapshot *pool)
{
    const mtpool_stats *stats = &pool->stats;
    mtp_print(out, "pool ");
    mtp_print_quoted(out, pool->name, MTPOOL_FORMAT_TEXT);
    mtp_print(out, " on ");
    mtp_print_quoted(out, pool->place, MTPOOL_FORMAT_TEXT);
    mtp_print(
        out,
        "\nreserved %zu\npeak_reserved %zu\nallocated %zu\ncached %zu\npending %zu\nfree %zu\n"
        "unusable %zu\nmetadata %zu\nlimit %zu\nfailed_allocs %" PRIu64 "\n",
        stats->reserved, stats->peak_reserved, stats->allocated, stats->cached, stats->pending,
        stats->free, stats->unusable, stats->metadata, stats->limit, stats->failed_allocs);
    for (size_t i = 0; i < MTP_SIZE_BANDS; i++)
        if (pool->bands[i].blocks)
            mtp_print(out, "band %zu %zu %zu\n", i, pool->bands[i].blocks, pool->bands[i].bytes);
    mtp_output_flush(out);
}

/* Prints the statistics and the profile of one pool. If the command names none, it takes the
 * drop-in malloc's pool, or else the oldest pool. */
static mtpool_status top(struct mtp_command command, struct mtp_output *out)
{
    struct mtp_pool_cursor cursor = {0};
    mtpool *pool = mtp_registry_next_of(
        &cursor, named(!*command.pool && exists(named(MALLOC_POOL)) ? MALLOC_POOL : command.pool));
    if (!pool)
        return mtp_fail(MTPOOL_UNAVAILABLE, "the pool has been destroyed");
    struct mtp_snapshot snapshot;
    bool is_taken = mtp_snapshot_take(&snapshot, pool, MTP_DETAIL_USERS);
    if (is_taken) {
        if (snapshot.pools.count)
            print_for_top(out, mtp_snapshot_pool(&snapshot, 0));
        mtp_snapshot_destroy(&snapshot);
        mtp_profile_print(mtp_select_pool(pool), 0, out->write, out->context);
    }
    mtp_registry_unpin(&cursor);
    return is_taken ? MTPOOL_OK : mtp_fail(MTPOOL_OUT_OF_MEMORY, "no host memory for the figures");
}

static const struct verb {
    const char *name;
    const char *default_pool;
    mtpool_status (*run)(struct mtp_command command, struct mtp_output *out);
    bool releases; /* whether it may release memory, which waits for the pool's device */
} verbs[] = {
    {"report", "", report, false}, {"profile", MALLOC_POOL, profile, false},
    {"trim", "", trim, true},      {"set", MALLOC_POOL, set, true},
    {"top", "", top, false},
};

/* Returns the command's verb, or NULL. Fills in the verb's default pool if the command has none. */
static const struct verb *find_verb(struct mtp_command *command)
{
    for (const struct verb *verb = verbs; verb < verbs + countof(verbs); verb++) {
        if (strcmp(command->verb, verb->name) != 0)
            continue;
        if (!*command->pool)
            command->pool = verb->default_pool;
        return verb;
    }
    return NULL;
}

bool mtp_command_may_wait(struct mtp_command command)
{
    const struct verb *verb = find_verb(&command);
    return verb && verb->releases &&
           exists((struct mtp_selection){is_named_device_pool, command.pool});
}

mtpool_status mtp_command_run(struct mtp_command command, mtpool_write_fn *write, void *context)
{
    const struct verb *verb = find_verb(&command);
    if (!verb)
        return mtp_fail(MTPOOL_INVALID_ARGUMENT, "unknown request \"%.64s\"", command.verb);
    if (*command.pool && !exists(named(command.pool)))
        return refuse_pool(command.pool);
    return verb->run(command, &(struct mtp_output){.write = write, .context = context});
}
