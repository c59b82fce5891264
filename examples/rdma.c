/* A pool of memory that an RDMA card can reach: each chunk is registered once, and any address
 * finds its keys. */
#include <mtpool/backend.h>

#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    EXIT_NO_DEVICE = 77
};

static mtpool_status add_region(void *domain, void *base, size_t size, void **cookie)
{
    *cookie = ibv_reg_mr(domain, base, size, IBV_ACCESS_LOCAL_WRITE);
    if (*cookie)
        return MTPOOL_OK;
    return errno == ENOMEM ? MTPOOL_OUT_OF_MEMORY : MTPOOL_DRIVER_ERROR;
}

static void remove_region(void *domain, void *base, size_t size, void *cookie)
{
    (void)domain;
    (void)base;
    (void)size;
    ibv_dereg_mr(cookie);
}

/* What a work request needs to send from, or receive into, these bytes. */
static mtpool_status describe(mtpool *pool, void *address, uint32_t length, struct ibv_sge *entry)
{
    mtpool_block_info info;
    mtpool_status status = mtpool_query(pool, address, &info, sizeof info);
    if (status == MTPOOL_OK) {
        const struct ibv_mr *region = info.chunk_cookie;
        *entry = (struct ibv_sge){(uintptr_t)address, length, region->lkey};
    }
    return status;
}

static mtpool_status show_keys(mtpool *pool, struct ibv_pd *domain)
{
    static const mtpool_chunk_hooks hooks = {sizeof hooks, add_region, remove_region};
    mtpool_status status = mtpool_set_chunk_hooks(pool, &hooks, domain);
    for (uint32_t size = 4 << 10; size <= 1 << 20 && status == MTPOOL_OK; size *= 4) {
        char *block = mtpool_alloc(pool, size);
        struct ibv_sge half;
        status = block ? describe(pool, block + size / 2, size / 2, &half) : mtpool_last_status();
        if (block && status == MTPOOL_OK)
            printf("%u bytes at %llu have lkey %u\n", half.length, (unsigned long long)half.addr,
                   half.lkey);
    }
    return status;
}

int main(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *card = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
    if (devices)
        ibv_free_device_list(devices);
    struct ibv_pd *domain = card ? ibv_alloc_pd(card) : NULL;
    if (!domain) {
        fprintf(stderr, "no RDMA device\n");
        return EXIT_NO_DEVICE;
    }

    mtpool *pool = mtpool_create("host", "name=rdma,virtual=off,min_chunk=256K");
    int failed = !pool || show_keys(pool, domain) != MTPOOL_OK;
    if (failed)
        fprintf(stderr, "%s\n", mtpool_last_error());
    if (pool)
        mtpool_destroy(pool); /* deregisters every chunk, which the domain's release needs */
    failed |= ibv_dealloc_pd(domain) != 0;
    ibv_close_device(card);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
