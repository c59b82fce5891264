/* A search tree of spans, by key and then by address. A node's priority is a hash of where its
 * descriptor is, so the tree is balanced as a random one, and a change writes about three words. */
#ifndef MTP_ARENA_TREAP_H
#define MTP_ARENA_TREAP_H

#include "arena/span.h"
#include "arena/undo.h"

MTP_ALWAYS_INLINE bool mtp_span_is_before(const struct mtp_span *span, size_t key, uintptr_t base)
{
    return (span->key < key) | ((span->key == key) & (span->base < base));
}

/* Returns the depth at which a search for it ended. */
MTP_REVOCABLE unsigned mtp_treap_insert(struct mtp_log *log, struct mtp_span **root,
                                        struct mtp_span *span);
MTP_REVOCABLE void mtp_treap_remove(struct mtp_log *log, struct mtp_span **root,
                                    struct mtp_span *span);

/* Moves the nodes before a key and an address to one link, and the rest to another. */
MTP_REVOCABLE void mtp_treap_split(struct mtp_log *log, struct mtp_span *tree, size_t key,
                                   uintptr_t base, struct mtp_span **before,
                                   struct mtp_span **rest);

/* The first node that is not before them, or NULL. */
MTP_ALWAYS_INLINE struct mtp_span *mtp_treap_from(struct mtp_span *tree, size_t key, uintptr_t base)
{
    struct mtp_span *found = NULL;
    while (tree) {
        bool is_before = mtp_span_is_before(tree, key, base);
        found = is_before ? found : tree;
        tree = tree->children[is_before];
    }
    return found;
}

/* The last node that is. */
MTP_ALWAYS_INLINE struct mtp_span *mtp_treap_before(struct mtp_span *tree, size_t key,
                                                    uintptr_t base)
{
    struct mtp_span *found = NULL;
    while (tree) {
        bool is_before = mtp_span_is_before(tree, key, base);
        found = is_before ? tree : found;
        tree = tree->children[is_before];
    }
    return found;
}

#endif
