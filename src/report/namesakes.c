#include "report/namesakes.h"

#include "report/output.h"

#include <stdio.h>

/* Names are compared by their hashes. If two hashes collide, a name only gets a needless number. */
struct name_count {
    uint64_t hash;
    uint64_t uses;
};

struct entry {
    const char *name;
    uint64_t scope; /* a hash of its other labels */
    unsigned *namesake;
};

struct mtp_label mtp_unique_label(const char *name, unsigned namesake)
{
    struct mtp_label label;
    snprintf(label.text, sizeof label.text, namesake ? "%s (%u)" : "%s", name, namesake);
    return label;
}

/* Hashes the text as it will be printed, with invalid UTF-8 replaced. The hash is FNV-1a. */
static uint64_t hash_of(const char *text, uint64_t scope)
{
    uint64_t hash = (scope + 1) * UINT64_C(0xcbf29ce484222325);
    for (int length; *text; text += length ? length : 1) {
        length = mtp_utf8_length(text);
        const char *bytes = length ? text : MTP_REPLACEMENT_CHARACTER;
        for (int i = 0; i < (length ? length : (int)sizeof MTP_REPLACEMENT_CHARACTER - 1); i++)
            hash = (hash ^ (unsigned char)bytes[i]) * UINT64_C(0x100000001b3);
    }
    return hash;
}

static struct name_count *find(const struct mtp_records *counts, const char *name, uint64_t scope)
{
    uint64_t hash = hash_of(name, scope);
    struct name_count *found = mtp_records_floor(counts, 0, hash);
    return found && found->hash == hash ? found : NULL;
}

typedef struct entry entry_getter(const struct mtp_snapshot *snapshot, size_t index);

/* Numbers the duplicates among `count` entries. Returns false if host memory runs out. */
static bool number(const struct mtp_snapshot *snapshot, size_t count, entry_getter *get)
{
    struct name_count room[16];
    struct mtp_records counts = {
        .record_size = sizeof *room, .items = room, .capacity = countof(room)};
    for (size_t i = 0; i < count; i++) {
        struct entry entry = get(snapshot, i);
        mtp_records_add(&counts, &(struct name_count){.hash = hash_of(entry.name, entry.scope)});
    }
    mtp_records_sort(&counts, 0);
    for (size_t i = 0; i < count && !counts.is_incomplete; i++) {
        struct entry entry = get(snapshot, i);
        struct name_count *found = find(&counts, entry.name, entry.scope);
        if (++found->uses == 1)
            continue;
        while (find(&counts, mtp_unique_label(entry.name, (unsigned)found->uses).text, entry.scope))
            found->uses++;
        *entry.namesake = (unsigned)found->uses;
    }
    mtp_records_destroy(&counts);
    return !counts.is_incomplete;
}

static struct entry get_pool(const struct mtp_snapshot *snapshot, size_t index)
{
    struct mtp_pool_snapshot *pool = mtp_snapshot_pool(snapshot, index);
    return (struct entry){pool->name, hash_of(pool->place, 0), &pool->namesake};
}

static struct entry get_account(const struct mtp_snapshot *snapshot, size_t index)
{
    struct mtp_account_snapshot *account = mtp_snapshot_account(snapshot, index);
    return (struct entry){account->name, account->pool, &account->namesake};
}

bool mtp_number_namesakes(const struct mtp_snapshot *snapshot)
{
    return number(snapshot, snapshot->pools.count, get_pool) &&
           number(snapshot, snapshot->accounts.count, get_account);
}
