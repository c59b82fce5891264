/* The map is drawn by cells of one pixel, so that its size does not grow with the pool's blocks. */
#include "tool/plot_map.h"

#include "base/size_text.h"
#include "report/snapshot.h"
#include "tool/command.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    CELLS = MAP_ROWS * PLOT_WIDTH,
    BAR_HEIGHT = MAP_ROW_HEIGHT - 4,
    NARROWEST_OUTLINED = 4, /* cells */
    PAINTS = MTP_REGION_FREE + 1
};

static const struct {
    const char *label;
    const char *colour;
} paints[PAINTS] = {
    [MTP_REGION_ALLOCATED] = {"large blocks", "#3b75af"},
    [MTP_REGION_SLAB] = {"small blocks", "#8cc5e8"},
    [MTP_REGION_CACHED] = {"cached", "#4fa87a"},
    [MTP_REGION_PENDING] = {"pending", "#a4569b"},
    [MTP_REGION_FREE] = {"free", "#f5c16c"},
};

struct cell {
    size_t bytes[PAINTS];
    uintptr_t address;
    bool starts_block;
    bool follows_gap; /* another chunk starts, or addresses have no memory behind them */
};

struct map {
    size_t cell_size;
    size_t filled; /* bytes */
    size_t totals[PAINTS];
    struct cell cells[CELLS];
};

static void pour(struct map *map, uintptr_t address, size_t size, enum mtp_region_state paint)
{
    map->totals[paint] += size;
    while (size > 0) {
        struct cell *cell = &map->cells[map->filled / map->cell_size];
        size_t used = map->filled % map->cell_size;
        size_t part = min_size(size, map->cell_size - used);
        if (used == 0)
            cell->address = address;
        cell->bytes[paint] += part;
        map->filled += part;
        address += part;
        size -= part;
    }
}

static void add_region(struct map *map, const struct mtp_region *region,
                       const struct mtp_region *previous)
{
    struct cell *cell = &map->cells[map->filled / map->cell_size];
    cell->starts_block |= region->size >= NARROWEST_OUTLINED * map->cell_size;
    cell->follows_gap |= !previous || previous->chunk_base != region->chunk_base ||
                         previous->address + previous->size != region->address;
    size_t unused = 0;
    if (region->state == MTP_REGION_SLAB)
        unused = subtract_or_zero(region->size, (size_t)region->live_blocks * region->block_size);
    pour(map, region->address, region->size - unused, region->state);
    pour(map, region->address + region->size - unused, unused, MTP_REGION_CACHED);
}

static struct map *map_of(mtpool *pool)
{
    struct mtp_snapshot snapshot;
    if (!mtp_snapshot_take(&snapshot, pool, MTP_DETAIL_MAP))
        give_up("no host memory for the map of blocks");
    const struct mtp_region *regions = snapshot.regions.items;
    size_t bytes = 0;
    for (size_t i = 0; i < snapshot.regions.count; i++)
        bytes += regions[i].size;

    struct map *map = new_array(1, sizeof *map);
    map->cell_size = bytes / CELLS + 1;
    for (size_t i = 0; i < snapshot.regions.count; i++)
        add_region(map, &regions[i], i > 0 ? &regions[i - 1] : NULL);
    mtp_snapshot_destroy(&snapshot);
    return map;
}

/* Chooses one colour for a cell that holds several kinds of memory. If the majority always won,
 * holes that are narrower than a cell would vanish. So the bytes that were not shown are carried
 * over to later cells, as in dithering, and the kind with the most such bytes wins. */
static int choose_paint(const struct cell *cell, int64_t owed[PAINTS])
{
    int chosen = -1;
    size_t bytes = 0;
    for (int paint = 0; paint < PAINTS; paint++) {
        bytes += cell->bytes[paint];
        owed[paint] += (int64_t)cell->bytes[paint];
        if (cell->bytes[paint] && (chosen < 0 || owed[paint] > owed[chosen]))
            chosen = paint;
    }
    if (chosen >= 0)
        owed[chosen] -= (int64_t)bytes;
    return chosen;
}

/* Where gaps are close together, their lines are drawn only above the bar, so as not to hide it. */
static void draw_edges(FILE *file, int top, const struct cell *cells)
{
    for (int x = 0, roomy_from = 0; x < PLOT_WIDTH; x++) {
        if (cells[x].follows_gap) {
            svg_box(file, PLOT_LEFT + x, top - 2, 1, x < roomy_from ? 2 : BAR_HEIGHT + 3, INK);
            roomy_from = x + 2 * NARROWEST_OUTLINED;
        } else if (cells[x].starts_block) {
            svg_box(file, PLOT_LEFT + x, top, 1, BAR_HEIGHT, "white");
        }
    }
}

static void draw_row(FILE *file, int top, const struct cell *cells)
{
    int64_t owed[PAINTS] = {0};
    int paint = choose_paint(cells, owed);
    if (paint < 0)
        return;
    svg_text(file, PLOT_LEFT - 8, top + BAR_HEIGHT - 2, "end address", "0x%" PRIxPTR,
             cells->address);
    for (int start = 0, x = 1; paint >= 0; x++) {
        int next = x < PLOT_WIDTH ? choose_paint(&cells[x], owed) : -1;
        if (next == paint)
            continue;
        svg_box(file, PLOT_LEFT + start, top, x - start, BAR_HEIGHT, paints[paint].colour);
        start = x;
        paint = next;
    }
    draw_edges(file, top, cells);
}

void plot_map(FILE *file, int top, mtpool *pool)
{
    struct map *map = map_of(pool);
    double x = PLOT_LEFT;
    for (int paint = 0; paint < PAINTS; paint++)
        x = svg_key(file, x, top + LINE_HEIGHT, paints[paint].colour, paints[paint].label,
                    map->totals[paint]);
    for (int row = 0; row < MAP_ROWS; row++)
        draw_row(file, top + 3 * LINE_HEIGHT / 2 + row * MAP_ROW_HEIGHT,
                 &map->cells[row * PLOT_WIDTH]);
    if (map->filled > 0)
        svg_text(file, PLOT_LEFT, top + MAP_HEIGHT - (double)LINE_HEIGHT / 2, "",
                 "A row is %s. A black line starts a chunk, or skips addresses with no memory "
                 "behind them.",
                 mtp_size_text(map->cell_size * PLOT_WIDTH).text);
    free(map);
}
