/* The internal calls on accounts that regions use. */
#ifndef MTP_RESOURCE_ACCOUNT_H
#define MTP_RESOURCE_ACCOUNT_H

#include "pool/account.h"

#include <mtpool/resource.h>

/* Like mtp_try_alloc(), for an account. A failure is not counted as a refusal, and sets no
 * error. */
void *mtp_account_try_alloc(mtpool_account *account, size_t size);

/* The same, but the block is not rounded up to a size class. This is slower, because no cache holds
 * such blocks. `alignment` must be valid. */
void *mtp_account_try_alloc_exact(mtpool_account *account, size_t size, size_t alignment);

/* Returns the bytes that the account is charged for a live block of its pool. */
size_t mtp_account_charge_of(const mtpool_account *account, const void *block);

#endif
