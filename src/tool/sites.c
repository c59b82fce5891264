#include "tool/sites.h"

#include "profile/samples.h"
#include "tool/command.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static struct site read_sample(const char *line, uint64_t interval)
{
    char *next;
    uint64_t blocks = strtoull(line, &next, 10);
    uint64_t bytes = *next == ':' ? strtoull(next + 1, &next, 10) : 0;
    next += strcspn(next, "@\n");
    if (!blocks || bytes < blocks || *next++ != '@')
        give_up("the process sent a profile that this version cannot read");
    double chance = mtp_chance_of_sampling(bytes / blocks, interval);
    struct site site = {.bytes = (double)bytes / chance, .blocks = (double)blocks / chance};
    for (size_t i = 0; i < SITE_FRAMES && *next == ' '; i++)
        site.frames[i] = strtoull(next, &next, 16);
    return site;
}

static int by_frames(const void *left, const void *right)
{
    return memcmp(left, right, sizeof((struct site *)NULL)->frames);
}

static int by_falling_bytes(const void *left, const void *right)
{
    double difference = ((const struct site *)right)->bytes - ((const struct site *)left)->bytes;
    return difference != 0 ? (difference > 0) - (difference < 0) : by_frames(left, right);
}

static int by_falling_growth(const void *left, const void *right)
{
    double difference = ((const struct site *)right)->growth - ((const struct site *)left)->growth;
    return difference != 0 ? (difference > 0) - (difference < 0) : by_falling_bytes(left, right);
}

/* Merges the sites that have the same frames, and leaves the rest sorted by their frames. */
static size_t merge_equal_sites(struct site *sites, size_t count)
{
    qsort(sites, count, sizeof *sites, by_frames);
    size_t last = 0;
    for (size_t i = 1; i < count; i++) {
        if (by_frames(&sites[last], &sites[i]) != 0) {
            sites[++last] = sites[i];
        } else {
            sites[last].bytes += sites[i].bytes;
            sites[last].blocks += sites[i].blocks;
        }
    }
    return last + 1;
}

struct sites read_sites(const char *profile)
{
    const char *slash = strchr(profile, '/');
    struct sites sites = {.interval = slash ? strtoull(slash + 1, NULL, 10) : 0};
    size_t capacity = 0;
    const char *end = strchrnul(profile, '\n');
    for (; sites.interval && *end && end[1] != '\n'; end = strchrnul(end + 1, '\n')) {
        sites.all = grow_array(sites.all, &capacity, sites.count + 1, sizeof(struct site));
        sites.all[sites.count++] = read_sample(end + 1, sites.interval);
    }
    sites.maps = end;
    if (sites.count)
        sites.count = merge_equal_sites(sites.all, sites.count);
    return sites;
}

void sort_sites(struct sites *sites, const struct sites *earlier, bool by_growth)
{
    if (sites->count == 0)
        return;
    for (struct site *site = sites->all; site < sites->all + sites->count; site++) {
        const struct site *before =
            earlier->count ? bsearch(site, earlier->all, earlier->count, sizeof *site, by_frames)
                           : NULL;
        /* The same samples may have been added up in another order, so tiny differences are only
         * rounding. */
        site->growth = round(site->bytes - (before ? before->bytes : 0));
    }
    qsort(sites->all, sites->count, sizeof *sites->all,
          by_growth ? by_falling_growth : by_falling_bytes);
}
