#include "arena/treap.h"

MTP_ALWAYS_INLINE uint64_t priority_of(const struct mtp_span *span)
{
    uint64_t mixed = (uintptr_t)span * UINT64_C(0x9e3779b97f4a7c15);
    return (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

MTP_ALWAYS_INLINE void set_link(struct mtp_log *log, struct mtp_span **link, struct mtp_span *span)
{
    if (*link != span)
        PUT(log, *link, span);
}

MTP_REVOCABLE void mtp_treap_split(struct mtp_log *log, struct mtp_span *tree, size_t key,
                                   uintptr_t base, struct mtp_span **before, struct mtp_span **rest)
{
    struct mtp_span **links[2] = {rest, before};
    while (tree) {
        bool is_before = mtp_span_is_before(tree, key, base);
        set_link(log, links[is_before], tree);
        links[is_before] = &tree->children[is_before];
        tree = tree->children[is_before];
    }
    PUT(log, *links[0], NULL);
    PUT(log, *links[1], NULL);
}

MTP_REVOCABLE unsigned mtp_treap_insert(struct mtp_log *log, struct mtp_span **root,
                                        struct mtp_span *span)
{
    MTP_TRAP_UNLESS(!span->children[0] && !span->children[1]);
    uint64_t priority = priority_of(span);
    struct mtp_span **link = root;
    unsigned depth = 0;
    for (; *link && priority_of(*link) > priority; depth++)
        link = &(*link)->children[mtp_span_is_before(*link, span->key, span->base)];
    if (*link)
        mtp_treap_split(log, *link, span->key, span->base, &span->children[0], &span->children[1]);
    PUT(log, *link, span);
    return depth;
}

MTP_REVOCABLE void mtp_treap_remove(struct mtp_log *log, struct mtp_span **root,
                                    struct mtp_span *span)
{
    struct mtp_span **link = root;
    while (*link != span)
        link = &(*link)->children[mtp_span_is_before(*link, span->key, span->base)];

    /* Its two subtrees are zipped together along their inner edges. */
    struct mtp_span *sides[2] = {span->children[0], span->children[1]};
    while (sides[0] && sides[1]) {
        bool side = priority_of(sides[1]) > priority_of(sides[0]);
        set_link(log, link, sides[side]);
        link = &sides[side]->children[!side];
        sides[side] = *link;
    }
    PUT(log, *link, sides[!sides[0]]);
    PUT(log, span->children[0], NULL);
    PUT(log, span->children[1], NULL);
}
