/* Plain device memory that another process opens. */
#include "sim/regions.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* Opening the same memory again gives the same address. */
struct opening {
    struct opening *next;
    struct contents contents;
    void *base;
    int references;
};

static struct opening *openings;

enum sim_result model_share(void *base, struct model_ticket *ticket)
{
    DRIVER_CALL(SIM_QUERY);
    const struct region *region = region_find(&model_memory, (uintptr_t)base, 1);
    if (!region || region->kind != REGION_ALLOCATION || region->device == MODEL_PINNED)
        return SIM_INVALID_VALUE;
    REQUIRE(region->start == (uintptr_t)base, "%p is shared, but is not an allocation's base",
            base);
    struct model_page_traits traits = {.size = region->size, .device = region->device};
    contents_set_label(region->contents, (struct label){LABEL_ALLOCATION, traits});
    *ticket = contents_ticket(region->contents);
    return SIM_OK;
}

static struct opening *open_anew(struct contents contents, struct model_page_traits traits)
{
    struct region region = {
        .kind = REGION_OF_OTHER_PROCESS,
        .size = traits.size,
        .device = traits.device,
        .reachable_from = sim_machine()->peer_access ? EVERY_DEVICE : 1U << traits.device,
        .contents = contents,
        .context = model_context(),
    };
    REQUIRE(region_place(&region, model_vendor.alignment, PROT_NONE), "no addresses are left");
    region_add(&model_memory, region);
    struct opening *opening = model_new(sizeof *opening);
    *opening = (struct opening){openings, contents, (void *)region.start, 0};
    return openings = opening;
}

enum sim_result model_open_shared(void **base, struct model_ticket ticket)
{
    DRIVER_CALL(SIM_MAP);
    model_device();
    if (ticket.process == getpid())
        return SIM_NO_CONTEXT;
    struct contents contents;
    if (!contents_from_ticket(&contents, ticket))
        return SIM_INVALID_VALUE;
    struct label label = contents_label(contents);
    if (label.kind != LABEL_ALLOCATION)
        return SIM_INVALID_VALUE;
    struct opening *opening = openings;
    while (opening &&
           (opening->contents.file != contents.file || opening->contents.offset != contents.offset))
        opening = opening->next;
    if (!opening)
        opening = open_anew(contents, label.traits);
    opening->references++;
    *base = opening->base;
    return SIM_OK;
}

enum sim_result model_close_shared(void *base)
{
    DRIVER_CALL(SIM_FREE);
    TRY(memory_prepare_release(base));
    struct opening **link = &openings;
    while (*link && (*link)->base != base)
        link = &(*link)->next;
    struct opening *opening = *link;
    REQUIRE(opening, "%p is closed, but is not open", base);
    if (--opening->references > 0)
        return SIM_OK;
    struct region *region = memory_region_from(base, REGION_OF_OTHER_PROCESS);
    memory_require_unused(region);
    region_drop(&model_memory, region);
    *link = opening->next;
    free(opening);
    return SIM_OK;
}
