/* What accounts, regions, sampling and the soft limit cost, each beside its yardstick, and how
 * close a profile's estimate is. */
#include "common/common.h"

#include <mtpool/profile.h>
#include <mtpool/resource.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    REPETITIONS = 15,
    ACCOUNTS = 10000,
    BLOCKS_PER_REQUEST = 100,
    CHURN_SLOTS = 4096,
    SITES = 200
};

static mtpool *plain_pool, *sampling_pool, *pressed_pool;
static mtpool_account *accounts[ACCOUNTS], *full_account;
static mtpool_region *region;
static size_t request_sizes[BLOCKS_PER_REQUEST];

static void *must(void *result)
{
    if (!result)
        give_up("%s", mtpool_last_error());
    return result;
}

/* ---- One step of each kind of work ---- */

static void plain_pair(size_t step)
{
    (void)step;
    mtpool_free(plain_pool, must(mtpool_alloc(plain_pool, 64)));
}

static void sampled_pair(size_t step)
{
    (void)step;
    mtpool_free(sampling_pool, must(mtpool_alloc(sampling_pool, 64)));
}

static void account_pair(mtpool_account *account)
{
    mtpool_account_free(account, must(mtpool_account_alloc(account, 64)));
}

static void accounts_in_turn(size_t step)
{
    account_pair(accounts[step % ACCOUNTS]);
}

/* 7919 is prime, so this goes through them all, in an order that no prefetcher follows. */
static void accounts_scattered(size_t step)
{
    account_pair(accounts[step * 7919 % ACCOUNTS]);
}

/* Every other size fits the limit while its block does not, which is the slower refusal. */
static void refusal(size_t step)
{
    if (mtpool_account_alloc(full_account, step % 2 ? 1000 : 2000))
        give_up("the full account gave a block");
}

static void request_in_region(size_t step)
{
    (void)step;
    for (size_t i = 0; i < BLOCKS_PER_REQUEST; i++)
        *(char *)must(mtpool_region_alloc(region, request_sizes[i], 16)) = 1;
    mtpool_region_reset(region);
}

static void request_in_malloc(size_t step)
{
    (void)step;
    char *blocks[BLOCKS_PER_REQUEST];
    for (size_t i = 0; i < BLOCKS_PER_REQUEST; i++)
        *(blocks[i] = must(malloc(request_sizes[i]))) = 1;
    for (size_t i = 0; i < BLOCKS_PER_REQUEST; i++)
        free(blocks[i]);
}

static void churn(mtpool *pool, void **slots, size_t step)
{
    void **slot = &slots[step * 7919 % CHURN_SLOTS];
    mtpool_free(pool, *slot);
    *(char *)(*slot = must(mtpool_alloc(pool, 16 + step * 37 % (4 * KIB)))) = 1;
}

static void plain_churn(size_t step)
{
    static void *slots[CHURN_SLOTS];
    churn(plain_pool, slots, step);
}

static void pressed_churn(size_t step)
{
    static void *slots[CHURN_SLOTS];
    churn(pressed_pool, slots, step);
}

/* ---- Comparing ---- */

static double nanoseconds_a_step(void (*work)(size_t step), size_t steps)
{
    uint64_t start = now_ns();
    for (size_t step = 0; step < steps; step++)
        work(step);
    return (double)(now_ns() - start) / (double)steps;
}

static void compare(const char *name, void (*work)(size_t), void (*yardstick)(size_t), size_t steps,
                    const char *aim)
{
    struct series ours = {0};
    struct series theirs = {0};
    for (int i = 0; i < REPETITIONS; i++) {
        series_add(&ours, nanoseconds_a_step(work, steps));
        if (yardstick)
            series_add(&theirs, nanoseconds_a_step(yardstick, steps));
    }
    printf("%-48s", name);
    print_figure(8, 1, series_median(&ours));
    print_figure(10, 1, series_median(&theirs));
    print_figure(7, 2, series_median(&ours) / series_median(&theirs));
    printf("  %s\n", aim);
}

