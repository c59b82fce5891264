/* Enough of libibverbs for examples/rdma.c, with one card. It prints each region that it keeps. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

static struct ibv_device card;
static struct ibv_context open_card;
static struct ibv_pd domain;
static unsigned live_regions;

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    static struct ibv_device *list[] = {&card, NULL};
    if (num_devices)
        *num_devices = 1;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    (void)list;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    return device == &card ? &open_card : NULL;
}

int ibv_close_device(struct ibv_context *context)
{
    return context == &open_card ? 0 : -1;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    return context == &open_card ? &domain : NULL;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    return pd == &domain && live_regions == 0 ? 0 : EBUSY;
}

/* The header's ibv_reg_mr is a macro that picks one of these two. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned access)
{
    static uint32_t keys;
    (void)iova;
    struct ibv_mr *region = access & IBV_ACCESS_LOCAL_WRITE ? malloc(sizeof *region) : NULL;
    if (!region)
        return NULL;
    *region = (struct ibv_mr){.pd = pd, .addr = addr, .length = length, .lkey = ++keys};
    printf("region %u %ju %zu\n", region->lkey, (uintmax_t)(uintptr_t)addr, length);
    live_regions++;
    return region;
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    live_regions--;
    free(mr);
    return 0;
}
