/* Dividing the bound on a pool's total cache capacity. */
#include "cache/budget.h"

/* Returns the bound in bytes, or SIZE_MAX if there is none. */
static size_t bound_of(struct mtp_caches *caches)
{
    size_t bytes;
    return !caches->total_budgets || __builtin_mul_overflow(load_relaxed(&caches->budget),
                                                            caches->total_budgets, &bytes)
               ? SIZE_MAX
               : bytes;
}

size_t mtp_caches_unused_capacity(struct mtp_caches *caches)
{
    return subtract_or_zero(bound_of(caches), load_relaxed(&caches->capacity_bytes));
}

size_t mtp_caches_share(struct mtp_caches *caches)
{
    return bound_of(caches) / max_size(load_relaxed(&caches->bound_count), 1);
}
