#include "tool/id_map.h"

#include "tool/command.h"

#include <search.h>
#include <stdlib.h>

struct pair {
    uint64_t id;
    uint32_t value;
};

static int by_id(const void *left, const void *right)
{
    const struct pair *a = left, *b = right;
    return (a->id > b->id) - (a->id < b->id);
}

static struct pair *find(const struct id_map *map, uint64_t id)
{
    struct pair **found = tfind(&(struct pair){.id = id}, &map->tree, by_id);
    return found ? *found : NULL;
}

uint32_t id_map_find(const struct id_map *map, uint64_t id)
{
    const struct pair *pair = find(map, id);
    return pair ? pair->value : 0;
}

void id_map_add(struct id_map *map, uint64_t id, uint32_t value)
{
    struct pair *pair = new_array(1, sizeof *pair);
    *pair = (struct pair){id, value};
    or_give_up(tsearch(pair, &map->tree, by_id));
}

uint32_t id_map_remove(struct id_map *map, uint64_t id)
{
    struct pair *pair = find(map, id);
    if (!pair)
        return 0;
    uint32_t value = pair->value;
    tdelete(pair, &map->tree, by_id);
    free(pair);
    return value;
}

void id_map_clear(struct id_map *map)
{
    tdestroy(map->tree, free);
    map->tree = NULL;
}
