/* A map from a trace's 64-bit names to small numbers. A zeroed one is empty. */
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
