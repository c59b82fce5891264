/* The live blocks of a stress run, by address: an exact judge of overlaps that needs no access to
 * the memory. Any thread may use it. */
#ifndef TOOL_LEDGER_H
#define TOOL_LEDGER_H

#include <stdbool.h>
#include <stddef.h>

struct extent {
    char *base;
    size_t size;
};

struct ledger;

struct ledger *ledger_create(size_t largest_size);
void ledger_destroy(struct ledger *ledger);

/* Fails, and says with what, if the extent overlaps another. It must stay put until removed. */
bool ledger_enter(struct ledger *ledger, const struct extent *extent, struct extent *overlapped);
void ledger_remove(struct ledger *ledger, const struct extent *extent);

#endif
