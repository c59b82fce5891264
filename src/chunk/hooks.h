/* Calls the program's chunk hooks and backing callback, when memory comes from the back end or goes
 * back to it. */
#ifndef MTP_CHUNK_HOOKS_H
#define MTP_CHUNK_HOOKS_H

#include "chunk/store.h"

/* Installs hooks and registers every existing chunk with them. If a registration fails, the earlier
 * ones are undone. With NULL, it unregisters every chunk and removes the hooks. */
mtpool_status mtp_store_set_hooks(struct mtp_store *store, const mtpool_chunk_hooks *hooks,
                                  void *context);

/* These call the hook for one chunk, if there are hooks. The caller must be inside `chunk_gate`, or
 * have closed it. A failure notes its cause. */
mtpool_status mtp_hooks_register(struct mtp_store *store, struct mtp_chunk *chunk);
void mtp_hooks_unregister(struct mtp_store *store, struct mtp_chunk *chunk);

/* Tells the backing callback, if there is one, that these addresses have just got memory
 * (`is_backed`) or are about to lose it. */
void mtp_hooks_announce(struct mtp_store *store, uintptr_t base, size_t size, bool is_backed);

#endif
