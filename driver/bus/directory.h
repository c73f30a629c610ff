/* SPDX-License-Identifier: MIT */
/*
 * Where the cards of several processes share their machine's IP addresses, the platform keeps a
 * directory of who has bound which port. A card on a real network has none.
 */
#ifndef BUS_DIRECTORY_H
#define BUS_DIRECTORY_H

#include "util/endpoint.h"

struct bus;

/* The caller lets one thread in at a time. */
struct bus_directory_ops {
	/* Comes first. -EOPNOTSUPP if this card has no directory. */
	int (*join)(struct bus *bus);

	/* Frees all the card's ports, as the end of its process does. */
	void (*leave)(struct bus *bus);

	/*
	 * Binds @endpoint to the card that @owner describes, in place of @slot unless that is
	 * negative. Returns the slot, or -EADDRINUSE if another card's binding is in the way.
	 */
	int (*claim)(struct bus *bus, const struct endpoint *endpoint,
		     const struct endpoint_owner *owner, int slot);
	void (*release)(struct bus *bus, const struct endpoint *endpoint, int slot);

	/* -ENOENT if nobody has it; -EOWNERDEAD, with @owner filled in, if that card has gone. */
	int (*find)(struct bus *bus, const struct endpoint *endpoint, struct endpoint_owner *owner);
	bool (*alive)(struct bus *bus, uint64_t member);
};

#endif
