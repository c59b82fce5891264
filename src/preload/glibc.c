#include "preload/glibc.h"

#include "base/atomic.h"
#include "base/compiler.h"

#include <link.h>
#include <stdlib.h>
#include <string.h>

/* Points at argc, which the arguments and the environment follow, each ending with NULL. */
extern void *__libc_stack_end;

char **mtp_initial_environment(void)
{
    char **word = (char **)__libc_stack_end + 1;
    while (*word)
        word++;
    return word + 1;
}

/* ---- Where its code lies ---- */

static struct code {
    uintptr_t start;
    size_t size;
} glibc_code[8];
static size_t code_count;
static _Atomic bool callers_are_known;

static bool holds(struct code code, uintptr_t address)
{
    return address - code.start < code.size;
}

static bool is_part_of_glibc(const char *path)
{
    const char *name = basename(path);
    return strstr(name, "libc.so") == name || strstr(name, "libpthread.so") == name ||
           strstr(name, "ld") == name;
}

/* Stops the walk if callers cannot be told apart, as when something wraps our free(). */
static int note_code(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
            continue;
        struct code code = {object->dlpi_addr + segment->p_vaddr, segment->p_memsz};
        if (holds(code, (uintptr_t)note_code)) {
            if (!holds(code, (uintptr_t)free))
                return 1;
        } else if (is_part_of_glibc(object->dlpi_name)) {
            if (code_count == countof(glibc_code))
                return 1;
            glibc_code[code_count++] = code;
        }
    }
    return 0;
}

/* Now, because the walk takes one of the loader's locks. In a static program it finds no
 * glibc apart from us. */
__attribute__((constructor)) static void find_glibc(void)
{
    /* Pairs with the load in mtp_may_be_glibcs_free(). */
    store_release(&callers_are_known, dl_iterate_phdr(note_code, NULL) == 0 && code_count);
}

bool mtp_may_be_glibcs_free(const void *return_address)
{
    if (!load_acquire(&callers_are_known))
        return true;
    for (size_t i = 0; i < code_count; i++)
        if (holds(glibc_code[i], (uintptr_t)return_address))
            return true;
    return false;
}