static void make_accounts(void)
{
    mtpool_stats before;
    mtpool_stats after;
    mtpool_get_stats(plain_pool, &before, sizeof before);
    uint64_t start = now_ns();
    for (size_t i = 0; i < ACCOUNTS; i++)
        accounts[i] = must(mtpool_account_create(plain_pool, "name=tenant,limit=1M"));
    uint64_t time = now_ns() - start;
    mtpool_get_stats(plain_pool, &after, sizeof after);
    printf("Each of %d accounts takes %zu bytes (aim: 256), and %.0f ns to make.\n", ACCOUNTS,
           (after.metadata - before.metadata) / ACCOUNTS, (double)time / (double)ACCOUNTS);
    full_account = must(mtpool_account_create(plain_pool, "name=full,limit=1010"));
}

static void write_to_file(void *file, const char *text, size_t length)
{
    fwrite(text, 1, length, file);
}

/* As pprof would, from the count of samples in the profile's first line. */
static double error_of_an_estimate(size_t size)
{
    mtpool *pool = must(mtpool_create("host", "profile=on"));
    size_t count = 100 * MIB / size;
    for (size_t i = 0; i < count; i++)
        must(mtpool_alloc(pool, size));
    char heading[128] = "";
    FILE *file = must(fmemopen(heading, sizeof heading - 1, "w"));
    mtpool_write_profile(pool, write_to_file, file);
    fclose(file);
    mtpool_destroy(pool);
    double samples = strtod(heading + strlen("heap profile:"), NULL);
    return samples / -expm1(-(double)size / (double)(512 * KIB)) / (double)count - 1;
}

static void measure_estimates(void)
{
    double sum = 0;
    double worst = 0;
    for (size_t site = 0; site < SITES; site++) {
        double error = error_of_an_estimate((size_t)100 << site % 14);
        sum += error;
        worst = fmax(worst, fabs(error));
    }
    printf("Of %d sites of 100 MiB, the worst estimate is off by %.1f%% (aim: 25%%), and their "
           "mean by %+.1f%%.\n",
           SITES, 100 * worst, 100 * sum / (double)SITES);
}

int main(void)
{
    plain_pool = must(mtpool_create("host", NULL));
    sampling_pool = must(mtpool_create("host", "profile=on"));
    pressed_pool = must(mtpool_create("host", "soft_limit=1G"));
    must(mtpool_alloc(pressed_pool, 1024 * MIB));
    region = must(mtpool_region_create(plain_pool));
    for (size_t i = 0; i < BLOCKS_PER_REQUEST; i++)
        request_sizes[i] = 16 + i * 37 % 497;
    make_accounts();
    measure_estimates();

    printf("\n%-48s%8s%10s%7s  %s\n", "nanoseconds for", "it", "yardstick", "ratio", "aim");
    compare("a pair in 10,000 accounts in turn, a plain one", accounts_in_turn, plain_pair, 1000000,
            "3");
    compare("the same in a scattered order", accounts_scattered, plain_pair, 1000000, "3");
    compare("a refusal by an account", refusal, NULL, 50000, "1000 ns");
    compare("100 blocks up to 512 B and a reset, glibc's", request_in_region, request_in_malloc,
            10000, "0.5");
    for (size_t i = 0; i < BLOCKS_PER_REQUEST; i++)
        request_sizes[i] = 32;
    compare("the same with 32 bytes each", request_in_region, request_in_malloc, 10000, "0.5");
    compare("a pair while sampling, a plain one", sampled_pair, plain_pair, 1000000, "");
    compare("churn above a soft limit of 1G, without one", pressed_churn, plain_churn, 200000, "");
    mtpool_configure(pressed_pool, "soft_limit=8M");
    compare("the same above one of 8M", pressed_churn, plain_churn, 200000, "");
    return EXIT_SUCCESS;
}
