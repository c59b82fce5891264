/* Telling the program of memory that comes from the back end, or goes. */
#ifndef MTP_CHUNK_HOOKS_H
#define MTP_CHUNK_HOOKS_H

#include "chunk/store.h"

/* Registers every chunk with the new hooks, or none; NULL removes the hooks. */
mtpool_status mtp_store_set_hooks(struct mtp_store *store, const mtpool_chunk_hooks *hooks,
                                  void *context);

/* The caller is inside `chunk_gate`. A failure notes its cause. */
mtpool_status mtp_hooks_register(struct mtp_store *store, struct mtp_chunk *chunk);
void mtp_hooks_unregister(struct mtp_store *store, struct mtp_chunk *chunk);

/* To the backing callback: these addresses have just got memory, or are about to lose it. */
void mtp_hooks_announce(struct mtp_store *store, uintptr_t base, size_t size, bool is_backed);

#endif
