#include "profile/modules.h"

#include "base/files.h"
#include "base/os.h"

#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define DELETED " (deleted)"

/* Reads the thread's file, because /proc/self/maps is empty once the main thread has ended. */
void mtp_copy_maps(mtpool_write_fn *write, void *context)
{
    int opened = open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
    if (opened < 0)
        return;
    struct mtp_fd maps = mtp_fd_keep(opened);
    char text[1024];
    for (ssize_t length;
         mtp_fd_is_ours(&maps) && (length = read(maps.number, text, sizeof text)) > 0;)
        write(context, text, (size_t)length);
    mtp_fd_close(&maps);
}

/* ---- ELF headers in memory ---- */

/* Copies memory through the kernel, so that a library that another thread unloads causes a failure
 * and not a fault. */
static bool peek(uint64_t address, void *copy, size_t size)
{
    return process_vm_readv(mtp_os_thread_id(), &(struct iovec){copy, size}, 1,
                            &(struct iovec){(void *)address, size}, 1, 0) == (ssize_t)size;
}

static void find_build_id(struct mtp_module *module, const Elf64_Phdr *notes)
{
    static const char digits[] = "0123456789abcdef";
    size_t alignment = notes->p_align == 8 ? 8 : 4;
    uint64_t next = module->load_bias + notes->p_vaddr;
    uint64_t end = next + notes->p_memsz;
    struct {
        Elf64_Nhdr header;
        char owner[sizeof ELF_NOTE_GNU];
    } note;
    while (next + sizeof note <= end && peek(next, &note, sizeof note)) {
        uint64_t contents = align_up(next + sizeof note.header + note.header.n_namesz, alignment);
        size_t size = note.header.n_descsz;
        unsigned char id[MTP_LONGEST_BUILD_ID];
        if (note.header.n_type == NT_GNU_BUILD_ID && note.header.n_namesz == sizeof note.owner &&
            memcmp(note.owner, ELF_NOTE_GNU, sizeof note.owner) == 0 && size <= sizeof id &&
            peek(contents, id, size)) {
            for (size_t i = 0; i < size; i++) {
                module->build_id[2 * i] = digits[id[i] >> 4];
                module->build_id[2 * i + 1] = digits[id[i] & 0xf];
            }
            return;
        }
        next = align_up(contents + size, alignment);
    }
}

/* Finds the module's load bias and build id. `image` is the address at which the start of the file
 * is mapped. One pass is enough, because ELF lists the lowest loadable segment first, and linkers
 * list the notes after the loadable segments. */
static void read_headers(struct mtp_module *module, uint64_t image)
{
    Elf64_Ehdr file;
    if (!peek(image, &file, sizeof file) || memcmp(file.e_ident, ELFMAG, SELFMAG) != 0)
        return;
    bool has_bias = false;
    Elf64_Phdr segment;
    for (size_t i = 0; i < file.e_phnum && !*module->build_id &&
                       peek(image + file.e_phoff + i * sizeof segment, &segment, sizeof segment);
         i++) {
        if (segment.p_type == PT_LOAD && !has_bias) {
            module->load_bias = image - (segment.p_vaddr - segment.p_offset);
            has_bias = true;
        } else if (segment.p_type == PT_NOTE && has_bias) {
            find_build_id(module, &segment);
        }
    }
}

/* ---- Lines of the form "START-END PERMISSIONS OFFSET DEVICE INODE PATH" ---- */

static char *skip_field(char *text)
{
    text += strcspn(text, " ");
    return text + strspn(text, " ");
}

/* Returns whether the mapping is executable. */
static bool parse_mapping(char *line, struct mtp_module *mapping)
{
    char *permissions = skip_field(line);
    char *offset = skip_field(permissions);
    char *path = skip_field(skip_field(skip_field(offset)));
    char *suffix = path + subtract_or_zero(strlen(path), strlen(DELETED));
    if (strcmp(suffix, DELETED) == 0)
        *suffix = '\0';
    char *dash;
    *mapping = (struct mtp_module){.start = strtoull(line, &dash, 16), .path = path};
    mapping->end = *dash ? strtoull(dash + 1, NULL, 16) : 0;
    mapping->file_offset = strtoull(offset, NULL, 16);
    mapping->load_bias = mapping->start - mapping->file_offset;
    return memchr(permissions, 'x', (size_t)(offset - permissions)) != NULL;
}

bool mtp_modules_read(struct mtp_modules *modules)
{
    *modules =
        (struct mtp_modules){.list.record_size = sizeof(struct mtp_module), .maps.record_size = 1};
    mtp_copy_maps(mtp_records_add_text, &modules->maps);
    mtp_records_add(&modules->maps, "");
    if (modules->maps.is_incomplete)
        return false;
    uint64_t image = 0;
    const char *image_path = "";
    for (char *line = modules->maps.items, *end; (end = strchr(line, '\n')); line = end + 1) {
        *end = '\0';
        struct mtp_module mapping;
        bool is_executable = parse_mapping(line, &mapping);
        if (*mapping.path != '/')
            continue;
        /* Several segments can share the file's first page and so have the offset 0. Use the
         * first. */
        if (!mapping.file_offset && strcmp(mapping.path, image_path) != 0) {
            image = mapping.start;
            image_path = mapping.path;
        }
        if (!is_executable)
            continue;
        if (strcmp(mapping.path, image_path) == 0)
            read_headers(&mapping, image);
        mtp_records_add(&modules->list, &mapping);
    }
    return !modules->list.is_incomplete;
}

void mtp_modules_destroy(struct mtp_modules *modules)
{
    mtp_records_destroy(&modules->list);
    mtp_records_destroy(&modules->maps);
}

const struct mtp_module *mtp_module_at(const struct mtp_modules *modules, uintptr_t address)
{
    const struct mtp_module *module = mtp_records_floor(&modules->list, 0, address);
    return module && address < module->end ? module : NULL;
}
