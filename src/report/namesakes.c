#include "report/namesakes.h"

#include "report/output.h"

#include <stdio.h>

/* Names are told apart by their hashes. Two that collide only get a number they do not need. */
struct tally {
    uint64_t hash;
    uint64_t uses;
};

struct entry {
    const char *name;
    uint64_t scope; /* a hash of what else is in its labels */
    unsigned *namesake;
};

struct mtp_label mtp_label_of(const char *name, unsigned namesake)
{
    struct mtp_label label;
    snprintf(label.text, sizeof label.text, namesake ? "%s (%u)" : "%s", name, namesake);
    return label;
}

/* FNV-1a, of the text as it prints. */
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

static struct tally *find(const struct mtp_records *tallies, const char *name, uint64_t scope)
{
    uint64_t hash = hash_of(name, scope);
    struct tally *tally = mtp_records_floor(tallies, 0, hash);
    return tally && tally->hash == hash ? tally : NULL;
}

typedef struct entry entry_getter(const struct mtp_snapshot *snapshot, size_t index);

static bool number(const struct mtp_snapshot *snapshot, size_t count, entry_getter *get)
{
    struct tally room[16];
    struct mtp_records tallies = {
        .record_size = sizeof *room, .items = room, .capacity = countof(room)};
    for (size_t i = 0; i < count; i++) {
        struct entry entry = get(snapshot, i);
        mtp_records_add(&tallies, &(struct tally){.hash = hash_of(entry.name, entry.scope)});
    }
    mtp_records_sort(&tallies, 0);
    for (size_t i = 0; i < count && !tallies.is_incomplete; i++) {
        struct entry entry = get(snapshot, i);
        struct tally *tally = find(&tallies, entry.name, entry.scope);
        if (++tally->uses == 1)
            continue;
        while (find(&tallies, mtp_label_of(entry.name, (unsigned)tally->uses).text, entry.scope))
            tally->uses++;
        *entry.namesake = (unsigned)tally->uses;
    }
    mtp_records_destroy(&tallies);
    return !tallies.is_incomplete;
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
