/* A map from 64-bit ids to small numbers, on top of tsearch(). A zeroed map is empty. */
#ifndef TOOL_ID_MAP_H
#define TOOL_ID_MAP_H

#include <stdint.h>

struct id_map {
    void *tree; /* for tsearch() */
};

/* Values are never 0, which stands for "not there". */
uint32_t id_map_find(const struct id_map *map, uint64_t id);
uint32_t id_map_remove(struct id_map *map, uint64_t id);
/* The id must not be there. */
void id_map_add(struct id_map *map, uint64_t id, uint32_t value);
void id_map_clear(struct id_map *map);

#endif
