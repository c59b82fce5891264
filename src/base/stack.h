/* Three lock-free intrusive lists, whose nodes embed a struct mtp_link.
 *
 * mtp_stack is a Treiber stack, which pops one node at a time. A pop may read the link of a node
 * that another thread has just taken, so nodes must be in metadata memory, which stays mapped.
 * Concurrency Kit's generation count then makes the pop fail, which prevents ABA.
 *
 * mtp_mpsc_stack can only be emptied all at once, so it needs neither precaution. The two are
 * separate types because taking all of an mtp_stack would not change its generation.
 *
 * mtp_append_list only grows, so any number of threads may walk it. */
#ifndef MTP_BASE_STACK_H
#define MTP_BASE_STACK_H

#include "base/atomic.h"
#include "base/testing.h"

/* Under a static analyzer Concurrency Kit would fall back to compiler builtins, which lack the
 * double-word compare-and-swap. */
#define CK_USE_CC_BUILTINS 0
#include <ck_stack.h>

/* ThreadSanitizer cannot see the atomic operations in Concurrency Kit's assembly, so pushes and
 * pops are annotated. */
#ifdef MTP_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);
#define tsan_release(object) __tsan_release(object)
#define tsan_acquire(object) __tsan_acquire(object)
#define tsan_hide_begin() AnnotateIgnoreReadsBegin(__FILE__, __LINE__)
#define tsan_hide_end() AnnotateIgnoreReadsEnd(__FILE__, __LINE__)
#else
#define tsan_release(object) ((void)(object))
#define tsan_acquire(object) ((void)(object))
#define tsan_hide_begin() ((void)0)
#define tsan_hide_end() ((void)0)
#endif

struct mtp_link {
    union {
        struct mtp_link *next;
        ck_stack_entry_t entry;
    };
};

struct mtp_stack {
    ck_stack_t nodes __attribute__((aligned(16)));
};

static inline void mtp_stack_push(struct mtp_stack *stack, struct mtp_link *node)
{
    mtp_race_point();
    tsan_release(node);
    tsan_hide_begin();
    ck_pr_fence_release(); /* pairs with the acquire in mtp_stack_pop() */
    ck_stack_push_mpmc(&stack->nodes, &node->entry);
    tsan_hide_end();
}

static inline struct mtp_link *mtp_stack_pop(struct mtp_stack *stack)
{
    mtp_race_point();
    tsan_hide_begin();
    /* ck_stack_pop_mpmc() is not used, because it retries with a head and generation that aarch64
     * may have read at different times. */
    ck_stack_entry_t *entry = NULL;
    while (!ck_stack_trypop_mpmc(&stack->nodes, &entry) && ck_pr_load_ptr(&stack->nodes.head))
        continue;
    struct mtp_link *node = (struct mtp_link *)entry;
    ck_pr_fence_acquire(); /* pairs with the release in mtp_stack_push() */
    tsan_hide_end();
    if (node)
        tsan_acquire(node);
    return node;
}

/* Returns the top node without removing it. No thread may be popping. */
static inline struct mtp_link *mtp_stack_peek(struct mtp_stack *stack)
{
    return (struct mtp_link *)stack->nodes.head;
}

struct mtp_mpsc_stack {
    _Atomic(struct mtp_link *) first;
};

static inline void mtp_mpsc_stack_push(struct mtp_mpsc_stack *stack, struct mtp_link *node)
{
    struct mtp_link *first = load_relaxed(&stack->first);
    do {
        node->next = first;
        mtp_race_point();
    } while (!compare_swap(&stack->first, &first, node));
}

static inline bool mtp_mpsc_stack_is_empty(struct mtp_mpsc_stack *stack)
{
    return !load_relaxed(&stack->first);
}

static inline struct mtp_link *mtp_mpsc_stack_take_all(struct mtp_mpsc_stack *stack)
{
    return atomic_exchange(&stack->first, NULL);
}

struct mtp_append_list {
    struct mtp_mpsc_stack nodes;
};

static inline void mtp_append_list_add(struct mtp_append_list *list, struct mtp_link *node)
{
    mtp_mpsc_stack_push(&list->nodes, node);
}

static inline struct mtp_link *mtp_append_list_first(struct mtp_append_list *list)
{
    return atomic_load(&list->nodes.first);
}

/* Empties the list in order to destroy it. No thread may be walking it. */
static inline struct mtp_link *mtp_append_list_take_all(struct mtp_append_list *list)
{
    return mtp_mpsc_stack_take_all(&list->nodes);
}

/* Plain lists of the same nodes, for use by one thread. */
static inline void mtp_list_push(struct mtp_link **list, struct mtp_link *node)
{
    node->next = *list;
    *list = node;
}

static inline struct mtp_link *mtp_list_pop(struct mtp_link **list)
{
    struct mtp_link *node = *list;
    if (node)
        *list = node->next;
    return node;
}

#endif
