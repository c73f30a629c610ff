/* SPDX-License-Identifier: MIT */
/*
 * The fabric's directory of ports. Every process has a card of its own, and all share the machine's
 * addresses, so it takes a port space, an address and a port to name a card. There is one directory
 * for each user, switch, link and network namespace. The caller lets one thread in at a time.
 */
#ifndef MODEL_WIRE_DIRECTORY_H
#define MODEL_WIRE_DIRECTORY_H

#include "model/wire/switch.h"
#include "util/endpoint.h"

/* So many bindings can have one port number: to different addresses, or shared. */
#define DIRECTORY_SLOTS 256

struct directory {
	struct switch_member file;
	uint64_t member;
};

/* Refuses in words. */
int directory_open(struct directory *directory, const char *fabric, enum model_link link);

/* Frees all its ports. The last member removes the file. */
void directory_close(struct directory *directory);

/* In the child of a fork, which must not keep its parent's ports bound. */
void directory_abandon(struct directory *directory);

/*
 * Binds @endpoint to the card that @owner describes, in place of @slot unless that is negative.
 * Returns the slot, or -EADDRINUSE. Conflicts among a member's own bindings are its own concern.
 */
int directory_claim(struct directory *directory, const struct endpoint *endpoint,
		    const struct endpoint_owner *owner, int slot);
void directory_release(struct directory *directory, const struct endpoint *endpoint, int slot);

/* -ENOENT if nobody has @endpoint; -EOWNERDEAD, with @owner filled in, if its process has ended. */
int directory_find(struct directory *directory, const struct endpoint *endpoint,
		   struct endpoint_owner *owner);

bool directory_alive(struct directory *directory, uint64_t member);

#endif
