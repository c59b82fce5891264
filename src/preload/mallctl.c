/* jemalloc's mallctl() interface for statistics and settings. This file looks up names and converts
 * values, and controls.c implements each name.
 *
 * A MIB (management information base) is jemalloc's numeric form of a dotted name, with one number
 * for each part. In "arena.3.purge", the part "3" becomes 3. The part "purge" becomes the index of
 * the first entry in mtp_controls[] whose third part is "purge", and "arena" is numbered
 * likewise. */
#include "preload/controls.h"
#include "preload/jemalloc.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* ---- Names ---- */

static bool is_placeholder(const char *word)
{
    return *word == '<';
}

static size_t number_of_word(const struct mtp_control *control, size_t depth)
{
    size_t first = 0;
    while (!mtp_controls[first].path[depth] ||
           strcmp(mtp_controls[first].path[depth], control->path[depth]) != 0)
        first++;
    return first;
}

/* If `name` is the control's name or a prefix of it, writes its MIB and returns the number of
 * parts. Otherwise returns 0. */
static size_t translate(const struct mtp_control *control, const char *name,
                        size_t mib[MTP_LONGEST_PATH])
{
    for (size_t depth = 0; depth < MTP_LONGEST_PATH && control->path[depth]; depth++) {
        const char *word = control->path[depth];
        size_t length = strcspn(name, ".");
        bool is_number = length && strspn(name, "0123456789") == length;
        if (is_placeholder(word)
                ? !is_number || !mtp_control_takes_number(word, strtoull(name, NULL, 10))
                : strlen(word) != length || strncmp(word, name, length) != 0)
            return 0;
        mib[depth] = is_number ? strtoull(name, NULL, 10) : number_of_word(control, depth);
        if (!name[length])
            return depth + 1;
        name += length + 1;
    }
    return 0;
}

static bool has_mib(const struct mtp_control *control, const size_t *mib, size_t length)
{
    size_t depth = 0;
    for (; depth < MTP_LONGEST_PATH && control->path[depth]; depth++)
        if (depth == length || (is_placeholder(control->path[depth])
                                    ? !mtp_control_takes_number(control->path[depth], mib[depth])
                                    : mib[depth] != number_of_word(control, depth)))
            return false;
    return depth == length;
}

int mallctlnametomib(const char *name, size_t *mib, size_t *mib_length)
{
    for (const struct mtp_control *control = mtp_controls; control->run; control++) {
        size_t whole[MTP_LONGEST_PATH];
        size_t length = translate(control, name, whole);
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
    uint8_t flag;
    uint32_t count;
    uint64_t word;
};

static uint64_t widen(const void *bytes, size_t size)
{
    union value value;
    memcpy(&value, bytes, size);
    return size == sizeof value.flag    ? value.flag
           : size == sizeof value.count ? value.count
                                        : value.word;
}

static union value narrow(uint64_t word, size_t size)
{
    if (size == sizeof(uint8_t))
        return (union value){.flag = (uint8_t)word};
    return size == sizeof(uint32_t) ? (union value){.count = (uint32_t)word}
                                    : (union value){.word = word};
}

/* Runs a control, and checks the sizes of its input and output as jemalloc does. */
static int use(const struct mtp_control *control, const size_t *mib, void *old, size_t *old_size,
               const void *new, size_t new_size)
{
    if (((old || old_size) && !control->output_size) || ((new || new_size) && !control->input_size))
        return EPERM;
    if (new &&new_size != control->input_size)
        return EINVAL;
    struct mtp_control_call call = {mib, new != NULL, new ? widen(new, new_size) : 0, 0};
    int error = control->run(&call);
    if (error || !old || !old_size)
        return error;
    union value value = narrow(call.output, control->output_size);
    bool fits = *old_size == control->output_size;
    *old_size = min_size(*old_size, control->output_size);
    memcpy(old, &value, *old_size);
    return fits ? 0 : EINVAL;
}

int mallctlbymib(const size_t *mib, size_t mib_length, void *old, size_t *old_size, void *new,
                 size_t new_size)
{
    for (const struct mtp_control *control = mtp_controls; control->run; control++)
        if (has_mib(control, mib, mib_length))
            return mtp_malloc_pool() ? use(control, mib, old, old_size, new, new_size) : EAGAIN;
    return ENOENT;
}

int mallctl(const char *name, void *old, size_t *old_size, void *new, size_t new_size)
{
    size_t mib[MTP_LONGEST_PATH];
    size_t length = MTP_LONGEST_PATH;
    int error = mallctlnametomib(name, mib, &length);
    return error ? error : mallctlbymib(mib, length, old, old_size, new, new_size);
}

/* ---- The report ---- */

struct printer {
    void (*write)(void *context, const char *text);
    void *context;
};

/* jemalloc's callback takes NUL-terminated strings, so the report is passed on in copied pieces. */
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
    mtp_controls_advance_epoch();
    mtpool_report(mtp_malloc_pool(),
                  options && strchr(options, 'J') ? MTPOOL_FORMAT_JSON : MTPOOL_FORMAT_TEXT,
                  print_as_strings, &(struct printer){write, context});
}
