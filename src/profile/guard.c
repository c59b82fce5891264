#include "profile/guard.h"

#include "base/assert.h"
#include "base/atomic.h"
#include "base/error.h"
#include "base/os.h"
#include "base/size_class.h"
#include "profile/guard_report.h"
#include "profile/unwind.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

/* The room for guarded blocks is fixed when the option is first turned on, as a whole number of
 * "units". A unit has 1,024 slots, and allows 2.5 MiB of live pages. With its 0.55 MiB of records,
 * it stays under 4 MiB. Each live block takes at least a page, so at least 384 of a unit's slots
 * are always free, and a freed block stays inaccessible for a while.
 *
 * One block in every `period` is guarded. A shorter period means more live guarded blocks, so it
 * gets more units. The number of units is bounded because each live block costs two of the 65,530
 * mappings that the kernel allows a process by default. */
enum {
    LIVE_BYTES_PER_UNIT = 5 << 19,
    SLOTS_PER_UNIT = 1024,
    PERIOD_OF_ONE_UNIT = 10000,
    MOST_UNITS = 8,
    MOST_SLOTS = MOST_UNITS * SLOTS_PER_UNIT,
    CANARY = 0xa5
};

enum state {
    UNUSED,
    BUSY, /* a thread is allocating or freeing the slot's block */
    LIVE,
    FREED
};

struct records {
    _Atomic uint8_t states[MOST_SLOTS];
    _Atomic uint32_t sites[MOST_SLOTS]; /* a hash of a live block's allocation stack, or 0 */
    struct mtp_guarded_block blocks[MOST_SLOTS];
};

/* These are set once, before the pool's options allow any block to be guarded. */
static struct mtp_range range;
static struct records *records;
static size_t page_size;
static size_t slot_size;
static size_t slot_count;
static size_t most_live_bytes;

static _Atomic size_t next_slot;
static _Atomic size_t live_bytes; /* in whole pages */

static void *map_inaccessible(uintptr_t start, size_t size)
{
    return mmap((void *)start, size, PROT_NONE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (start ? MAP_FIXED : 0), -1, 0);
}

struct mtp_range mtp_guard_prepare(uint64_t period)
{
    if (range.end)
        return range;
    size_t units = min_size(max_size(PERIOD_OF_ONE_UNIT / period, 1), MOST_UNITS);
    slot_count = units * SLOTS_PER_UNIT;
    most_live_bytes = units * LIVE_BYTES_PER_UNIT;
    page_size = mtp_os_page_size();
    slot_size = align_up(MTP_MAX_SMALL, page_size) + 2 * page_size;
    if (!records)
        records = mtp_os_map(sizeof *records);
    void *slots = records ? map_inaccessible(0, slot_count * slot_size) : MAP_FAILED;
    if (slots == MAP_FAILED)
        mtp_note_cause(MTPOOL_OUT_OF_MEMORY,
                       "option guard cannot reserve %zu bytes of addresses: %s",
                       slot_count * slot_size, mtp_os_describe_error(errno));
    else
        range = (struct mtp_range){(uintptr_t)slots, (uintptr_t)slots + slot_count * slot_size};
    return range;
}

static size_t slot_of(const void *address)
{
    MTP_ASSERT((uintptr_t)address - range.start < mtp_range_size(range));
    return ((uintptr_t)address - range.start) / slot_size;
}

static struct mtp_range pages_of(const struct mtp_guarded_block *block)
{
    return (struct mtp_range){align_down(block->address, page_size),
                              align_up(block->address + block->size, page_size)};
}

/* Records the calling thread and its stack, starting at the return address `entry`. */
static void record_event(struct mtp_guard_event *event, const void *entry)
{
    uintptr_t frames[MTP_MOST_FRAMES];
    event->thread = mtp_os_thread_id();
    event->depth = (uint32_t)min_size(mtp_unwind(entry, frames), MTP_GUARD_FRAMES);
    memcpy(event->frames, frames, event->depth * sizeof *frames);
}

/* ---- Allocating ---- */

static uint32_t site_of(const struct mtp_guard_event *allocation)
{
    uint64_t hash = 0;
    for (size_t i = 0; i < allocation->depth; i++)
        hash = (hash ^ allocation->frames[i]) * UINT64_C(0x9e3779b97f4a7c15);
    return (uint32_t)(hash >> 32) | 1;
}

/* A call site whose blocks are long-lived or leaked would eventually hold all the guarded pages,
 * and no other block would be guarded again. So once half of the allowed pages are live, a call
 * site that already has a live guarded block gets no more. */
static bool site_has_its_share(uint32_t site)
{
    if (load_relaxed(&live_bytes) < most_live_bytes / 2)
        return false;
    for (size_t slot = 0; slot < slot_count; slot++)
        if (load_relaxed(&records->sites[slot]) == site)
            return true;
    return false;
}

/* Takes slots in rotation, which delays the reuse of each for as long as possible. Returns
 * `slot_count` if no slot is free. */
static size_t claim_slot(void)
{
    for (size_t tries = 0; tries < slot_count; tries++) {
        size_t slot = add_relaxed(&next_slot, 1) % slot_count;
        uint8_t state = load_relaxed(&records->states[slot]);
        /* The compare-and-swap pairs with the previous owner's releasing store of the state. */
        if ((state == UNUSED || state == FREED) &&
            atomic_compare_exchange_strong(&records->states[slot], &state, BUSY))
            return slot;
    }
    return slot_count;
}

