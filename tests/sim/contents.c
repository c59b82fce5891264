/* The bytes of device memory.
 *
 * They are not at the device's addresses, which must fault when the host touches them. They lie in
 * one sparse file for each process, at offsets that are never reused, each behind a label. Zeros
 * are holes and cost nothing, and any allocation can be shared later without a descriptor of its
 * own. */
#include "sim/regions.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    OWN_FILE = -1,
    LABEL_ROOM = 64 << 10 /* a multiple of any host's page */
};

static const int64_t file_size = (int64_t)1 << 62;

/* Those of other processes stay open. */
struct known_file {
    struct known_file *next;
    ino_t inode;
    int descriptor;
};

static int own_file = -1;
static int64_t next_offset;
static struct known_file *known_files;

static int file_of(struct contents contents)
{
    if (contents.file != OWN_FILE)
        return contents.file;
    if (own_file < 0) {
        own_file = memfd_create("simulated device memory", MFD_CLOEXEC);
        REQUIRE(own_file >= 0 && ftruncate(own_file, file_size) == 0, "no file for device memory");
    }
    return own_file;
}

struct contents contents_create(size_t size)
{
    struct contents contents = {OWN_FILE, next_offset + LABEL_ROOM};
    next_offset = contents.offset + (int64_t)((size + LABEL_ROOM - 1) / LABEL_ROOM * LABEL_ROOM);
    return contents;
}

static void punch(int file, int64_t offset, size_t size)
{
    REQUIRE(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, (off_t)size) == 0,
            "device memory cannot be cleared");
}

static struct contents label_of(struct contents contents)
{
    return (struct contents){contents.file, contents.offset - LABEL_ROOM};
}

void contents_discard(struct contents contents, size_t size)
{
    if (own_file >= 0)
        punch(own_file, label_of(contents).offset, LABEL_ROOM + size);
}

void contents_read(struct contents contents, size_t offset, void *to, size_t size)
{
    ssize_t done = pread(file_of(contents), to, size, contents.offset + (int64_t)offset);
    REQUIRE(done == (ssize_t)size, "a copy cannot write %zu bytes at %p", size, to);
}

void contents_write(struct contents contents, size_t offset, const void *from, size_t size)
{
    const char *bytes = from;
    int64_t at = contents.offset + (int64_t)offset;
    if (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0)
        punch(file_of(contents), at, size);
    else
        REQUIRE(pwrite(file_of(contents), from, size, at) == (ssize_t)size,
                "the simulator is out of memory");
}

void *contents_map(struct contents contents, size_t size)
{
    void *mapped =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file_of(contents), contents.offset);
    REQUIRE(mapped != MAP_FAILED, "the simulator is out of memory");
    return mapped;
}

void contents_set_label(struct contents contents, struct label label)
{
    contents_write(label_of(contents), 0, &label, sizeof label);
}

struct label contents_label(struct contents contents)
{
    struct label label;
    contents_read(label_of(contents), 0, &label, sizeof label);
    return label;
}

static int reopen(int process, int file)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", process, file);
    return open(path, O_RDWR | O_CLOEXEC);
}

static bool adopt(struct contents *contents, int descriptor, int64_t offset)
{
    struct stat status;
    if (fstat(descriptor, &status) != 0 || status.st_size != file_size || offset < LABEL_ROOM ||
        offset >= file_size || offset % LABEL_ROOM != 0)
        return false;
    struct known_file *known = known_files;
    while (known && known->inode != status.st_ino)
        known = known->next;
    if (!known) {
        known = model_new(sizeof *known);
        *known = (struct known_file){known_files, status.st_ino, reopen(getpid(), descriptor)};
        REQUIRE(known->descriptor >= 0, "the simulator is out of descriptors");
        known_files = known;
    }
    *contents = (struct contents){known->descriptor, offset};
    return true;
}

struct model_ticket contents_ticket(struct contents contents)
{
    return (struct model_ticket){getpid(), file_of(contents), contents.offset};
}

bool contents_from_ticket(struct contents *contents, struct model_ticket ticket)
{
    int descriptor = reopen(ticket.process, ticket.file);
    if (descriptor < 0)
        return false;
    bool adopted = adopt(contents, descriptor, ticket.offset);
    close(descriptor);
    return adopted;
}

/* The file position names the contents. So the descriptor itself must travel, by SCM_RIGHTS,
 * pidfd_getfd or inheritance: opening it again through /proc loses the memory. */
int contents_descriptor(struct contents contents)
{
    int descriptor = reopen(getpid(), file_of(contents));
    if (descriptor >= 0)
        lseek(descriptor, contents.offset, SEEK_SET);
    return descriptor;
}

bool contents_from_descriptor(struct contents *contents, int descriptor)
{
    return adopt(contents, descriptor, lseek(descriptor, 0, SEEK_CUR));
}
