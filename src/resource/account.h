/* What a region needs from its account, beside the public calls. */
#ifndef MTP_RESOURCE_ACCOUNT_H
#define MTP_RESOURCE_ACCOUNT_H

#include "pool/account.h"

#include <mtpool/resource.h>

/* As mtp_try_alloc(): a failure is neither counted as a refusal nor reported. */
void *mtp_account_try_alloc(mtpool_account *account, size_t size);

/* The same, with a valid alignment, for a block that is not rounded up to a size class. That is
 * slower, since no cache has such blocks. */
void *mtp_account_try_alloc_exact(mtpool_account *account, size_t size, size_t alignment);

/* What the account is charged for a live block of its pool. */
size_t mtp_account_charge_of(const mtpool_account *account, const void *block);

#endif
