/* SPDX-License-Identifier: MIT */
/*
 * Several mlx5dv objects have no context to show whose they are. Ours are listed here by address,
 * so that another provider's can be told from them without being read.
 */
#ifndef VERBS_HANDLE_H
#define VERBS_HANDLE_H

#include "util/tree.h"
#include "verbs/context.h"

struct handle {
	struct object object;
	struct range address;
};

/* Adds the object to its context too. @address is what the program is given. */
void handle_add(struct handle *handle, const void *address, struct context *context,
		const struct object_type *type);
void handle_remove(struct handle *handle);

/* NULL if it is not ours. */
struct object *handle_find(const void *address);

#endif
