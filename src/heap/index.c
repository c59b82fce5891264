#include "heap/index.h"

/* A hash of where the descriptor is: as good as random, and it needs no field. */
static uint64_t priority_of(const struct mtp_span *hole)
{
    uint64_t mixed = (uintptr_t)hole * UINT64_C(0x9e3779b97f4a7c15);
    return (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

static struct mtp_span **link_to(struct mtp_span **root, const struct mtp_span *hole)
{
    struct mtp_span *parent = hole->parent;
    return parent ? &parent->children[parent->children[1] == hole] : root;
}

/* Lifts a hole above its parent, keeping the order. */
static void rotate_up(struct mtp_span **root, struct mtp_span *hole)
{
    struct mtp_span *parent = hole->parent;
    bool side = parent->children[1] == hole;
    struct mtp_span *between = hole->children[!side];

    *link_to(root, parent) = hole;
    hole->parent = parent->parent;
    hole->children[!side] = parent;
    parent->parent = hole;
    parent->children[side] = between;
    if (between)
        between->parent = parent;
}

void mtp_treap_insert(struct mtp_span **root, struct mtp_span *hole)
{
    struct mtp_span **link = root;
    while (*link) {
        hole->parent = *link;
        link = &hole->parent->children[mtp_index_comes_after(hole, hole->parent)];
    }
    *link = hole;
    uint64_t priority = priority_of(hole);
    while (hole->parent && priority > priority_of(hole->parent))
        rotate_up(root, hole);
}

void mtp_treap_remove(struct mtp_span **root, struct mtp_span *hole)
{
    struct mtp_span **children = hole->children;
    while (children[0] && children[1])
        rotate_up(root, children[priority_of(children[1]) > priority_of(children[0])]);
    struct mtp_span *child = children[!children[0]];
    *link_to(root, hole) = child;
    if (child)
        child->parent = hole->parent;
}

struct mtp_span *mtp_index_next(const struct mtp_index *index, const struct mtp_span *hole)
{
    struct mtp_span *next = hole->children[1];
    if (next) {
        while (next->children[0])
            next = next->children[0];
        return next;
    }
    while (hole->parent && hole->parent->children[1] == hole)
        hole = hole->parent;
    return hole->parent ? hole->parent : mtp_index_first_after(index, hole->bin);
}

struct mtp_span *mtp_index_largest(const struct mtp_index *index)
{
    if (!index->count)
        return NULL;
    size_t row = highest_bit(index->rows_used);
    struct mtp_span *hole = index->roots[row * MTP_ROW_BINS + highest_bit(index->bins_used[row])];
    while (hole->children[1])
        hole = hole->children[1];
    return hole;
}
