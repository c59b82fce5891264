/* The rules for code that runs while an arena is held.
 *
 * Such an *operation* may be cut off at any instruction, and another thread then undoes it: see
 * heap/hold.c. That works only if
 *
 *  - every instruction of it lies in one ELF section. So it calls nothing outside this folder, not
 *    even memset, and check.sh verifies that at each build;
 *  - it changes the arena only through PUT, which first logs the old value. A field that meant
 *    nothing when the operation began needs no log;
 *  - it is short, and can run again: it never changes its input;
 *  - nobody acts on its output before it has been committed. */
#ifndef MTP_ARENA_UNDO_H
#define MTP_ARENA_UNDO_H

#include "base/stack.h"

#define MTP_REVOCABLE __attribute__((section("mtp_revocable"), visibility("hidden")))
#define MTP_REVOCABLE_STATIC static __attribute__((section("mtp_revocable")))

/* As MTP_ASSERT, without leaving the section. */
#ifdef MTP_DEBUG
#define MTP_TRAP_UNLESS(condition) ((condition) ? (void)0 : __builtin_trap())
#else
#define MTP_TRAP_UNLESS(condition) ((void)sizeof((condition) ? 1 : 0))
#endif

enum {
    /* Operations that go from span to span stop at the first figure. One more span adds a few dozen
     * entries, and a treap would need a path hundreds of nodes long to add more. */
    MTP_LOG_BUDGET = 256,
    MTP_LOG_CAPACITY = 1024
};

typedef uint64_t __attribute__((may_alias)) mtp_logged_word;

struct mtp_log_entry {
    volatile mtp_logged_word *place;
    uint64_t old;
};

/* The accesses are volatile, which keeps their order. The processor's own reordering does not
 * matter: whoever undoes has first passed a barrier with the thread that wrote. */
struct mtp_log {
    volatile struct mtp_log_entry *end; /* see mtp_log_set_end() */
    volatile uint64_t commits;          /* of the arena, when the entries were made */
    struct mtp_log_entry entries[MTP_LOG_CAPACITY];
};

/* Ordered as a volatile store is, but the compiler may keep the value for the next entry. */
MTP_ALWAYS_INLINE void mtp_log_set_end(struct mtp_log *log, volatile struct mtp_log_entry *end)
{
    __asm__ volatile("" : "+r"(end));
    log->end = end;
    __asm__ volatile("" : : "m"(log->end));
}

MTP_ALWAYS_INLINE void mtp_log_word(struct mtp_log *log, void *place)
{
    volatile struct mtp_log_entry *entry = log->end;
    MTP_TRAP_UNLESS(entry < log->entries + MTP_LOG_CAPACITY);
    entry->place = place;
    entry->old = *(volatile mtp_logged_word *)place;
    mtp_log_set_end(log, entry + 1);
}

MTP_ALWAYS_INLINE bool mtp_log_has_room(const struct mtp_log *log)
{
    return log->end < log->entries + MTP_LOG_BUDGET;
}

/* Other threads peek at a few of these words, so the store is an atomic one. But compilers optimize
 * little around those that are spelled so. */
#ifdef MTP_THREAD_SANITIZER
#define MTP_STORE_WORD(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELAXED)
#else
#define MTP_STORE_WORD(place, value) (*(__typeof__(place) volatile *)&(place) = (value))
#endif

#define MTP_PEEK(hint) __atomic_load_n(&(hint), __ATOMIC_RELAXED)

#define PUT(log, place, value)                                                                     \
    do {                                                                                           \
        _Static_assert(sizeof(__typeof__(place)) == sizeof(uint64_t),                              \
                       "the log holds whole words");                                               \
        __typeof__(place) put_value = (value);                                                     \
        mtp_log_word(log, &(place));                                                               \
        MTP_STORE_WORD(place, put_value);                                                          \
    } while (0)

#endif
