/* Records call stacks for heap profiles and guarded blocks. The difficulty is that this runs inside
 * malloc(), while the unwinder and the dynamic loader themselves call malloc() and take locks. */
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

/* The executable segments of the libraries whose file names start with `prefix`. */
struct code {
    const char *prefix;
    size_t count;
    struct mtp_range segments[8];
};

/* These three are written once, before `is_usable` is set. */
static struct code our_code = {.prefix = "libmtpool"};
static struct code unwinder_code = {.prefix = "libgcc_s"};
static bool takes_loader_lock;

static struct mtp_lock load_lock;
static bool has_begun_loading; /* protected by load_lock */
static _Atomic bool is_usable;
static _Atomic size_t threads_unwinding; /* counted only if takes_loader_lock */
static MTP_THREAD_LOCAL bool is_unwinding;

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

static bool contains(const struct code *code, const void *address)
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
    /* libgcc finds a frame's unwind table with _dl_find_object() if libc has it, as glibc does
     * since 2.35. Otherwise it uses dl_iterate_phdr(), which takes the loader's lock. Calling
     * dlerror() clears the error, so that the program does not see it. */
    takes_loader_lock = !dlsym(RTLD_DEFAULT, "_dl_find_object") && dlerror();
    store_release(&is_usable, is_loaded); /* pairs with the load in mtp_unwind() */
}

/* This does not use pthread_once(). If another thread were inside it during a raw clone(), the
 * child would wait forever for that thread. */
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
    is_unwinding = true;
    if (takes_loader_lock)
        atomic_fetch_add(&threads_unwinding, 1);
    int depth = backtrace(frames, most);
    if (takes_loader_lock)
        atomic_fetch_sub(&threads_unwinding, 1);
    is_unwinding = false;
    return (size_t)depth;
}

bool mtp_is_unwinder(const void *caller)
{
    return is_unwinding || (load_acquire(&is_usable) && contains(&unwinder_code, caller));
}

size_t mtp_unwind(const void *entry, uintptr_t frames[MTP_MOST_FRAMES])
{
    const void *caller = mtpool_private_sampler.caller;
    if (caller)
        entry = caller;
    void *found[MOST_OWN_FRAMES + MTP_MOST_FRAMES];
    /* The unwinder calls malloc() while it holds its own lock, when it sorts the tables that a JIT
     * has registered. Unwinding from that call would deadlock. */
    size_t depth = load_acquire(&is_usable) && !mtp_is_unwinder(caller)
                       ? trace_back(found, countof(found))
                       : 0;
    /* Skip the frames up to `entry`, and then any more that belong to our libraries. */
    size_t first = 0;
    while (first < depth && found[first] != entry)
        first++;
    while (first < depth && contains(&our_code, found[first]))
        first++;
    frames[0] = (uintptr_t)entry;
    size_t count = min_size(depth - first, MTP_MOST_FRAMES);
    for (size_t i = 0; i < count; i++)
        frames[i] = (uintptr_t)found[first + i];
    return max_size(count, 1);
}

/* A thread that was loading or unwinding during the fork does not exist in the child, and may have
 * left the loader's lock held. In that case the child neither loads nor unwinds. */
void mtp_unwinder_after_fork(void)
{
    load_lock = (struct mtp_lock){0};
    if (atomic_exchange(&threads_unwinding, 0))
        store_relaxed(&is_usable, false);
}
