/* The inside of the model's memory. Everything here runs under the lock. */
#ifndef TESTS_SIM_REGIONS_H
#define TESTS_SIM_REGIONS_H

#include "sim/model.h"

#pragma GCC visibility push(hidden)

/* ---- contents.c ---- */

/* Where the bytes of device memory are kept. */
struct contents {
    int file; /* of another process, or -1 for this one's */
    int64_t offset;
};

/* Tells another process what the contents are. */
struct label {
    enum {
        LABEL_NONE, /* never shared, or freed since */
        LABEL_ALLOCATION,
        LABEL_PAGE,
        LABEL_SIGNAL
    } kind;
    struct model_page_traits traits;
};

struct contents contents_create(size_t size);
/* Erases the label too. */
void contents_discard(struct contents contents, size_t size);
void contents_read(struct contents contents, size_t offset, void *to, size_t size);
void contents_write(struct contents contents, size_t offset, const void *from, size_t size);
void *contents_map(struct contents contents, size_t size);

void contents_set_label(struct contents contents, struct label label);
struct label contents_label(struct contents contents);
struct model_ticket contents_ticket(struct contents contents);
bool contents_from_ticket(struct contents *contents, struct model_ticket ticket);
/* The caller owns the descriptor. -1 if the process has none left. */
int contents_descriptor(struct contents contents);
bool contents_from_descriptor(struct contents *contents, int descriptor);

/* ---- regions.c ---- */

enum {
    EVERY_DEVICE = (1 << SIM_MAX_DEVICES) - 1
};

enum region_kind {
    REGION_ALLOCATION, /* or a reserved range, in their own tree */
    REGION_MAPPING,
    REGION_REGISTERED,
    REGION_OF_OTHER_PROCESS
};

struct region {
    enum region_kind kind;
    uintptr_t start;
    size_t size;
    int device;
    unsigned reachable_from;  /* a bit for each device */
    struct contents contents; /* unless it is pinned */
    struct model_page *page;  /* of a mapping */
    void *backing;            /* keeps others away from its addresses */
    size_t backing_size;

    /* Of an allocation */
    int context;
    uint64_t id;
    unsigned host_flags;
    bool synchronizes_copies;
};

/* Any region that overlaps this range. */
struct region *region_find(void *const *tree, uintptr_t start, size_t size);
void region_add(void **tree, struct region region);
void region_drop(void **tree, struct region *region);
/* Finds addresses that are aligned as promised and no better. */
bool region_place(struct region *region, size_t alignment, int protection);

/* ---- memory.c ---- */

/* The tree of all that a device may reach. */
extern void *model_memory;

bool memory_charge(int device, size_t size);
void memory_refund(int device, size_t size);
enum sim_result memory_prepare_release(void *base);
struct region *memory_region_from(void *base, enum region_kind kind);
void memory_require_unused(const struct region *region);

/* ---- virtual.c ---- */

bool virtual_is_reserved(uintptr_t address);
/* Visits the other addresses at which the memory of a span's first row is mapped. */
void virtual_for_each_alias(struct model_span span, void (*visit)(void *, struct model_span),
                            void *context);

#pragma GCC visibility pop

#endif
