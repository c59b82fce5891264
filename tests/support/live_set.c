#include "live_set.h"

#include "tap.h"

#include <search.h>
#include <stdlib.h>

struct span {
    const void *start;
    size_t size;
};

/* Spans that overlap compare equal. */
static int compare(const void *left_key, const void *right_key)
{
    const struct span *left = left_key;
    const struct span *right = right_key;
    if ((uintptr_t)left->start + left->size <= (uintptr_t)right->start)
        return -1;
    return (uintptr_t)right->start + right->size <= (uintptr_t)left->start;
}

void live_set_add(struct live_set *set, const void *block, size_t size)
{
    struct span *span = malloc(sizeof *span);
    CHECK(span && block && size);
    *span = (struct span){block, size};
    pthread_mutex_lock(&set->lock);
    struct span **found = tsearch(span, &set->tree, compare);
    CHECK(found);
    if (*found != span)
        tap_fail(__FILE__, __LINE__, "%zu bytes at %p overlap the %zu live bytes at %p", size,
                 block, (*found)->size, (*found)->start);
    set->count++;
    set->bytes += size;
    pthread_mutex_unlock(&set->lock);
}

size_t live_set_remove(struct live_set *set, const void *block)
{
    struct span key = {block, 1};
    pthread_mutex_lock(&set->lock);
    struct span **found = tfind(&key, &set->tree, compare);
    CHECK(found && (*found)->start == block);
    struct span *span = *found;
    size_t size = span->size;
    tdelete(&key, &set->tree, compare);
    set->count--;
    set->bytes -= size;
    pthread_mutex_unlock(&set->lock);
    free(span);
    return size;
}