static void *fill_slot(size_t size, size_t alignment, const struct mtp_guard_event *allocation)
{
    size_t slot = claim_slot();
    if (slot == slot_count)
        return NULL;
    struct mtp_guarded_block *block = &records->blocks[slot];
    uintptr_t guard_page = range.start + (slot + 1) * slot_size - page_size;
    block->address = align_down(guard_page - size, alignment);
    block->size = size;
    block->allocation = *allocation;
    block->release.thread = 0;

    struct mtp_range pages = pages_of(block);
    MTP_ASSERT(pages.end == guard_page && mtp_range_size(pages) == align_up(size, page_size));
    if (mprotect((void *)pages.start, mtp_range_size(pages), PROT_READ | PROT_WRITE) != 0) {
        store_release(&records->states[slot], UNUSED);
        return NULL;
    }
    memset((void *)pages.start, CANARY, block->address - pages.start);
    memset((void *)(block->address + size), CANARY, pages.end - block->address - size);
    store_relaxed(&records->sites[slot], site_of(allocation));
    store_release(&records->states[slot], LIVE);
    return (void *)block->address;
}

void *mtpool_private_guard_alloc(size_t size, size_t alignment, const void *caller)
{
    MTP_ASSERT(size && size <= MTP_MAX_SMALL && alignment <= page_size);
    /* The unwinder frees its blocks while it holds its own lock, so recording the stack of such a
     * free would deadlock. */
    if (mtp_is_unwinder(caller))
        return NULL;
    struct mtp_guard_event allocation;
    record_event(&allocation, caller);
    if (site_has_its_share(site_of(&allocation)))
        return NULL;
    size_t bytes = align_up(size, page_size);
    void *block = add_relaxed(&live_bytes, bytes) + bytes <= most_live_bytes
                      ? fill_slot(size, alignment, &allocation)
                      : NULL;
    if (!block)
        sub_relaxed(&live_bytes, bytes);
    return block;
}

size_t mtpool_private_guard_size(const void *block)
{
    size_t slot = slot_of(block);
    return load_acquire(&records->states[slot]) == LIVE &&
                   records->blocks[slot].address == (uintptr_t)block
               ? records->blocks[slot].size
               : 0;
}

/* ---- Freeing ---- */

/* Reports a bug and aborts if any byte in [from, until) has been overwritten. */
static void check_canary(const struct mtp_guarded_block *block, uintptr_t from, uintptr_t until,
                         const char *kind, const struct mtp_guard_event *detection)
{
    const unsigned char *byte = (const unsigned char *)from;
    if (from == until || (*byte == CANARY && memcmp(byte, byte + 1, until - from - 1) == 0))
        return;
    while ((uintptr_t)byte < until - 1 && *byte == CANARY)
        byte++;
    mtp_guard_report(kind, (uintptr_t)byte, block, detection);
}

void mtpool_private_guard_free(void *block)
{
    struct mtp_guard_event release;
    record_event(&release, __builtin_return_address(0));
    size_t slot = slot_of(block);
    struct mtp_guarded_block *record = &records->blocks[slot];
    if (record->address != (uintptr_t)block)
        mtp_guard_report("invalid free", (uintptr_t)block, record, &release);
    uint8_t state = LIVE;
    if (!atomic_compare_exchange_strong(&records->states[slot], &state, BUSY))
        mtp_guard_report("double free", record->address, record, &release);

    struct mtp_range pages = pages_of(record);
    check_canary(record, record->address + record->size, pages.end, "buffer overflow", &release);
    check_canary(record, pages.start, record->address, "buffer underflow", &release);
    record->release = release;
    /* If the kernel refuses, the only harm is that a use after this free goes unnoticed. */
    map_inaccessible(pages.start, mtp_range_size(pages));
    store_relaxed(&records->sites[slot], 0);
    store_release(&records->states[slot], FREED);
    sub_relaxed(&live_bytes, mtp_range_size(pages));
}

/* ---- Faults ---- */

/* Records the stack of a fault from inside its signal handler. The first frame is the signal
 * trampoline, which is dropped. The next is the faulting instruction itself. A report subtracts 1
 * from each frame because it expects return addresses, so add 1 here. */
static void record_fault(struct mtp_guard_event *event, const void *signal_return)
{
    record_event(event, signal_return);
    memmove(event->frames, event->frames + 1, --event->depth * sizeof *event->frames);
    event->frames[0]++;
}

void mtpool_private_guard_fault(const void *address, const void *signal_return)
{
    size_t slot = slot_of(address);
    uint8_t state = load_acquire(&records->states[slot]);
    const struct mtp_guarded_block *block = &records->blocks[slot];
    struct mtp_range pages = pages_of(block);
    /* A fault inside a live block's pages is caused by a protection that the program has set. */
    if (state == UNUSED ||
        (state == LIVE && (uintptr_t)address - pages.start < mtp_range_size(pages)))
        return;
    const char *kind = "use after free";
    if (state == LIVE)
        kind = (uintptr_t)address < block->address ? "buffer underflow" : "buffer overflow";
    struct mtp_guard_event detection;
    record_fault(&detection, signal_return);
    mtp_guard_report(kind, (uintptr_t)address, block, &detection);
}
