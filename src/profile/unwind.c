#include "profile/unwind.h"

#include "base/wait.h"
#include "pool/sampling.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>
#include <unwind.h>

#ifdef __GLIBC__
#include <execinfo.h>
#elif defined MTP_LINKS_UNWINDER
struct walk {
    void **frames;
    int depth, capacity;
};

static _Unwind_Reason_Code note_frame(struct _Unwind_Context *frame, void *context)
{
    struct walk *walk = context;
    void *address = (void *)_Unwind_GetIP(frame);
    if (!address || walk->depth == walk->capacity)
        return _URC_END_OF_STACK;
    walk->frames[walk->depth++] = address;
    return _URC_NO_REASON;
}

/* musl has no backtrace(). */
static int backtrace(void **frames, int capacity)
{
    struct walk walk = {frames, 0, capacity};
    _Unwind_Backtrace(note_frame, &walk);
    return walk.depth;
}
#else
/* There is no unwinder, so mtp_unwind() reports only the caller. */
static int backtrace(void **frames, int capacity)
{
    (void)frames, (void)capacity;
    return 0;
}
#endif

enum {
    MOST_OWN_FRAMES = 12
};

/* Executable segments of some libraries. */
struct code {
    const char *prefix; /* of their names */
    size_t count;
    struct mtp_range segments[8];
};

/* Written once, before `is_usable`. */
static struct code our_code = {.prefix = "libmtpool"};
static struct code unwinder_code = {.prefix = "libgcc_s"};
static bool takes_loader_lock;

static struct mtp_lock load_lock;
static bool has_begun_loading; /* under that */
static _Atomic bool is_usable;
static _Atomic size_t threads_inside; /* counted only if it takes that lock */
static MTP_THREAD_LOCAL bool is_inside;

static int note_code(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    struct code *code = context;
    const char *slash = strrchr(object->dlpi_name, '/');
    if (strncmp(slash ? slash + 1 : object->dlpi_name, code->prefix, strlen(code->prefix)) != 0)
        return 0;
    for (size_t i = 0; i < object->dlpi_phnum && code->count < countof(code->segments); i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t start = object->dlpi_addr + segment->p_vaddr;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X)
            code->segments[code->count++] = (struct mtp_range){start, start + segment->p_memsz};
    }
    return 0;
}

static bool holds(const struct code *code, const void *address)
{
    for (size_t i = 0; i < code->count; i++)
        if ((uintptr_t)address - code->segments[i].start < mtp_range_size(code->segments[i]))
            return true;
    return false;
}

static void load(void)
{
    void *frame;
    bool is_loaded = backtrace(&frame, 1) > 0;
    dl_iterate_phdr(note_code, &our_code);
    dl_iterate_phdr(note_code, &unwinder_code);
    /* Since glibc 2.35 the unwinder finds a frame's table without a lock. */
    takes_loader_lock = !dlsym(RTLD_DEFAULT, "_dl_find_object") && dlerror();
    store_release(&is_usable, is_loaded); /* pairs with the load in mtp_unwind() */
}

/* The child of a raw clone would wait for ever in a pthread_once() that a vanished thread began. */
void mtp_unwinder_load(void)
{
    mtp_lock_until(&load_lock, MTP_NEVER);
    if (!has_begun_loading) {
        has_begun_loading = true;
        load();
    }
    mtp_unlock(&load_lock);
}

static size_t trace_back(void **frames, int most)
{
    is_inside = true;
    if (takes_loader_lock)
        atomic_fetch_add(&threads_inside, 1);
    int depth = backtrace(frames, most);
    if (takes_loader_lock)
        atomic_fetch_sub(&threads_inside, 1);
    is_inside = false;
    return (size_t)depth;
}

bool mtp_is_unwinder(const void *caller)
{
    return is_inside || (load_acquire(&is_usable) && holds(&unwinder_code, caller));
}

size_t mtp_unwind(const void *entry, uintptr_t frames[MTP_MOST_FRAMES])
{
    const void *caller = mtpool_private_sampler.caller;
    if (caller)
        entry = caller;
    void *found[MOST_OWN_FRAMES + MTP_MOST_FRAMES];
    /* The unwinder calls malloc under its own lock, for code that a JIT has registered. */
    size_t depth = load_acquire(&is_usable) && !mtp_is_unwinder(caller)
                       ? trace_back(found, countof(found))
                       : 0;
    size_t first = 0;
    while (first < depth && found[first] != entry)
        first++;
    while (first < depth && holds(&our_code, found[first]))
        first++;
    frames[0] = (uintptr_t)entry;
    size_t count = min_size(depth - first, MTP_MOST_FRAMES);
    for (size_t i = 0; i < count; i++)
        frames[i] = (uintptr_t)found[first + i];
    return max_size(count, 1);
}

/* A thread that vanished while loading or unwinding may have left the loader's lock taken, so the
 * child then does neither. */
void mtp_unwinder_after_fork(void)
{
    load_lock = (struct mtp_lock){0};
    if (atomic_exchange(&threads_inside, 0))
        store_relaxed(&is_usable, false);
}
