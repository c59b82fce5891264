/* A document server: it parses trees whose arrays and strings grow by realloc, prints each into a
 * growing buffer, and keeps the latest few. */
#include "servers.h"

#include "common/random.h"

#include <string.h>

enum {
    DOCUMENTS = 320, /* about 0.3 s of work for one core */
    DOCUMENTS_KEPT = 32,
    MOST_NODES = 8000,
    MOST_PIECES = 4,
    LONGEST_PIECE = 32
};

struct vector {
    void *bytes;
    size_t length, capacity;
};

struct node {
    struct vector text;
    struct vector children; /* of struct node * */
};

static void *extend(struct vector *vector, size_t length)
{
    size_t end = vector->length;
    vector->length += length;
    if (vector->length > vector->capacity) {
        vector->capacity = vector->length + end / 2;
        vector->bytes = granted(realloc(vector->bytes, vector->capacity));
    }
    return (char *)vector->bytes + end;
}

static size_t child_count(const struct node *node)
{
    return node->children.length / sizeof(struct node *);
}

static struct node *child_at(const struct node *node, size_t index)
{
    return ((struct node **)node->children.bytes)[index];
}

static struct node *parse(uint64_t *random, uint32_t nodes)
{
    struct node *node = zeroed_array(1, sizeof *node);
    for (uint32_t pieces = 1 + random_below(random, MOST_PIECES); pieces > 0; pieces--) {
        size_t length = 1 + random_below(random, LONGEST_PIECE);
        memset(extend(&node->text, length), (int)('a' + pieces), length);
    }
    for (uint32_t left = nodes - 1; left > 0;) {
        uint32_t subtree = 1 + random_below(random, left / 4 + 1);
        struct node *child = parse(random, subtree);
        *(struct node **)extend(&node->children, sizeof(struct node *)) = child;
        left -= subtree;
    }
    return node;
}

static void print(const struct node *node, struct vector *output)
{
    memcpy(extend(output, node->text.length), node->text.bytes, node->text.length);
    for (size_t i = 0; i < child_count(node); i++)
        print(child_at(node, i), output);
}

static void discard(struct node *node)
{
    if (!node)
        return;
    for (size_t i = 0; i < child_count(node); i++)
        discard(child_at(node, i));
    free(node->children.bytes);
    free(node->text.bytes);
    free(node);
}

uint64_t serve_trees(struct share share)
{
    struct node *kept[DOCUMENTS_KEPT] = {0};
    unsigned own_kept = (DOCUMENTS_KEPT + share.threads - 1) / share.threads;
    uint64_t sum = 0;
    for (unsigned i = 0; i < DOCUMENTS / share.threads; i++) {
        struct node *document = parse(&share.random, 1 + random_below(&share.random, MOST_NODES));
        struct vector output = {0};
        print(document, &output);
        sum += output.length + ((unsigned char *)output.bytes)[output.length / 2];
        free(output.bytes);
        discard(kept[i % own_kept]);
        kept[i % own_kept] = document;
    }
    for (unsigned i = 0; i < own_kept; i++)
        discard(kept[i]);
    return sum;
}
