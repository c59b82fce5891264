/* The state that this folder keeps for each pool. Every pool is allocated as the first member of
 * this struct. Each file writes only its own member, and reports read a few counters. */
#ifndef MTP_SUPPLY_STATE_H
#define MTP_SUPPLY_STATE_H

#include "supply/alias.h"
#include "supply/collect.h"
#include "supply/decay.h"
#include "supply/demand.h"
#include "supply/grow.h"
#include "supply/huge_pages.h"
#include "supply/pressure.h"
#include "supply/reclaim.h"
#include "supply/scavenge.h"
#include "supply/steps.h"

struct mtp_supply {
    mtpool pool;
    struct mtp_decay decay MTP_OWN_LINE;
    struct mtp_growth growth MTP_OWN_LINE;
    struct mtp_aliases aliases;
    struct mtp_huge_pages huge_pages;
    struct mtp_scavenging scavenging;
    struct mtp_sweep sweep;
    struct mtp_demand demand;
    struct mtp_purging purging;
    struct mtp_pressure_callback pressure;
    struct mtp_steps steps MTP_OWN_LINE;
};

static inline struct mtp_supply *mtp_supply_of(mtpool *pool)
{
    return container_of(pool, struct mtp_supply, pool);
}

/* In the child of a fork, clears the locks that the parent's other threads may have held. */
static inline void mtp_supply_after_fork(struct mtp_supply *supply)
{
    supply->growth.lock = supply->sweep.lock = supply->pressure.lock = (struct mtp_lock){0};
    supply->demand.lock = (struct mtp_lock){0};
}

#endif
