/* SPDX-License-Identifier: MIT */
/* Memory of the provider's choosing, for a program to register. This driver can use any. */
#ifndef VERBS_BUFFER_H
#define VERBS_BUFFER_H

#include "verbs/handle.h"
#include "verbs/pd.h"

struct buffer {
	struct handle handle;
	const struct pd *pd; /* only to compare: the buffer may outlive it */
	void *memory, *mapping; /* what the program gets; all that was mapped for it */
	size_t size, mapping_size;
};

int buffer_create(struct pd *pd, size_t size, struct buffer **buffer);

/* Refuses a range that is not in the buffer at @handle, or a buffer of another domain. */
int buffer_check(const void *handle, const struct pd *pd, const void *memory, size_t length);

#endif
