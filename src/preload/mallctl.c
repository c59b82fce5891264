/* jemalloc's calls for figures and purges. To its callers the heap is one arena. */
#include "preload/jemalloc.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    ARENAS = 1,
    ALL_ARENAS = 4096, /* so is the number of arenas, for older callers */
    LONGEST_PATH = 3
};

/* ---- Figures: those of the last epoch, so that they agree with each other ---- */

static _Atomic uint64_t epoch;
static _Atomic size_t allocated;
static _Atomic size_t active;
static _Atomic size_t metadata;
static _Atomic size_t resident;

static int advance_epoch(uint64_t unused)
{
    (void)unused;
    mtpool_stats stats;
    if (mtpool_get_stats(mtp_malloc_pool(), &stats, sizeof stats) != MTPOOL_OK)
        return EAGAIN;
    size_t page = (size_t)getpagesize();
    size_t in_use = align_up(stats.allocated + stats.cached, page);
    store_relaxed(&allocated, stats.allocated);
    store_relaxed(&active, in_use);
    store_relaxed(&metadata, stats.metadata);
    store_relaxed(&resident, align_up(max_size(stats.reserved, in_use) + stats.metadata, page));
    atomic_fetch_add(&epoch, 1);
    return 0;
}

/* ---- The rest ---- */

static uint64_t read_epoch(void)
{
    return atomic_load(&epoch);
}

static uint64_t read_version(void)
{
    return (uintptr_t) "5.3.0-0-libmtpool-" PACKAGE_VERSION; /* whose interface this is */
}

static uint64_t read_arenas(void)
{
    return ARENAS;
}

static uint64_t read_page(void)
{
    return (uint64_t)getpagesize();
}

static uint64_t read_background(void)
{
    return mtp_option(&mtp_malloc_room.pool, MTP_BACKGROUND) == MTP_ON;
}

static int write_background(uint64_t is_wanted)
{
    const char *option = is_wanted ? "background=on" : "background=off";
    return !is_wanted == !read_background() ||
                   mtpool_configure(mtp_malloc_pool(), option) == MTPOOL_OK
               ? 0
               : EAGAIN;
}

static int purge(uint64_t unused)
{
    (void)unused;
    return mtpool_trim(mtp_malloc_pool(), 0) == MTPOOL_OK ? 0 : EFAULT;
}

/* A trim that keeps everything only empties the caches. */
static int flush_caches(uint64_t unused)
{
    (void)unused;
    return mtpool_trim(mtp_malloc_pool(), SIZE_MAX) == MTPOOL_OK ? 0 : EFAULT;
}

static const char arena_number[] = "<i>";

static const struct control {
    const char *path[LONGEST_PATH];
    size_t size; /* of its value; 0 for an action */
    _Atomic size_t *figure;
    uint64_t (*read)(void);
    int (*write)(uint64_t value);
} controls[] = {
    {{"version"}, sizeof(const char *), .read = read_version},
    {{"epoch"}, sizeof(uint64_t), .read = read_epoch, .write = advance_epoch},
    {{"background_thread"}, sizeof(bool), .read = read_background, .write = write_background},
    {{"stats", "allocated"}, sizeof(size_t), .figure = &allocated},
    {{"stats", "active"}, sizeof(size_t), .figure = &active},
    {{"stats", "metadata"}, sizeof(size_t), .figure = &metadata},
    {{"stats", "resident"}, sizeof(size_t), .figure = &resident},
    {{"stats", "mapped"}, sizeof(size_t), .figure = &resident},
    {{"arenas", "narenas"}, sizeof(unsigned), .read = read_arenas},
    {{"arenas", "page"}, sizeof(size_t), .read = read_page},
    {{"arena", arena_number, "purge"}, .write = purge},
    {{"arena", arena_number, "decay"}, .write = purge},
    {{"thread", "tcache", "flush"}, .write = flush_caches},
};

/* ---- Names. In a MIB, a word is the index of the first control that has it in that place. ---- */

static size_t number_of_word(const struct control *control, size_t depth)
{
    size_t first = 0;
    while (!controls[first].path[depth] ||
           strcmp(controls[first].path[depth], control->path[depth]) != 0)
        first++;
    return first;
}

static bool is_arena(size_t number)
{
    return number <= ARENAS || number == ALL_ARENAS;
}

