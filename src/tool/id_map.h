/* A hash table from a trace's 64-bit names to small numbers. A zeroed one is empty. */
#ifndef TOOL_ID_MAP_H
#define TOOL_ID_MAP_H

#include <stddef.h>
#include <stdint.h>

struct id_map {
    struct id_entry *entries;
    size_t capacity; /* 0 or a power of two */
    size_t count;
};

/* Values are never 0, which stands for "not there". */
uint32_t id_map_find(const struct id_map *map, uint64_t id);
uint32_t id_map_remove(struct id_map *map, uint64_t id);
/* The id must not be there. */
void id_map_add(struct id_map *map, uint64_t id, uint32_t value);
void id_map_clear(struct id_map *map);

#endif
