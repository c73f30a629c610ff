/* SPDX-License-Identifier: MIT */
/* Writing to memory by its key, in the card's place, for payloads that come inside completions. */
#ifndef VERBS_DESTINATION_H
#define VERBS_DESTINATION_H

#include "odp/indirect.h"

struct context;

/* The memory behind a key that the card may write to. */
struct destination {
	uint32_t key;
	enum { DESTINATION_PINNED, DESTINATION_ON_DEMAND, DESTINATION_ON_DEVICE } kind;
	uint64_t start, length; /* as work requests know it */
	uint64_t address; /* of its first byte: in this process or, on the device, in the BAR */
};

/* Replaces whatever was known of a key with the same index. */
int destination_add(struct context *context, const struct destination *destination);

/* A key that is not known is left alone. */
void destination_remove(struct context *context, uint32_t key);
void destinations_release(struct context *context);

/* Takes no lock, and runs commands only for an indirect key. -EFAULT if the key forbids it. */
int destination_write(struct context *context, const struct key_range *range, const void *data);

/* The key of ibv_alloc_null_mr(), which drops what is written to it. */
int destination_null_key(struct context *context, uint32_t *key);

#endif