/* The parts of `name`, if the control's own name begins with them all; else 0. */
static size_t translate(const struct control *control, const char *name, size_t mib[LONGEST_PATH])
{
    for (size_t depth = 0; depth < LONGEST_PATH && control->path[depth]; depth++) {
        const char *word = control->path[depth];
        size_t length = strcspn(name, ".");
        bool is_number = length && strspn(name, "0123456789") == length;
        mib[depth] = is_number ? strtoull(name, NULL, 10) : number_of_word(control, depth);
        if (word == arena_number ? !is_number || !is_arena(mib[depth])
                                 : strlen(word) != length || strncmp(word, name, length) != 0)
            return 0;
        if (!name[length])
            return depth + 1;
        name += length + 1;
    }
    return 0;
}

static bool has_mib(const struct control *control, const size_t *mib, size_t length)
{
    size_t depth = 0;
    for (; depth < LONGEST_PATH && control->path[depth]; depth++)
        if (depth == length ||
            (control->path[depth] == arena_number ? !is_arena(mib[depth])
                                                  : mib[depth] != number_of_word(control, depth)))
            return false;
    return depth == length;
}

int mallctlnametomib(const char *name, size_t *mib, size_t *mib_length)
{
    for (size_t i = 0; i < countof(controls); i++) {
        size_t whole[LONGEST_PATH];
        size_t length = translate(&controls[i], name, whole);
        if (length) {
            *mib_length = min_size(*mib_length, length);
            memcpy(mib, whole, *mib_length * sizeof *mib);
            return 0;
        }
    }
    return ENOENT;
}

/* ---- Reading and writing ---- */

union value {
    bool flag;
    unsigned count;
    uint64_t word;
};

static union value read_value(const struct control *control)
{
    if (control->figure && !atomic_load(&epoch))
        advance_epoch(0);
    uint64_t word = control->figure ? load_relaxed(control->figure) : control->read();
    if (control->size == sizeof(bool))
        return (union value){.flag = word};
    return control->size == sizeof(unsigned) ? (union value){.count = (unsigned)word}
                                             : (union value){.word = word};
}

static int use(const struct control *control, void *old, size_t *old_size, const void *new,
               size_t new_size)
{
    if (!control->size)
        return old || old_size || new || new_size ? EPERM : control->write(0);
    if ((new || new_size) && !control->write)
        return EPERM;
    if (new &&new_size != control->size)
        return EINVAL;
    union value before = read_value(control);
    if (new) {
        union value wanted = {.word = 0};
        memcpy(&wanted, new, new_size);
        int error = control->write(wanted.word);
        if (error)
            return error;
    }
    if (!old || !old_size)
        return 0;
    /* The epoch is read after it is advanced, and a setting before it is changed. */
    union value value = control->read == read_epoch ? read_value(control) : before;
    bool fits = *old_size == control->size;
    *old_size = min_size(*old_size, control->size);
    memcpy(old, &value, *old_size);
    return fits ? 0 : EINVAL;
}

int mallctlbymib(const size_t *mib, size_t mib_length, void *old, size_t *old_size, void *new,
                 size_t new_size)
{
    for (size_t i = 0; i < countof(controls); i++)
        if (has_mib(&controls[i], mib, mib_length))
            return mtp_malloc_pool() ? use(&controls[i], old, old_size, new, new_size) : EAGAIN;
    return ENOENT;
}

int mallctl(const char *name, void *old, size_t *old_size, void *new, size_t new_size)
{
    size_t mib[LONGEST_PATH];
    size_t length = LONGEST_PATH;
    int error = mallctlnametomib(name, mib, &length);
    return error ? error : mallctlbymib(mib, length, old, old_size, new, new_size);
}

/* ---- The report ---- */

struct printer {
    void (*write)(void *context, const char *text);
    void *context;
};

static void print_as_strings(void *context, const char *text, size_t length)
{
    const struct printer *printer = context;
    char piece[256];
    for (size_t done = 0; done < length; done += sizeof piece - 1) {
        snprintf(piece, sizeof piece, "%.*s", (int)(length - done), text + done);
        if (printer->write)
            printer->write(printer->context, piece);
        else
            fputs(piece, stderr);
    }
}

void malloc_stats_print(void (*write)(void *context, const char *text), void *context,
                        const char *options)
{
    advance_epoch(0);
    mtpool_report(mtp_malloc_pool(),
                  options && strchr(options, 'J') ? MTPOOL_FORMAT_JSON : MTPOOL_FORMAT_TEXT,
                  print_as_strings, &(struct printer){write, context});
}
