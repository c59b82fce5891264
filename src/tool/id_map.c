/* Linear probing. Removal closes the gap, so the table's size follows the ids in it alone. */
#include "tool/id_map.h"

#include "tool/command.h"
#include "tool/random.h"

#include <stdlib.h>

enum {
    FIRST_CAPACITY = 64
};

struct id_entry {
    uint64_t id;
    uint32_t value; /* 0 in an empty entry */
};

static size_t wrap(const struct id_map *map, size_t index)
{
    return index & (map->capacity - 1);
}

/* Where the id is, or else where it would go. */
static size_t position_of(const struct id_map *map, uint64_t id)
{
    size_t index = wrap(map, scramble(id));
    while (map->entries[index].value && map->entries[index].id != id)
        index = wrap(map, index + 1);
    return index;
}

uint32_t id_map_find(const struct id_map *map, uint64_t id)
{
    return map->count ? map->entries[position_of(map, id)].value : 0;
}

static void grow(struct id_map *map)
{
    struct id_map old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : FIRST_CAPACITY;
    map->entries = new_array(map->capacity, sizeof *map->entries);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.entries[i].value)
            map->entries[position_of(map, old.entries[i].id)] = old.entries[i];
    free(old.entries);
}

void id_map_add(struct id_map *map, uint64_t id, uint32_t value)
{
    if (2 * ++map->count > map->capacity)
        grow(map);
    map->entries[position_of(map, id)] = (struct id_entry){id, value};
}

uint32_t id_map_remove(struct id_map *map, uint64_t id)
{
    if (map->count == 0)
        return 0;
    size_t gap = position_of(map, id);
    uint32_t value = map->entries[gap].value;
    if (!value)
        return 0;
    for (size_t next = wrap(map, gap + 1); map->entries[next].value; next = wrap(map, next + 1)) {
        size_t displacement = wrap(map, next - scramble(map->entries[next].id));
        if (displacement >= wrap(map, next - gap)) {
            map->entries[gap] = map->entries[next];
            gap = next;
        }
    }
    map->entries[gap].value = 0;
    map->count--;
    return value;
}

void id_map_clear(struct id_map *map)
{
    free(map->entries);
    *map = (struct id_map){0};
}
